pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
include_directories(.)

add_library(fixture STATIC support/fixture.c)
target_link_libraries(fixture PUBLIC PkgConfig::CMOCKA ibverbs)

set(SANDBOX ${CMAKE_CURRENT_SOURCE_DIR}/support/sandbox ${PROJECT_BINARY_DIR})
set(TEST_SECONDS 600)
if(ANYVERBS_SANITIZE)
  set(TEST_SECONDS 1500)
endif()

# Registers COMMAND as the test FOLDER/NAME. One that runs in the sandbox usually has a pair of
# busy-polling processes, so it takes two cores.
function(register_test name cores)
  get_filename_component(group ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_test(NAME ${group}/${name} COMMAND ${ARGN})
  set_tests_properties(${group}/${name} PROPERTIES PROCESSORS ${cores} TIMEOUT ${TEST_SECONDS})
endfunction()

# add_test_program(NAME [LIBRARIES...]): NAME.c as the program FOLDER_NAME, on the sandbox's PATH.
function(add_test_program name)
  get_filename_component(group ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_executable(${group}_${name} ${name}.c)
  target_link_libraries(${group}_${name} PRIVATE ${ARGN})
  set_target_properties(${group}_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# add_unit_test(NAME [LIBRARIES...]): NAME.c, a cmocka program that needs no device.
function(add_unit_test name)
  get_filename_component(group ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_test_program(${name} PkgConfig::CMOCKA ${ARGN})
  register_test(${name} 1 ${group}_${name})
endfunction()

# add_device_test(NAME [DEVICES roce ib] [OPTIONS --verbose] [LIBRARIES ...]): NAME.c, a cmocka
# program linked with support/fixture.c and the system's rdma-core. It runs unprivileged in the
# sandbox, under `anyverbs run OPTIONS`: as FOLDER/NAME, or as FOLDER/NAME/DEVICE for each of DEVICES.
function(add_device_test name)
  cmake_parse_arguments(ARG "" "" "DEVICES;OPTIONS;LIBRARIES" ${ARGN})
  get_filename_component(group ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_test_program(${name} fixture ${ARG_LIBRARIES} ibverbs rdmacm pthread)
  set(run ${SANDBOX} unprivileged anyverbs run ${ARG_OPTIONS})
  if(NOT ARG_DEVICES)
    register_test(${name} 2 ${run} ${group}_${name})
  endif()
  foreach(device IN LISTS ARG_DEVICES)
    register_test(${name}/${device} 2 ${run} --device ${device} ${group}_${name})
  endforeach()
endfunction()

# add_script_test(NAME [DEVICES roce ib]): NAME.sh, which bash runs in the sandbox; see
# support/script.sh. With DEVICES it runs once for each, with ANYVERBS_DEVICE set.
function(add_script_test name)
  cmake_parse_arguments(ARG "" "" "DEVICES" ${ARGN})
  set(script bash ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
  if(NOT ARG_DEVICES)
    register_test(${name} 2 ${SANDBOX} ${script})
  endif()
  foreach(device IN LISTS ARG_DEVICES)
    register_test(${name}/${device} 2 ${SANDBOX} env ANYVERBS_DEVICE=${device} ${script})
  endforeach()
endfunction()

add_each_subdirectory(.)
