add_test_program(link PkgConfig::CMOCKA service)
register_test(link 1 ${SANDBOX} unprivileged network_link)

add_library(network_peer STATIC peer.c)
target_link_libraries(network_peer PUBLIC util ibverbs)
add_test_program(exercise network_peer)
add_test_program(outage network_peer)

add_script_test(programs)
add_script_test(loss)
add_script_test(dissect)
add_script_test(interop)
set_tests_properties(network/interop PROPERTIES LABELS interop)
