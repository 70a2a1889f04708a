add_part(verbs engine)
# Link-time optimisation would part the symbol versions there from their function.
set_source_files_properties(provider.c PROPERTIES COMPILE_OPTIONS -fno-lto)
add_abi_library(anyverbs-ibverbs SONAME libibverbs.so.1 MAP verbs.map PART verbs)

set(wrappers shared/uncancellable.c)
target_sources(anyverbs-ibverbs PRIVATE ${wrappers})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrappers})
file(READ ${wrappers} text)
string(REGEX MATCHALL "\n(SHIELD\\(|int __wrap_)[a-z0-9_]+" wrapped "${text}")
list(TRANSFORM wrapped REPLACE "\n(SHIELD\\(|int __wrap_)" "LINKER:--wrap=")
target_link_options(anyverbs-ibverbs PRIVATE ${wrapped})

# The folders, links and empty files of the /sys view.
add_executable(make-tree tree/main.c)
target_link_libraries(make-tree PRIVATE verbs)
set(tree ${ANYVERBS_PRIVATE_DIR}/view)
add_custom_command(TARGET make-tree POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${tree}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${tree}
  COMMAND ${CMAKE_COMMAND} -E chdir ${tree} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:make-tree>)
install(DIRECTORY ${tree} DESTINATION lib/anyverbs USE_SOURCE_PERMISSIONS)
