# shellcheck shell=bash
. "$SOURCE/tests/debug/common.sh"

saved=$SOURCE/src/util/profiles/rxe.txt

# shows PROFILE PATTERN...
shows() {
	local pattern
	run info anyverbs run --profile "$1" ibv_devinfo -v
	for pattern in "${@:2}"; do expect info "$pattern"; done
}
check shows rxe 'max_cqe:\s+32767' 'max_srq_sge:\s+27' 'max_msg_sz:\s+0x800000$' 'ATOMIC_HCA' \
	'active_mtu:\s+1024' 'max_qp_wr:\s+32768' any_roce0
check shows ConnectX-6 'max_sge:\s+30' 'max_qp_rd_atom:\s+16' ODP_SUPPORT_IMPLICIT any_ib0
check shows connectx-3 'max_qp_wr:\s+16351' 'max_mw:\s+0'
check shows fastlinq 'max_sge:\s+4$' 'max_qp:\s+8568'

# fails_on PROFILE PATTERN COMMAND...
fails_on() {
	refused program anyverbs run --profile "$1" "${@:3}"
	expect program "$2"
}
check fails_on rxe 'max_cqe of 32767' ibv_rc_pingpong -g 1 -r 32767
check fails_on connectx-3 'max_qp_wr is 16351' ibv_rc_pingpong -g 1 -r 16352
check fails_on rxe "isn't ODP capable" ibv_rc_pingpong -g 1 -o
check fails_on rxe 'has no XRC' ibv_xsrq_pingpong -g 1

a_program_within_the_limits_runs() {
	pair 18515 --profile "$1" ib_read_bw -n 50
}
check a_program_within_the_limits_runs rxe
check a_program_within_the_limits_runs connectx-6

a_file_reads_alike_however_it_was_saved() {
	local file
	unprivileged anyverbs run --profile rxe ibv_devinfo -v >wanted
	sed '/^#/d; s/$/\r\n/; 3s/^/\xef\xbb\xbf/' "$saved" >windows
	expand "$saved" | tr '[:lower:]' '[:upper:]' >'pasted text'
	cat "$saved" "${saved%/*}/connectx-6.txt" | sed 's/^# Mellanox.*/hca_id: mlx5_0/' >two-cards
	for file in windows 'pasted text' two-cards; do
		unprivileged anyverbs run --profile "$file" bash -c 'cd / && ibv_devinfo -v' | cmp - wanted
	done
}
check a_file_reads_alike_however_it_was_saved

the_inline_limit_can_be_added() {
	{ cat "$saved" && echo 'max_inline_data: 8'; } >card
	fails_on card 'max_inline_data is 16, .* limit is 8' rdma_client
}
check the_inline_limit_can_be_added

a_bad_profile_is_refused() {
	fails_on connectx-9 'connectx-3, connectx-6, fastlinq, rxe, or a file' true
	unprivileged anyverbs run ibv_devinfo >short
	fails_on short 'was the -v left out' true
	printf 'max_qp_wr: 100\nmax_sge: many\n' >words
	fails_on words 'line 2 gives no valid number for max_sge' true
	printf 'max_qp_wr: 100\n\0max_sge: 1\n' >binary
	fails_on binary 'has a zero byte' true
	fails_on /dev/zero 'a regular file' true
	fails_on rxe 'needs --device roce or ib' --device efa true
}
check a_bad_profile_is_refused
