# shellcheck shell=bash
# What goes on the wire, as other people's decoders see it.
. "$SOURCE/tests/network/common.sh"

add-host 2
send_packets_singly
on 2 send_packets_singly

capture_every_kind_of_packet() {
	start_capture
	exercise rc 60
	exercise uc 30
	exercise ud 10
	exercise rc 60 fd77::
	on 2 start server anyverbs run rping -s -C 1
	on 2 await_rdma_port 7174
	run client anyverbs run rping -c -C 1 -a 10.77.0.2
	finish server
	stop_capture
}

tshark_finds_no_malformed_packet() {
	local opcode
	# The payloads are random, and must not be taken for protocols that run over RDMA.
	run tshark tshark -r /tmp/wire.pcap -Y udp.dstport==4791 -T fields -E separator=, \
		-e infiniband.bth.opcode -e infiniband.mad.attributeid -e ip.dsfield -e ip.ttl \
		-e ipv6.tclass -e ipv6.hlim -e _ws.malformed -e _ws.expert.message
	expect_no tshark '[Mm]alformed|^,'
	# RC, UC and UD.
	for opcode in 0 1 {4..20} 36 42 100 101; do
		expect tshark "^$opcode,"
	done
	# The connection manager's REQ, REP, RTU and DREQ.
	for attribute in 10 13 14 15; do
		expect tshark "^100,0x00$attribute,"
	done
	expect tshark '^4,,0x68,9,'
	expect tshark '^4,,,,0x0*68,9,'
}

scapy_agrees_with_every_icrc() {
	run scapy python3 "$SOURCE/tests/network/check_icrc.py" /tmp/wire.pcap
	expect scapy '^[0-9]{3,} packets, [1-9][0-9]* with an IP ID, 0 with a wrong ICRC'
}

check capture_every_kind_of_packet
check tshark_finds_no_malformed_packet
check scapy_agrees_with_every_icrc
