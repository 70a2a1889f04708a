# shellcheck shell=bash
# anyverbs on host1 against the kernel's Soft-RoCE in a guest, host9.
. "$SOURCE/tests/network/common.sh"
. "$SOURCE/tests/network/guest.sh"

# guest_serves PORT COMMAND...
guest_serves() {
	guest_serve "$@"
	run client anyverbs run "${@:2}" 10.77.0.9
	guest_finish
}

# host_serves PORT COMMAND...
host_serves() {
	start server anyverbs run "${@:2}"
	await_port "$1"
	guest_run "${@:2}" 10.77.0.1
	finish server
}

# Each end is requester and responder at once.
every_byte_arrives_both_ways() {
	local type=$1 count=$2 prefix=$3
	guest_serve 18600 network_exercise "$type" "$count" "${prefix}9"
	run client anyverbs run network_exercise "$type" "$count" "${prefix}1" host9
	guest_finish
	expect client "^$count requests"
	expect guest "^$count requests"
	expect_no client dropped
}

rping_connects_to_the_guest() {
	guest_listen rping -s -V -C 5 -S 3000
	run client anyverbs run rping -c -v -V -C 5 -S 3000 -a "$1"
	guest_finish
	expect client 'rdma-ping-4'
}

rping_connects_from_the_guest() {
	start server anyverbs run rping -s -V -C 5 -S 3000 -a "$1"
	await_rdma_port 7174
	guest_run rping -c -v -V -C 5 -S 3000 -a "$1"
	finish server
	expect guest 'rdma-ping-4'
}

# Ours with rdma-core's, as the client and then as the server.
rsockets_verify_their_data() {
	guest_listen "$@"
	run client anyverbs run "$@" -s 10.77.0.9
	guest_finish
	expect client '^custom '
	start server anyverbs run "$@"
	await_rdma_port 7471
	guest_run "$@" -s 10.77.0.1
	finish server
	expect guest '^custom '
	expect_no guest 'verification failed'
}

build_lnet_for_stock_rdma_core() {
	cmake -G Ninja -S "$SOURCE/src/lnet/stock" -B /tmp/stock -DCMAKE_BUILD_TYPE=Debug >/tmp/build.log
	cmake --build /tmp/stock >>/tmp/build.log
}

# The stock build lends memory through windows, and ours by fast registration.
lnet_exchanges_checked_data() {
	local stock=/tmp/stock/bin/anyverbs-lnet
	local options=(--op "$1" --size "$2" --count 6 --check full --fragments 257 --offset 1)
	guest_start $stock serve --once
	await_output guest '^listening'
	run client anyverbs-lnet selftest 10.77.0.9 "${options[@]}"
	guest_finish
	expect client 'by fast registration'
	expect client '^full check passed'
	start server anyverbs-lnet serve --once
	await_output server '^listening'
	guest_run $stock selftest 10.77.0.1 "${options[@]}"
	finish server
	expect guest 'by memory windows'
	expect guest '^full check passed'
}

check build_lnet_for_stock_rdma_core
one_binary_uses_the_extension_verbs_on_both() {
	run client anyverbs run --max-datagram 1337 "$BUILD/examples/example_datagram" 10.77.0.9
	expect client '^any_roce0 carried a datagram of 1337 bytes'
	expect client 'refused: Cannot assign requested address'
	guest_run "$BUILD/examples/example_datagram" 10.77.0.1
	expect guest '^rxe0 carried a datagram of 1024 bytes'
	expect guest '^The next hop to 10.77.0.1 is 02:77:00:00:00:01'
	expect guest 'refused: Cannot assign requested address'
}

a_handle_gets_its_vlan_and_priority_or_is_refused() {
	guest_run "PATH=\$PATH:$BUILD/bin unshare -n $SOURCE/tests/extensions/vlan-in-guest"
	expect guest 'vid is 0x6, but packets to 10.5.0.2 leave tagged in VLAN 5'
	expect guest 'vid is 0xffff, but'
	expect guest 'sl is 4, but tagged would tag the packets with priority 0'
	expect guest '^via 2:0:0:0:0:2 vid 0x5'
	expect guest '^to 02:00:00:00:00:02 in VLAN 5 with priority 3'
}

# Each side's recovery must suit the other's.
every_byte_arrives_with_loss() {
	send_packets_singly
	disturb 2 drop 9
	every_byte_arrives_both_ways rc 200 10.77.0.
	both_directions_were_disturbed
}

check boot_guest
check one_binary_uses_the_extension_verbs_on_both
check a_handle_gets_its_vlan_and_priority_or_is_refused
for prefix in 10.77.0. fd77::; do
	check every_byte_arrives_both_ways rc 500 $prefix
	check every_byte_arrives_both_ways uc 100 $prefix
	check every_byte_arrives_both_ways ud 100 $prefix
done
for role in guest_serves host_serves; do
	for type in rc uc ud; do
		check $role 18515 ibv_${type}_pingpong -g 1 -c -n 20 -s 1000
	done
	for test in send write read atomic; do
		check $role 18515 ib_${test}_bw -x 1 -F -n 50
	done
done
check rping_connects_to_the_guest 10.77.0.9
check rping_connects_from_the_guest 10.77.0.1
check rping_connects_from_the_guest fd77::1
check rsockets_verify_their_data rstream -T blocking -T verify -B 16384 -S 30001 -C 5 -I 2
check rsockets_verify_their_data rstream -T blocking -T verify -S 1 -C 500 -I 1
check rsockets_verify_their_data riostream -T blocking -T verify -S 30001 -C 2 -I 2
for operation in put get; do
	check lnet_exchanges_checked_data $operation 3000
	check lnet_exchanges_checked_data $operation 1M
done
check every_byte_arrives_with_loss
