# Every library linked here is loaded by each `anyverbs run`, which may add only 5 ms.
pkg_check_modules(CLI_LIBRARIES REQUIRED IMPORTED_TARGET jansson ncursesw)
add_part(cli control util PkgConfig::CLI_LIBRARIES)

add_executable(anyverbs $<TARGET_OBJECTS:cli>)
target_link_libraries(anyverbs PRIVATE cli)
set_target_properties(anyverbs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ANYVERBS_BIN_DIR})

add_executable(anyverbs-describe describe/main.c)
target_link_libraries(anyverbs-describe PRIVATE util anyverbs-ibverbs)
set_target_properties(anyverbs-describe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ANYVERBS_PRIVATE_DIR}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
