# The build tree has the installed layout, so build/bin/anyverbs works in place.
set(ANYVERBS_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
# Holds the libraries that carry rdma-core's names, and the service. It is on no search path.
set(ANYVERBS_PRIVATE_DIR ${PROJECT_BINARY_DIR}/lib/anyverbs)

# Adds every folder under `parent` that has a CMakeLists.txt.
function(add_each_subdirectory parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# add_part(NAME [USES...]): this folder's sources as the internal archive NAME.
function(add_part name)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
  # Wide loads of fields that were just stored one by one would stall the data path.
  target_compile_options(${name} PRIVATE -fno-tree-slp-vectorize)
  if(ANYVERBS_LTO AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Fat objects let tests link the same archive without paying for link-time optimisation.
    target_compile_options(${name} PRIVATE -flto=auto -ffat-lto-objects)
    target_link_options(${name} INTERFACE
      $<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>,-flto=auto,-fno-lto>)
  endif()
endfunction()

# add_private_link(NAME FILE): lets the loader find a library of the private folder as NAME.
function(add_private_link name file)
  file(MAKE_DIRECTORY ${ANYVERBS_PRIVATE_DIR}/links)
  file(CREATE_LINK ../${file} ${ANYVERBS_PRIVATE_DIR}/links/${name} SYMBOLIC)
  install(FILES ${ANYVERBS_PRIVATE_DIR}/links/${name} DESTINATION lib/anyverbs/links)
endfunction()

# add_private_library(TARGET SONAME SOURCES...): a shared library in the private folder.
function(add_private_library target soname)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${soname} PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${ANYVERBS_PRIVATE_DIR}
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  # For a folder that LD_PRELOAD cannot name: see src/cli/environment.c.
  add_private_link(own-${soname} ${soname})
endfunction()

# add_abi_library(TARGET SONAME libibverbs.so.1 MAP verbs.map PART verbs): a library that stands in
# for one of rdma-core's. It holds the whole of the archive PART and exports what MAP lists; MAP may
# name @ANYVERBS_PRIVATE_VERSION@.
string(MAKE_C_IDENTIFIER "ANYVERBS_PRIVATE_${ANYVERBS_VERSION}" ANYVERBS_PRIVATE_VERSION)
function(add_abi_library target)
  cmake_parse_arguments(ARG "" "SONAME;MAP;PART" "" ${ARGN})
  configure_file(${ARG_MAP} ${target}.map @ONLY)
  set(map ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  add_private_library(${target} ${ARG_SONAME} $<TARGET_OBJECTS:${ARG_PART}>
    ${PROJECT_SOURCE_DIR}/cmake/shared_part.c)
  target_link_libraries(${target} PRIVATE ${ARG_PART})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${map} LINKER:-Bsymbolic-functions LINKER:-z,nodelete LINKER:--as-needed)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map})
  set_property(GLOBAL APPEND PROPERTY ANYVERBS_ABI_LIBRARIES ${target})
endfunction()

# clear_padding(SOURCES...): for files that build messages to the service on the stack. Valgrind
# would report their padding to the user. Older compilers go without. It must be zeroes: libfabric
# 1.17 takes the flags of an EFA datagram's completion from whatever was left on the stack.
include(CheckCCompilerFlag)
check_c_compiler_flag(-ftrivial-auto-var-init=zero CAN_ZERO_PADDING)
function(clear_padding)
  file(GLOB sources ${ARGN})
  if(CAN_ZERO_PADDING)
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -ftrivial-auto-var-init=zero)
  endif()
endfunction()
