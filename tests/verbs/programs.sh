# shellcheck shell=bash
# Unmodified programs on XRC, SRQs and on-demand paging.
. "$SOURCE/tests/support/script.sh"

gid=()
[ "$ANYVERBS_DEVICE" = ib ] || gid=(-g 1)

xrc_pingpong_passes() {
	pair 18515 ibv_xsrq_pingpong "${gid[@]}" -n 200 "$@"
	expect client '^success'
	expect server '^success'
}
check xrc_pingpong_passes
check xrc_pingpong_passes -e

pingpong_passes() {
	pair 18515 ibv_rc_pingpong "${gid[@]}" -c -n 200 "$@"
	expect client '^200 iters'
	expect_no server 'invalid data'
}
check pingpong_passes --odp --prefetch
check pingpong_passes --iodp
check pingpong_passes --dm
check pingpong_passes --ts --new_send

perftest_passes() {
	pair 18515 "$@" -F -n 500
	expect client '^ [0-9]+ +500 '
}
for program in ib_send_bw ib_write_bw ib_read_bw; do
	check perftest_passes $program -c XRC
	check perftest_passes $program --odp
done
check perftest_passes ib_atomic_bw -c XRC
check perftest_passes ib_send_lat -c XRC
check perftest_passes ib_send_bw --use-srq
check perftest_passes ib_send_bw --use-srq -c UD
