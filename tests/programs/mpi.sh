# shellcheck shell=bash
# Four ranks of Open MPI, kept off shared memory and TCP.
. "$SOURCE/tests/programs/meter.sh"

job_checks_every_value() {
	run job "${metered[@]}" mpirun -n 4 --oversubscribe "$@" programs_mpi
	expect job '^4 ranks checked every value$'
	expect_no job 'UCX +(WARN|ERROR)'
	# Its largest all-to-all alone: 1 MiB from each rank to each other.
	crossed $((12 << 20))
}

over_ucx() {
	job_checks_every_value --mca pml ucx --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self \
		--mca pml_ucx_tls any --mca pml_ucx_devices any
}

check over_ucx
# Open MPI's own verbs transport connects only over InfiniBand, and is gone from version 5.
# It also races, and misuses its own locks.
[[ $ANYVERBS_DEVICE != ib || -v CONDA || ${SANITIZED:-} = thread ]] || check job_checks_every_value --mca pml ob1 --mca btl self,openib \
	--mca btl_openib_allow_ib 1 --mca btl_openib_warn_no_device_params_found 0
