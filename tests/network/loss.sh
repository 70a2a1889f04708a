# shellcheck shell=bash
# RC over a network that loses, repeats and reorders packets.
. "$SOURCE/tests/network/common.sh"

add-host 2
send_packets_singly
on 2 send_packets_singly

every_byte_arrives_once_and_in_order_with_loss() {
	disturb "$1" drop
	exercise rc "$2"
	both_directions_were_disturbed
}

every_byte_arrives_once_and_in_order_with_duplicates() {
	disturb 10 'dup to OTHER'
	exercise rc 1000
	both_directions_were_disturbed
}

# The chosen packets take a slow lane, and the rest overtake them.
every_byte_arrives_once_and_in_order_with_reordering() {
	local port
	for port in port1 port2; do
		tc -n switch -batch - <<-END
			qdisc add dev $port root handle 1: htb
			class add dev $port parent 1: classid 1:1 htb rate 20mbit burst 1 cburst 1 quantum 1500
		END
	done
	disturb 3 'meta priority set 1:1'
	exercise rc 500
	both_directions_were_disturbed
	tc -n switch -s class show dev port2 | grep -q 'overlimits [1-9]'
	for port in port1 port2; do
		tc -n switch qdisc delete dev $port root
	done
}

nothing_stalls_with_a_small_socket_buffer() {
	ip netns exec switch nft flush ruleset
	local -x ANYVERBS_SOCKET_BUFFER=212992
	exercise rc 1000
	across 18515 ib_send_bw -F -s 1048576 -n 5 -q 2
	across 18515 ib_read_bw -F -s 1048576 -n 5 -q 2
}

# The sender's socket fills up, and unreliable packets must wait for it rather than be lost.
a_slow_wire_holds_the_sender_back() {
	local test=(ib_send_bw -F -c UC -s 16384 -n 10)
	tc qdisc add dev eth0 root tbf rate 20mbit burst 3000 limit 10000000
	on 2 start server anyverbs run "${test[@]}"
	on 2 await_port 18515
	run client anyverbs run --socket-buffer 65536 "${test[@]}" host2
	finish server
	nstat -as UdpSndbufErrors | grep -q Sndbuf
	tc qdisc delete dev eth0 root
}

a_cut_cable_fails_a_request_in_the_time_that_its_qp_implies() {
	on 2 start server anyverbs run network_outage 10.77.0.2
	on 2 await_port 18600
	start client anyverbs run network_outage 10.77.0.1 host2
	await_output client '^writing'
	ip -n switch link set port2 down
	finish client
	expect client 'retry counter exceeded'
	expect client 'WRITE of 8 bytes was not acknowledged'
	stop server
}

check every_byte_arrives_once_and_in_order_with_loss 1 1000
check every_byte_arrives_once_and_in_order_with_loss 10 300
check every_byte_arrives_once_and_in_order_with_duplicates
check every_byte_arrives_once_and_in_order_with_reordering
check nothing_stalls_with_a_small_socket_buffer
check a_slow_wire_holds_the_sender_back
check a_cut_cable_fails_a_request_in_the_time_that_its_qp_implies
