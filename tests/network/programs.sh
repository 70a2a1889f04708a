# shellcheck shell=bash
# Unmodified programs, and the exercise, between hosts.
. "$SOURCE/tests/network/common.sh"

add-host 2

# The wire counts, so that a test cannot pass through shared memory.
received_bytes() {
	on 2 privileged cat /sys/class/net/eth0/statistics/rx_bytes
}

pingpong_crosses() {
	local before
	before=$(received_bytes)
	across 18515 "ibv_$1_pingpong" -c -n 100 -s 1000 "${@:2}"
	expect client '^[0-9]+ iters in'
	expect_no client 'invalid data'
	(($(received_bytes) - before > 100 * 1000))
}

perftest_crosses() {
	across 18515 "$@" -F -n 100
	expect client '^ [0-9]+ +100 '
}

rping_crosses() {
	on 2 start server anyverbs run rping -s -V -C 10 -S 5000 -a "$1"
	on 2 await_rdma_port 7174
	run client anyverbs run rping -c -v -V -C 10 -S 5000 -a "$1"
	finish server
	expect client 'rdma-ping-9'
}

udaddy_crosses() {
	on 2 start server anyverbs run udaddy
	on 2 await_rdma_port 7174
	run client anyverbs run udaddy -s host2
	finish server
	expect client 'return status 0'
}

multicast_reaches_both_hosts() {
	on 2 start server anyverbs run network_group "$1" "${2}2"
	on 2 await_port 18600
	run client anyverbs run network_group "$1" "${2}1" host2
	finish server
}

for prefix in 10.77.0. fd77::; do
	check exercise rc 1000 $prefix
	check exercise uc 50 $prefix
	check exercise ud 50 $prefix
done
for type in rc uc ud srq; do
	check pingpong_crosses $type -g 1
done
check pingpong_crosses rc -g 0 --events
for test in ib_{send,write,read,atomic}_{bw,lat}; do
	check perftest_crosses "$test"
done
check perftest_crosses ib_send_bw -c XRC
check rping_crosses 10.77.0.2
check rping_crosses fd77::2
check udaddy_crosses
check multicast_reaches_both_hosts ff0e::123 fd77::
check multicast_reaches_both_hosts 239.1.2.3 10.77.0.
