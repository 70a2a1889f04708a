pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
include_directories(.)

# add_unit_test(NAME [LIBRARIES...]): NAME.c, a cmocka program that needs no device.
function(add_unit_test name)
  get_filename_component(group ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_executable(${group}_${name} ${name}.c)
  target_link_libraries(${group}_${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
  add_test(NAME ${group}/${name} COMMAND ${group}_${name})
endfunction()

add_each_subdirectory(.)
