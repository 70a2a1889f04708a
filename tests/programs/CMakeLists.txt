# Unmodified outside programs, as Debian builds them.
add_library(meter MODULE meter.c)

pkg_check_modules(MPI REQUIRED IMPORTED_TARGET ompi-c)
add_test_program(mpi PkgConfig::MPI)

add_test_program(loading PkgConfig::CMOCKA)
register_test(loading 1 ${SANDBOX} unprivileged anyverbs run programs_loading)

foreach(test verbs_tools perftest ucx libfabric mpi dapl fio examples)
  add_script_test(${test} DEVICES roce ib)
endforeach()
