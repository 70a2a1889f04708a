# The examples are ordinary RDMA programs. This folder builds on its own, wherever it is copied:
#
#   cmake -B build && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.22)
project(anyverbs_examples LANGUAGES C)

foreach(example send write fault datagram)
  add_executable(example_${example} ${example}.c)
  target_link_libraries(example_${example} PRIVATE rdmacm ibverbs)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
  find_package(anyverbs REQUIRED)
  add_test(NAME send COMMAND anyverbs::anyverbs run $<TARGET_FILE:example_send>)
  add_test(NAME write COMMAND anyverbs::anyverbs run $<TARGET_FILE:example_write>)
  add_test(NAME fault
    COMMAND anyverbs::anyverbs run --fault status=RETRY_EXC_ERR,nth=2 $<TARGET_FILE:example_fault>)
  add_test(NAME datagram COMMAND anyverbs::anyverbs run $<TARGET_FILE:example_datagram>)
  target_link_libraries(example_datagram PRIVATE anyverbs::headers)
endif()
