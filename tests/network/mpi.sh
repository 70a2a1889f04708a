# shellcheck shell=bash
# Open MPI over UCX between hosts. Only the launcher, on host1, is privileged.
. "$SOURCE/tests/network/common.sh"

for number in 2 3 4 5; do
	add-host $number
done

a_job_of_four_ranks_checks_every_value() {
	local before
	before=$(on 3 udp_datagrams)
	timeout "$patience" mpirun --allow-run-as-root -n 4 --host "$1" --bind-to none \
		--mca plm_rsh_agent "$SOURCE/tests/network/remote-shell" --mca plm_rsh_no_tree_spawn 1 \
		--mca pml ucx --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self \
		--mca pml_ucx_tls any --mca pml_ucx_devices any programs_mpi </dev/null &>/tmp/job.log
	expect job '^4 ranks checked every value$'
	expect_no job 'UCX +(WARN|ERROR)'
	(($(on 3 udp_datagrams) > before + 50))
}

check a_job_of_four_ranks_checks_every_value host2:2,host3:2
check a_job_of_four_ranks_checks_every_value host2,host3,host4,host5
