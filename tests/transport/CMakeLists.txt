add_library(simulation STATIC simulation.c)
target_link_libraries(simulation PUBLIC transport PkgConfig::CMOCKA)

add_unit_test(delivery simulation)
add_unit_test(timeouts simulation)
add_unit_test(registration simulation)
add_unit_test(peers simulation)
