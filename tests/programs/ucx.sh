# shellcheck shell=bash
# UCX, with only its verbs transports.
. "$SOURCE/tests/programs/meter.sh"
export UCX_TLS=rc_verbs,ud_verbs
# UCX 1.22's default fence reads through an invalid key, which Soft-RoCE refuses too.
[ ! -v CONDA ] || export UCX_FENCE_MODE=weak

finds_the_device() {
	run info anyverbs run ucx_info -d
	grep -A1 -E 'Transport: (rc|ud)_verbs' info.log >transports.log
	[ "$(grep -c "Device: $device:1" transports.log)" = 2 ] || fail "UCX lacks a transport"
}

# completes TEST SIZE
completes() {
	start server "${metered[@]}" ucx_perftest
	await_port 13337
	run client "${metered[@]}" ucx_perftest 127.0.0.1 -t "$1" -s "$2" -n 200 -w 10
	finish server
	expect client '^Final: +200 '
	expect_no client 'UCX +(WARN|ERROR)'
	expect_no server 'UCX +(WARN|ERROR)'
	crossed $((200 * $2))
}

check finds_the_device
check completes tag_lat 8
check completes tag_bw 1048576
check completes ucp_put_bw 65536
check completes ucp_get 65536
check completes ucp_fadd 8
check completes ucp_cswap 8
UCX_TLS=ud_verbs check completes tag_bw 65536
