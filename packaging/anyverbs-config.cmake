# find_package(anyverbs) gives the command as anyverbs::anyverbs:
#
#   add_test(NAME mine COMMAND anyverbs::anyverbs run $<TARGET_FILE:mine>)
if(TARGET anyverbs::anyverbs)
  return()
endif()
get_filename_component(anyverbs_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)

add_executable(anyverbs::anyverbs IMPORTED)
set_target_properties(anyverbs::anyverbs PROPERTIES
  IMPORTED_LOCATION "${anyverbs_PREFIX}/bin/anyverbs")

# Linking with this finds <infiniband/verbs_ext.h>.
add_library(anyverbs::headers INTERFACE IMPORTED)
target_include_directories(anyverbs::headers INTERFACE "${anyverbs_PREFIX}/include")
