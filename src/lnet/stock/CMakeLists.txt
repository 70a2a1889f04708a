# Builds only LNet, against the system's rdma-core:
#   cmake -S src/lnet/stock -B build-stock && cmake --build build-stock
cmake_minimum_required(VERSION 3.22)
project(anyverbs-lnet LANGUAGES C)

get_filename_component(root ../../.. ABSOLUTE)
file(STRINGS ${root}/CMakeLists.txt declaration REGEX "^project\\(")
string(REGEX MATCH "[0-9.]+" ANYVERBS_VERSION "${declaration}")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE)

# Only LNet's own header is copied, so the probes do not see verbs_ext.h.
configure_file(${root}/include/anyverbs/lnet.h include/anyverbs/lnet.h COPYONLY)
configure_file(${root}/src/util/version.h.in generated/util/version.h)
include_directories(${root}/src ${PROJECT_BINARY_DIR}/include ${PROJECT_BINARY_DIR}/generated)
include(${root}/cmake/Parts.cmake)
add_subdirectory(${root}/src/util util)

include(../Lnet.cmake)
probe_verbs(features)
add_lnet(${features})
install(TARGETS lnet anyverbs-lnet)
install(FILES ${root}/include/anyverbs/lnet.h DESTINATION include/anyverbs)
