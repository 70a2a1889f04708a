# shellcheck shell=bash
# SRD reorders, and does so repeatably.
. "$SOURCE/tests/support/script.sh"

export ANYVERBS_DEVICE=efa

# stream NAME OPTION...: the receiver's log is NAME's, and the options are the sender's.
stream() {
	start "$1" anyverbs run efa_stream receive 640
	run sender anyverbs run "${@:2}" efa_stream "${mode:-send}" 640
	finish "$1"
}

some_messages_are_late_by_default() {
	stream order
	expect order '^640 came once each, [1-5][0-9] of them late'
}

# A request waits only so long to be overtaken by the next call's, but a list has no such limit.
the_seed_decides_the_order() {
	local mode=send-lists
	stream first --seed 7
	stream again --seed 7
	stream other --seed 8
	cmp /tmp/first.log /tmp/again.log
	refused differ cmp /tmp/first.log /tmp/other.log
}

reordering_can_be_turned_off() {
	stream order --srd-reorder 0
	expect order ' 0 of them late'
}

check some_messages_are_late_by_default
check the_seed_decides_the_order
check reordering_can_be_turned_off
