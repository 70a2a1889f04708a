# shellcheck shell=bash
# Who holds UDP port 4791, whom it lets in, and how the device follows its interface.
. "$SOURCE/tests/network/common.sh"

add-host 2

port_is_open() {
	[ -n "$(privileged ss -Hlun 'sport = 4791')" ]
}

port_is_closed() {
	! port_is_open
}

watch_events() {
	start watcher anyverbs run network_watcher
	await_output watcher ^PORT
}

without_the_option_no_port_is_open_and_a_request_to_another_host_says_so() {
	ANYVERBS_NETWORK='' watch_events
	port_is_closed
	stop watcher
	on 2 start server anyverbs run network_outage 10.77.0.2
	on 2 await_port 18600
	ANYVERBS_NETWORK='' refused client anyverbs run network_outage 10.77.0.1 host2
	expect client 'no address of this host.*--network'
	stop server
}

# It must say why even when not asked to.
opening_fails() {
	ANYVERBS_VERBOSE=0 refused opener anyverbs run "${@:2}" ibv_devinfo
	expect opener "$1"
}

a_port_that_is_taken_is_named() {
	start squatter python3 -uc 'import signal, socket
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", 4791)); signal.pause()'
	await port_is_open
	opening_fails 'UDP port 4791 on eth0 is taken'
	stop squatter
}

an_unfit_interface_is_named() {
	opening_fails 'eth7, but this host has no such interface' --network eth7
	opening_fails 'use --device roce' --device ib
	ip link add name thin mtu 300 type veth
	opening_fails 'the MTU of thin is 300, but RoCE needs at least 352' --network thin
	ip link set thin mtu 1500
	watch_events
	opening_fails 'other programs on this host use --network eth0' --network thin
	stop watcher
}

the_path_mtu_is_the_largest_that_fits() {
	ip link set eth0 mtu "$1"
	run info anyverbs run ibv_devinfo
	expect info "active_mtu:\s+$2 "
	ip link set eth0 mtu 1500
}

too_large_a_path_mtu_is_named() {
	on 2 start server anyverbs run ibv_rc_pingpong -g 1 -m 4096
	on 2 await_port 18515
	refused client anyverbs run ibv_rc_pingpong -g 1 -m 4096 host2
	expect client 'too long for the route to 10.77.0.2: lower path_mtu'
	stop server
}

gids_and_the_port_state_follow_the_interface() {
	watch_events
	expect watcher '^PORT_ACTIVE 0=fe80::77:ff:fe00:1 1=10.77.0.1 2=fd77::1 3=127.0.0.1 4=::1$'
	ip address add 10.77.1.1/24 dev eth0
	await_output watcher '^GID table change: .* 2=fd77::1 .* 5=10.77.1.1$'
	ip address delete fd77::1/64 dev eth0
	await_output watcher '^GID table change: .* 1=10.77.0.1 3=127.0.0.1 .* 5=10.77.1.1$'
	ip -n switch link set port1 down
	await_output watcher '^port error: PORT_DOWN'
	ip -n switch link set port1 up
	await_output watcher '^port active: PORT_ACTIVE'
	stop watcher
}

a_connected_qp_hears_only_the_address_of_its_peer() {
	ip address replace 10.77.0.11/24 dev eth0
	on 2 start server anyverbs run network_outage 10.77.0.2
	on 2 await_port 18600
	PEER_ANNOUNCES=10.77.0.11 refused client anyverbs run network_outage 10.77.0.1 host2
	expect client 'the first WRITE: transport retry counter exceeded'
	stop server
}

status_shows() {
	run status anyverbs status
	printed status "$1"
}

# A SEND to the server's QP with no valid ICRC, and two bytes that are no packet.
damaged_packets_are_counted_and_harm_no_connection() {
	local qp
	on 2 start server anyverbs run network_outage 10.77.0.2
	on 2 await_port 18600
	start client anyverbs run network_outage 10.77.0.1 host2
	await_output client '^writing'
	qp=$(sed -n 's/^writing to QP //p' /tmp/client.log)
	run sender python3 -c "import socket
s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
s.sendto(bytes.fromhex('0400ffff00$qp') + bytes(24), ('fd77::2', 4791))
s.sendto(b'no', ('fd77::2', 4791))"
	on 2 await status_shows 'malformed 1, bad_icrc 1'
	expect server 'dropped a packet with a wrong ICRC from fd77::1'
	await has_answered_since "$(on 2 udp_datagrams)"
	stop client
	stop server
}

peers_on_one_host_still_use_shared_memory() {
	local before
	before=$(udp_datagrams)
	pair 18515 ibv_rc_pingpong -g 1 -c -n 100
	[ "$(udp_datagrams)" = "$before" ]
}

the_last_ack_leaves_a_program_that_exits_without_closing() {
	on 2 start server anyverbs run network_farewell 10.77.0.2
	on 2 await_port 18600
	run client anyverbs run network_farewell 10.77.0.1 host2
	finish server
}

has_answered_since() {
	(($(on 2 udp_datagrams) > $1 + 20))
}

a_connection_outlives_the_services_at_both_ends() {
	on 2 start server anyverbs run network_outage 10.77.0.2
	on 2 await_port 18600
	start client anyverbs run network_outage 10.77.0.1 host2
	await_output client '^writing'
	local process services=()
	# The sandbox shows only its own processes.
	for process in /proc/[0-9]*; do
		! grep -qs '^anyverbs-servic' "$process/comm" || services+=("${process#/proc/}")
	done
	[ ${#services[@]} = 2 ]
	kill -KILL "${services[@]}"
	await test ! -e "/proc/${services[0]}" -a ! -e "/proc/${services[1]}"
	await port_is_open
	await has_answered_since "$(on 2 udp_datagrams)"
	expect_no client exceeded
	stop client
	stop server
}

check without_the_option_no_port_is_open_and_a_request_to_another_host_says_so
check a_port_that_is_taken_is_named
check an_unfit_interface_is_named
check the_path_mtu_is_the_largest_that_fits 1500 1024
check the_path_mtu_is_the_largest_that_fits 4191 2048
check the_path_mtu_is_the_largest_that_fits 4192 4096
check too_large_a_path_mtu_is_named
check run devices anyverbs devices
check damaged_packets_are_counted_and_harm_no_connection
check gids_and_the_port_state_follow_the_interface
check a_connected_qp_hears_only_the_address_of_its_peer
check peers_on_one_host_still_use_shared_memory
check the_last_ack_leaves_a_program_that_exits_without_closing
check a_connection_outlives_the_services_at_both_ends
check await port_is_closed
