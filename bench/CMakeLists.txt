# Each NAME.c becomes bench_NAME, on the sandbox's PATH.
pkg_check_modules(MPI REQUIRED IMPORTED_TARGET ompi-c)

add_test_program(connections ibverbs rdmacm)
add_test_program(control ibverbs pthread)
add_test_program(floors ibverbs pthread)
add_test_program(mpi PkgConfig::MPI)
add_test_program(paths rdmacm)
add_test_program(sweep fixture efa ibverbs)
target_include_directories(bench_sweep PRIVATE ${PROJECT_SOURCE_DIR}/tests)
add_test_program(traffic ibverbs pthread)
