# shellcheck shell=bash
# Unmodified programs that were written for AWS.
. "$SOURCE/tests/support/script.sh"

# Otherwise libfabric reaches peers on one host through its own shared memory.
export ANYVERBS_DEVICE=efa FI_EFA_ENABLE_SHM_TRANSFER=0

libfabric_lists_the_device() {
	run info anyverbs run fi_info -p efa
	expect info 'domain: any_efa0-rdm'
	expect info 'domain: any_efa0-dgrm'
}

# pingpong_checks_its_data LARGEST OPTION...
pingpong_checks_its_data() {
	pair 47592 fi_pingpong -p efa -c -S all -I 2 "${@:2}"
	expect client "^$1 +2 +=2 "
}

long_messages_may_go_by_rdma_read() {
	FI_EFA_USE_DEVICE_RDMA=1 pingpong_checks_its_data 6m -e rdm
}

four_ranks_of_open_mpi_check_every_value() {
	run job anyverbs run mpirun -n 4 --oversubscribe --mca pml cm --mca mtl ofi --mca btl self \
		--mca mtl_ofi_provider_include efa programs_mpi
	expect job '^4 ranks checked every value$'
}

# perftest_passes TEST SIZE
perftest_passes() {
	pair 18515 "$1" -c SRD -x 0 -F -n 200 -s "$2"
	expect client "^ $2 +200 "
}

rdma_cores_efa_tests_pass() {
	mkdir tests
	cp /usr/share/doc/rdma-core/tests/*.py* tests
	gunzip tests/*.gz
	# Some of them make mistakes on purpose.
	run suite anyverbs run --quiet python3 tests/run_tests.py -v test_efa_srd test_efadv
	expect suite '^Ran 16 tests'
	expect suite '^OK$'
}

check libfabric_lists_the_device
check pingpong_checks_its_data 6m -e rdm
check pingpong_checks_its_data 8k -e dgram
check long_messages_may_go_by_rdma_read
check four_ranks_of_open_mpi_check_every_value
check perftest_passes ib_send_bw 8928
check perftest_passes ib_send_lat 8
check perftest_passes ib_read_bw 1048576
check perftest_passes ib_read_lat 8
check rdma_cores_efa_tests_pass
