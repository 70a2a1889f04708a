# The LNet library and its command, for the main build and for stock/.
include(CheckCSourceCompiles)
set(LNET_DIR ${CMAKE_CURRENT_LIST_DIR})

# Sets `result` to the definitions for verbs/compat.c that the installed headers allow, together
# with any in the folders that follow.
function(probe_verbs result)
  set(CMAKE_REQUIRED_INCLUDES ${ARGN})
  set(CMAKE_REQUIRED_LIBRARIES ibverbs)
  set(CMAKE_REQUIRED_QUIET ON)
  check_c_source_compiles([[
    #include <infiniband/verbs_ext.h>
    int main(void) { return !ibv_alloc_mr + IBV_WR_REG_MR; }]] HAVE_FAST_REGISTRATION)
  check_c_source_compiles([[
    #include <infiniband/verbs.h>
    int main(void) { return !ibv_alloc_mw + IBV_WR_BIND_MW + IBV_MW_TYPE_2; }]] HAVE_MEMORY_WINDOWS)
  set(${result} $<$<BOOL:${HAVE_FAST_REGISTRATION}>:HAVE_FAST_REGISTRATION>
    $<$<BOOL:${HAVE_MEMORY_WINDOWS}>:HAVE_MEMORY_WINDOWS> PARENT_SCOPE)
endfunction()

function(add_lnet_objects target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${LNET_DIR}/${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/compat\\.c$")
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PUBLIC util)
endfunction()
add_lnet_objects(lnet_core core)
add_lnet_objects(lnet_verbs verbs)
add_lnet_objects(lnet_command command)

# add_lnet(DEFINITIONS...): lib/libanyverbs-lnet.so and bin/anyverbs-lnet.
function(add_lnet)
  add_library(lnet SHARED ${LNET_DIR}/verbs/compat.c)
  target_compile_definitions(lnet PRIVATE ${ARGN})
  target_link_libraries(lnet PRIVATE lnet_core lnet_verbs rdmacm ibverbs)
  set_target_properties(lnet PROPERTIES OUTPUT_NAME anyverbs-lnet SOVERSION 0
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

  add_executable(anyverbs-lnet $<TARGET_OBJECTS:lnet_command>)
  target_link_libraries(anyverbs-lnet PRIVATE lnet)
  set_target_properties(anyverbs-lnet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")
endfunction()
