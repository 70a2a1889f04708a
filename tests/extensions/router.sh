# shellcheck shell=bash
# Next hops. host1 (10.77.0.1) reaches host3 (10.78.0.3) through the router host2; host4 is another.
. "$SOURCE/tests/network/common.sh"

export ANYVERBS_MAX_DATAGRAM=1337
router=2:77:0:0:0:2

add-host 2
add-host 4
ip netns add host3
ip -n host2 link add name eth1 index 7 type veth peer name eth0 index 8 netns host3
ip -n host2 -batch - <<-END
	address add 10.78.0.2/24 dev eth1
	address add fd78::2/64 dev eth1 nodad
	address add fe80::2/64 dev eth1 nodad
	link set eth1 up
END
ip -n host3 -batch - <<-END
	link set lo up
	address add 10.78.0.3/24 dev eth0
	address add fd78::3/64 dev eth0 nodad
	link set eth0 up
	route add 10.77.0.0/24 via 10.78.0.2
END
on 2 privileged tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding <<<1
ip route add 10.78.0.0/24 via 10.77.0.2
ip route add fd78::/64 via fd77::2

# a_datagram_crosses_the_router SOURCE DESTINATION [MAC [VID]]
a_datagram_crosses_the_router() {
	on 3 start receiver anyverbs run extensions_hop "$2" receive
	await_output receiver '^QP '
	run sender anyverbs run extensions_hop "$1" send "$2" \
		"$(awk '/^QP /{print $2}' /tmp/receiver.log)" "${@:3}"
	finish receiver
	expect sender "^via $router vid 0xffff"
	expect receiver '^received 1337 bytes'
}

send_is_refused() {
	refused sender anyverbs run extensions_hop 10.77.0.1 send "$@"
}

another_mac_is_refused_with_the_reason() {
	send_is_refused 10.78.0.3 2 2:77:0:0:0:4
	expect sender 'is 02:77:00:00:00:04, but the kernel .* 10.78.0.3 to 02:77:00:00:00:02 on eth0'
	expect sender 'Cannot assign requested address'
}

another_vlan_is_refused_with_the_reason() {
	send_is_refused 10.78.0.3 2 $router 5
	expect sender 'vid is 0x5, but packets to 10.78.0.3 leave eth0 untagged'
}

a_destination_with_no_route_is_refused() {
	refused sender anyverbs run extensions_hop fd77::1 send fd79::1 2
	expect sender 'no way from fd77::1 to fd79::1'
	expect sender 'Network is unreachable'
}

a_silent_neighbour_is_refused() {
	send_is_refused 10.77.0.200 2
	expect sender 'the next hop to 10.77.0.200 on eth0 does not answer'
	expect sender 'No route to host'
}

a_way_that_is_not_ethernet_has_no_mac() {
	ip tuntap add name tun0 mode tun
	ip address add 10.79.0.1/24 dev tun0
	ip link set tun0 up
	refused sender env -u ANYVERBS_NETWORK anyverbs run extensions_hop 10.79.0.1 send 10.79.0.1 2 $router
	ip link delete tun0
	expect sender 'the way to 10.79.0.1 is not Ethernet'
	expect sender 'Address family not supported'
}

# a_handle_follows NEW-MAC COMMAND...
a_handle_follows() {
	start follower anyverbs run extensions_hop 10.77.0.1 follow 10.78.0.3
	await_output follower '^via'
	"${@:2}"
	finish follower
	expect follower "^via $1 "
}

a_known_neighbour_and_a_cached_query_cost_no_system_call() {
	run traced anyverbs run strace -o /tmp/calls.log extensions_hop 10.77.0.1 repeat 10.78.0.3
	grep -A1 '^write(1, "begin' /tmp/calls.log | grep -q '^write(1, "end'
}

a_datagram_size_that_the_interface_cannot_carry_is_refused() {
	refused devices anyverbs run --max-datagram 1425 ibv_devinfo
	expect devices 'the MTU of eth0 is 1500, which leaves room for 1424'
	run devices anyverbs devices --device roce --max-datagram 1424
	expect devices '^  max_datagram_size +1424$'
}

the_example_shows_the_next_hop() {
	run example anyverbs run "$BUILD/examples/example_datagram" 10.78.0.3
	expect example '^any_roce0 carried a datagram of 1337 bytes'
	expect example '^The next hop to 10.78.0.3 is 02:77:00:00:00:02'
}

check a_datagram_crosses_the_router 10.77.0.1 10.78.0.3
check a_datagram_crosses_the_router 10.77.0.1 10.78.0.3 $router 0x1000
check a_datagram_crosses_the_router fd77::1 fd78::3 $router
check another_mac_is_refused_with_the_reason
check another_vlan_is_refused_with_the_reason
check a_destination_with_no_route_is_refused
if [ -w /dev/net/tun ]; then
	check a_way_that_is_not_ethernet_has_no_mac
else
	echo 'skipped: a way that is not Ethernet needs /dev/net/tun'
fi
check a_silent_neighbour_is_refused
# A sanitizer makes system calls of its own.
[ -n "${SANITIZED:-}" ] || check a_known_neighbour_and_a_cached_query_cost_no_system_call
check a_datagram_size_that_the_interface_cannot_carry_is_refused
check the_example_shows_the_next_hop
check a_handle_follows 2:77:0:0:0:4 ip route replace 10.78.0.0/24 via 10.77.0.4
check a_handle_follows 2:0:0:0:0:9 ip neighbour replace 10.77.0.4 lladdr 2:0:0:0:0:9 dev eth0
check a_handle_follows $router ip route replace 10.78.0.0/24 via inet6 fd77::2
