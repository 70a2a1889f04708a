add_device_test(typed DEVICES roce ib)

add_library(lnet_station OBJECT station.c)
add_library(lnet_simulation OBJECT simulation.c)
add_unit_test(messages lnet_core lnet_simulation lnet_station)
add_unit_test(protocol lnet_core lnet_simulation lnet_station)

# The same cases for each way of lending memory; the definitions stand in for the probes.
function(add_technique_test name technique)
  add_executable(lnet_${name} transfers.c ${LNET_DIR}/verbs/compat.c)
  target_compile_definitions(lnet_${name} PRIVATE "TECHNIQUE=\"${technique}\"" ${ARGN})
  target_link_libraries(lnet_${name} PRIVATE
    lnet_core lnet_verbs lnet_station fixture PkgConfig::CMOCKA rdmacm ibverbs)
  target_link_options(lnet_${name} PRIVATE LINKER:--wrap=mapping_describe)
  register_test(${name} 2 ${SANDBOX} unprivileged anyverbs run $<TARGET_FILE:lnet_${name}>)
endfunction()
set(LNET_DIR ${PROJECT_SOURCE_DIR}/src/lnet)
add_technique_test(fast "fast registration" HAVE_FAST_REGISTRATION HAVE_MEMORY_WINDOWS)
add_technique_test(windows "memory windows" HAVE_MEMORY_WINDOWS)
add_technique_test(plain "plain MRs")

add_test_program(stray lnet)
add_script_test(command)
add_script_test(hosts)

add_executable(lnet_example ${PROJECT_SOURCE_DIR}/examples/lnet.c)
target_link_libraries(lnet_example PRIVATE lnet)
register_test(example 2 ${SANDBOX} unprivileged anyverbs run $<TARGET_FILE:lnet_example>)
set_tests_properties(lnet/example PROPERTIES PASS_REGULAR_EXPRESSION "^hello, LNet\n$")
