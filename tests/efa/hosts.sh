# shellcheck shell=bash
# SRD between two hosts.
. "$SOURCE/tests/network/common.sh"

export ANYVERBS_DEVICE=efa

add-host 2
send_packets_singly
on 2 send_packets_singly

libfabric_and_perftest_reach_the_other_host() {
	across 47592 fi_pingpong -p efa -e rdm -c -I 2
	expect client '^1m +2 +=2 '
	across 47592 fi_pingpong -p efa -e dgram -c -I 2
	expect client '^1k +2 +=2 '
	across 18515 ib_read_bw -c SRD -x 0 -F -n 20
	expect client '^ 65536 +20 '
}

every_message_arrives_exactly_once_with_loss() {
	disturb "$1" drop
	on 2 start receiver anyverbs run efa_stream receive 2000
	run sender anyverbs run efa_stream send 2000
	finish receiver
	expect receiver '^2000 came once each'
	both_directions_were_disturbed
}

check libfabric_and_perftest_reach_the_other_host
check every_message_arrives_exactly_once_with_loss 10
