# find_package(anyverbs) gives:
#
#   anyverbs::anyverbs    the command: add_test(NAME t COMMAND anyverbs::anyverbs run $<TARGET_FILE:t>)
#   anyverbs::headers     the header <infiniband/verbs_ext.h>, which needs only libibverbs
#   anyverbs::lnet        the library of <anyverbs/lnet.h>
if(TARGET anyverbs::anyverbs)
  return()
endif()
get_filename_component(anyverbs_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)

add_executable(anyverbs::anyverbs IMPORTED)
set_target_properties(anyverbs::anyverbs PROPERTIES
  IMPORTED_LOCATION "${anyverbs_PREFIX}/bin/anyverbs")

add_library(anyverbs::headers INTERFACE IMPORTED)
target_include_directories(anyverbs::headers INTERFACE "${anyverbs_PREFIX}/include")

add_library(anyverbs::lnet SHARED IMPORTED)
set_target_properties(anyverbs::lnet PROPERTIES
  IMPORTED_LOCATION "${anyverbs_PREFIX}/lib/libanyverbs-lnet.so.0"
  INTERFACE_INCLUDE_DIRECTORIES "${anyverbs_PREFIX}/include")
