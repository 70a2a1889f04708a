# shellcheck shell=bash
# Debian's own programs that connect through librdmacm. The sandbox has no other RDMA device, and
# none of them can fall back to a socket for its data.
. "$SOURCE/tests/support/script.sh"

address=10.77.0.1

# serve_and_connect PORT 'SERVER' 'CLIENT': both must succeed.
serve_and_connect() {
	# shellcheck disable=SC2086
	start server anyverbs run $2
	await_rdma_port "$1"
	# shellcheck disable=SC2086
	run client anyverbs run $3
	finish server
}

rping_checks_its_data() {
	serve_and_connect 7174 "rping -s -V -C 20 -S 3000 -a $1 ${2:-}" \
		"rping -c -v -V -C 20 -S 3000 -a $1 ${2:-}"
	expect client 'rdma-ping-19'
}

ucmatose_uses_many_connections() {
	serve_and_connect 7471 "ucmatose -c 20 -C 10 $*" "ucmatose -s $address -c 20 -C 10 $*"
	expect client 'return status 0'
}

udaddy_exchanges_datagrams() {
	serve_and_connect 7174 "udaddy -c 4 -C 50" "udaddy -s $address -c 4 -C 50"
	expect client 'data transfers complete'
}

rdma_client_uses_synchronous_ids() {
	serve_and_connect 7471 rdma_server rdma_client
	expect client 'end 0'
}

rdma_xclient_connects_by_xrc() {
	serve_and_connect 7471 'rdma_xserver -c x' 'rdma_xclient -c x'
	expect client 'end 0'
}

cmtime_makes_a_thousand_connections() {
	start server anyverbs run cmtime
	await_rdma_port 7471
	run listing anyverbs listeners
	expect listing "^tcp +7471 $ANYVERBS_DEVICE +${pids[server]} 0.0.0.0$"
	refused listing anyverbs listeners 7472
	run client anyverbs run cmtime -s $address -c 1000
	stop server
	expect client '^destroy'
	expect_no client 'event:|failure'
}

# Each end waits three seconds after joining, so the sender starts once the others have joined.
mckey_reaches_two_members() {
	local member mckey=(anyverbs run stdbuf -oL mckey -m 239.1.1.1 -b "$address" -C 100)
	for member in first second; do
		start $member "${mckey[@]}"
		await_output $member joined
	done
	run sender "${mckey[@]}" -s
	finish first
	finish second
	expect second 'return status 0'
}

perftest_connects() {
	serve_and_connect 18515 "$* -R -F -n 200" "$* -R -F -n 200 $address"
	expect client '^ +[0-9]+ +200 '
}

# qperf_passes USE_CM TEST...
qperf_passes() {
	local test
	start server anyverbs run qperf
	await_port 19765
	run client anyverbs run qperf $address -t 1 --use_cm "$1" "${@:2}"
	stop server
	for test in "${@:2}"; do
		grep -A1 "^$test:" /tmp/client.log | grep -Eq '= +[0-9.]*[1-9]' || fail "$test has no result"
	done
}

check rping_checks_its_data $address
check rping_checks_its_data fd77::1
check rping_checks_its_data 127.0.0.1 -q
check ucmatose_uses_many_connections
check ucmatose_uses_many_connections -m
check udaddy_exchanges_datagrams
check rdma_client_uses_synchronous_ids
check rdma_xclient_connects_by_xrc
check cmtime_makes_a_thousand_connections
check mckey_reaches_two_members
if [ "$ANYVERBS_DEVICE" = roce ]; then
	for test in ib_send_bw ib_write_lat 'ib_send_lat -c UD'; do
		check perftest_connects "$test"
	done
	check qperf_passes 1 rc_bw rc_lat
else
	check perftest_connects ib_read_bw
	check perftest_connects ib_atomic_lat
	check qperf_passes 1 rc_rdma_read_bw
	# By itself qperf addresses only by LID, and it uses librdmacm only for RC.
	check qperf_passes 0 ver_rc_fetch_add uc_bw ud_lat
fi
