# shellcheck shell=bash
. "$SOURCE/tests/debug/common.sh"

# decode FILE: leaves a line for each packet in /tmp/packets, as Wireshark reads it.
decode() {
	tshark -r "$1" --disable-protocol rpcordma -T fields -E separator=, -e infiniband.bth.opcode \
		-e infiniband.bth.destqp -e infiniband.bth.psn -e _ws.malformed \
		-e frame.protocols -e _ws.col.Info 2>/dev/null >/tmp/packets
	cp /tmp/packets /tmp/packets.log
	expect_no packets '^,|Malformed'
}

# packets_are COUNT PATTERN
packets_are() {
	local found
	found=$(grep -cE -- "$2" /tmp/packets || true)
	[ "$found" = "$1" ] || fail "$found packets match $2, not $1"
}

# SEND first, middle and last.
sends='^[012],'

each_packet_is_there_once_however_many_name_the_file() {
	pair 18515 --capture both.pcap ibv_rc_pingpong -g 1 -n 5 -s 3000
	decode both.pcap
	packets_are 30 "$sends.*:ip:udp:infiniband"
	packets_are 10 '^17,'
	[ "$(stat -c %a both.pcap)" = 600 ]
}
check each_packet_is_there_once_however_many_name_the_file

one_end_alone_sees_both_directions_and_no_write_passes_it_by() {
	start server anyverbs run --capture one.pcap ib_write_lat -n 20
	await_port 18515
	run client anyverbs run ib_write_lat -n 20 127.0.0.1
	finish server
	decode one.pcap
	packets_are 40 '^10,'
}
check one_end_alone_sees_both_directions_and_no_write_passes_it_by

has_disconnection() {
	decode "$1"
	grep -q DisconnectReply /tmp/packets
}

connections_are_there_too() {
	local device=$1 link=$2 message
	local -x ANYVERBS_DEVICE=$device
	start server anyverbs run --capture "$device.pcap" rping -s -C 2
	await_rdma_port 7174
	run client anyverbs run --capture "$device.pcap" bash -c 'cd /; rping -c -C 2 -a 127.0.0.1'
	finish server
	await has_disconnection "$device.pcap"
	for message in ConnectRequest ConnectReply ReadyToUse; do
		packets_are 1 ",$link.*CM: $message"
	done
	packets_are 2 '^12,'
	packets_are 2 '^16,'
}
check connections_are_there_too roce raw:ip
check connections_are_there_too ib erf:infiniband

a_stream_that_fills_the_ring_loses_nothing() {
	pair 18515 --capture stream.pcap ib_write_bw -n 100 -m 4096
	# A record has 16 bytes, a packet 44 of headers and ICRC, and a first packet a RETH.
	(($(stat -c %s stream.pcap) > 100 * (65536 + 16 * (16 + 44) + 16)))
	(($(stat -c %s stream.pcap) < 101 * (65536 + 16 * (16 + 44) + 16)))
}
check a_stream_that_fills_the_ring_loses_nothing

traffic_with_another_host_is_there() {
	add-host 2
	on 2 start server anyverbs run --network eth0 ibv_uc_pingpong -g 1 -n 5 -s 100
	on 2 await_port 18515
	run client anyverbs run --network eth0 --capture far.pcap ibv_uc_pingpong -g 1 -n 5 -s 100 host2
	finish server
	decode far.pcap
	packets_are 10 '^36,'
}
check traffic_with_another_host_is_there

another_file_is_left_alone() {
	unprivileged sh -c 'echo precious >notes.txt'
	refused text anyverbs run --capture notes.txt true
	expect text 'notes.txt, which holds something other than a capture'
	refused variable env ANYVERBS_CAPTURE=notes.txt anyverbs run ibv_devinfo
	[ "$(cat notes.txt)" = precious ]
	run first anyverbs run --capture kind.pcap true
	refused kind anyverbs run --device ib --capture kind.pcap true
	refused folder anyverbs run --capture missing/x.pcap true
	expect folder 'No such file or directory'
}
check another_file_is_left_alone

a_file_that_was_there_becomes_private() {
	unprivileged touch open.pcap
	run first anyverbs run --capture open.pcap true
	[ "$(stat -c %a open.pcap)" = 600 ]
}
check a_file_that_was_there_becomes_private

# a_full_file_ends_only_the_capture ROOM: the limit on file size leaves that many bytes.
a_full_file_ends_only_the_capture() {
	local size=$((200 << 20))
	run first anyverbs run --capture "full$1.pcap" true
	truncate -s $size "full$1.pcap"
	start server anyverbs run ibv_rc_pingpong -g 1 -n 5
	await_port 18515
	run client prlimit --fsize=$((size + $1)) \
		anyverbs run --capture "full$1.pcap" ibv_rc_pingpong -g 1 -n 5 127.0.0.1
	finish server
	expect client 'the capture ends here'
	[ "$(stat -c %s "full$1.pcap")" = $size ]
}
check a_full_file_ends_only_the_capture 0
check a_full_file_ends_only_the_capture 10
