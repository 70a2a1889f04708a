# shellcheck shell=bash
# Current libfabric, UCX and Open MPI on the efa device. Debian's are tested in tests/efa.
. "$SOURCE/tests/support/script.sh"

# No transport is left to them but the device.
export FI_EFA_ENABLE_SHM_TRANSFER=0 UCX_TLS=srd

# pingpong_checks_its_data ENDPOINT SIZE: SIZE is one that it must reach.
pingpong_checks_its_data() {
	pair 47592 fi_pingpong -p efa -e "$1" -c -I 10
	expect client "^$2 +10 +=10 "
}

ucx_completes() {
	start server anyverbs run ucx_perftest
	await_port 13337
	run client anyverbs run ucx_perftest 127.0.0.1 -t "$1" -s "$2" -n 200 -w 10
	finish server
	expect client '^Final: +200 '
	expect_no client 'UCX +(WARN|ERROR)'
}

mpi_job_checks_every_value() {
	run job anyverbs run mpirun -n 4 --oversubscribe --mca pml cm --mca mtl ofi --mca btl self \
		--mca mtl_ofi_provider_include efa programs_mpi
	expect job '^4 ranks checked every value$'
}

check pingpong_checks_its_data rdm 1m
check pingpong_checks_its_data dgram 4k
check ucx_completes tag_lat 8
check ucx_completes tag_bw 1048576
check mpi_job_checks_every_value
