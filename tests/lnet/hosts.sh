# shellcheck shell=bash
# LNet between two hosts.
. "$SOURCE/tests/network/common.sh"

# Or each lost message of the connection manager would cost seconds.
export ANYVERBS_CM_TIMEOUT=300

add-host 2
send_packets_singly
on 2 send_packets_singly
on 2 start server anyverbs-lnet serve
await_output server '^listening'

wireshark_decodes_every_message_type() {
	local operation type
	start_capture
	run client anyverbs-lnet ping host2
	for operation in put get; do
		run client anyverbs-lnet selftest host2 --op $operation --size 5000 --count 2
	done
	run client anyverbs run lnet_stray host2
	stop_capture
	run tshark tshark -r /tmp/wire.pcap -Y lnet -T fields -E separator=, -E occurrence=f \
		-e lnet.ib.type -e lnet.ib.nob -e lnet.nid.addr -e lnet.connparam.qdepth \
		-e lnet.connparam.max_frags -e lnet.msg_type -e lnet.ptl_index -e lnet.payload_length \
		-e lnet.rdma_frag.size -e lnet.o2ib.status
	expect tshark '^0xc0,56,10.77.0.1,8,257,'
	expect tshark '^0xc1,56,10.77.0.2,8,257,'
	expect tshark '^0xd0,48,10.77.0.2,'
	expect tshark '^0xd1,120,10.77.0.2,,,0,,0,'   # ACK
	expect tshark '^0xd1,120,10.77.0.1,,,1,61,0,' # PUT
	expect tshark '^0xd1,120,10.77.0.1,,,2,0,0,'  # GET
	expect tshark '^0xd1,168,10.77.0.2,,,3,,48,'  # REPLY
	expect tshark '^0xd2,128,10.77.0.1,,,1,63,5000,'
	expect tshark '^0xd3,60,10.77.0.2,.*,-61$'
	expect tshark '^0xd4,84,10.77.0.2,.*,5000,$'
	expect tshark '^0xd6,148,10.77.0.1,,,2,63,0,'
	for type in 0xd5 0xd7; do
		expect tshark "^$type,60,.*,5000$"
	done
	# The dissector forgets that LNet's header is padded to 72 bytes, and so looks for a GET_REQ's
	# descriptor 4 bytes early. Its 1 fragment of 5000 bytes is where Lustre's structure has it.
	run tshark tshark -r /tmp/wire.pcap -Y 'lnet.ib.type == 0xd6 && lnet[132:8] == 01:00:00:00:88:13:00:00'
	expect tshark LNET
	run tshark tshark -r /tmp/wire.pcap -Y 'lnet.ib.type != 0xd6 && (_ws.malformed || lnet.bad_buflen)'
	expect_no tshark LNET
}

every_size_passes_the_full_check_with_loss() {
	local size
	disturb 2 drop
	for size in 0 1 3976 3977 65537 1M; do
		run client anyverbs-lnet selftest host2 --op "$1" --size $size --count 8 --check full \
			--fragments 257 --offset 1
		expect client '^full check passed'
	done
	both_directions_were_disturbed
}

check wireshark_decodes_every_message_type
check every_size_passes_the_full_check_with_loss put
check every_size_passes_the_full_check_with_loss get
