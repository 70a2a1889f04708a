# Unmodified outside programs, as Debian builds them.
add_library(meter MODULE meter.c)

pkg_check_modules(MPI REQUIRED IMPORTED_TARGET ompi-c)
add_test_program(mpi PkgConfig::MPI)
# Open MPI leaks.
set_target_properties(programs_mpi PROPERTIES SANITIZER_DEFAULTS detect_leaks=0)

add_test_program(loading PkgConfig::CMOCKA)
register_test(loading 1 ${SANDBOX} unprivileged anyverbs run programs_loading)

add_script_test(symbols)
foreach(test verbs_tools perftest ucx libfabric mpi dapl fio examples)
  add_script_test(${test} DEVICES roce ib)
endforeach()

function(add_conda_test test device)
  register_test(conda/${test}/${device} 2 ${SANDBOX} env ANYVERBS_DEVICE=${device}
    ${CMAKE_CURRENT_SOURCE_DIR}/with-conda ${CMAKE_CURRENT_SOURCE_DIR}/${test}.sh)
  set_tests_properties(programs/conda/${test}/${device} PROPERTIES LABELS conda)
endfunction()

# The same tests of conda-forge's builds, which have RPATHs and need newer symbol versions.
foreach(test verbs_tools ucx libfabric mpi)
  foreach(device roce ib)
    add_conda_test(${test} ${device})
  endforeach()
endforeach()
add_conda_test(efa efa)
add_conda_test(symbols roce)
