pkg_check_modules(MNL REQUIRED IMPORTED_TARGET GLOBAL libmnl)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
add_part(service link control util PkgConfig::MNL PkgConfig::JANSSON)

# The archive holds main() too; a test that has its own does not pull that in.
add_executable(anyverbs-service $<TARGET_OBJECTS:service>)
target_link_libraries(anyverbs-service PRIVATE service)
set_target_properties(anyverbs-service PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ANYVERBS_PRIVATE_DIR})
