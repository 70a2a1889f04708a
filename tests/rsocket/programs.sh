# shellcheck shell=bash
# Debian's own rsocket programs.
. "$SOURCE/tests/support/script.sh"

address=10.77.0.1

# streams PROGRAM OPTION...
streams() {
	start server anyverbs run "$@"
	await_rdma_port 7471
	run client anyverbs run "$@" -s $address
	finish server
	expect client '^custom '
	expect_no client 'verification failed'
	expect_no server 'verification failed'
}

rcopy_copies_a_file() {
	head -c 3000001 /dev/urandom >original
	start server anyverbs run rcopy
	await_rdma_port 7427
	run client anyverbs run rcopy original $address:copy
	stop server
	cmp original copy
}

# How many UDP datagrams this host has sent.
sent_by_udp() {
	awk '$1 == "Udp:" && $5 ~ /^[0-9]/ { print $5 }' /proc/net/snmp
}

udpong_leaves_udp_for_the_device() {
	local before
	start server anyverbs run udpong -b $address -T b
	await eval 'ss -Hlun "sport = 7174" | grep -q .'
	before=$(sent_by_udp)
	run client anyverbs run udpong -s $address -S 1000 -C 200 "$@"
	stop server
	expect client '^custom +1000 '
	(($(sent_by_udp) - before < 50)) || fail "the datagrams went by UDP"
}

ordinary_sockets_become_rsockets_under_librspreload() {
	local preload
	preload=$(echo /usr/lib/*/rsocket/librspreload.so)
	start server env LD_PRELOAD="$preload" anyverbs run rstream -T s -T b -T v -S 5000 -C 10 -I 2
	await_rdma_port 7471
	# This client has no TCP to fall back to.
	run client anyverbs run rstream -s $address -T b -T v -S 5000 -C 10 -I 2
	finish server
}

for mode in blocking nonblocking async; do
	check streams rstream -T verify -T $mode -S 70001 -C 20 -I 3
done
# rstream greets with 16 bytes even from a smaller buffer, which a sanitizer does not let pass.
smallest=${SANITIZED:+16}
check streams rstream -T verify -T blocking -S "${smallest:-1}" -C 2000 -I 2
check streams rstream -T verify -T blocking -B 4096 -S 100000 -C 3 -I 2 -k 1
check streams riostream -T verify -T blocking -S 70001 -C 10 -I 3
check streams riostream -T async -S 64 -C 1 -I 100
check rcopy_copies_a_file
check udpong_leaves_udp_for_the_device
check udpong_leaves_udp_for_the_device -T echo
check ordinary_sockets_become_rsockets_under_librspreload
export ANYVERBS_DEVICE=ib
check streams rstream -T verify -T blocking -S 70001 -C 20 -I 3
check udpong_leaves_udp_for_the_device -T echo
