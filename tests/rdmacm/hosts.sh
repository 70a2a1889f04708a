# shellcheck shell=bash
# What a program is told when another host is missing, silent or closed, or its peer there is killed.
. "$SOURCE/tests/support/script.sh"

add-host 2

# rping_fails ADDRESS EVENT [OPTION...]
rping_fails() {
	refused client anyverbs run --network eth0 "${@:3}" rping -c -C 1 -a "$1"
	expect client "RDMA_CM_EVENT_$2"
}

a_missing_host_is_an_address_error() {
	rping_fails 10.77.0.99 'ADDR_ERROR, error -110'
}

a_host_without_the_device_is_unreachable() {
	rping_fails 10.77.0.2 'UNREACHABLE, error -110' --cm-timeout 1
}

a_listener_without_network_hears_no_other_host() {
	on 2 start open anyverbs run --network eth0 rping -s -p 7000
	on 2 start closed anyverbs run rping -s
	on 2 await_rdma_port 7000
	on 2 await_rdma_port 7174
	rping_fails 10.77.0.2 'REJECTED, error 8'
	stop open
	stop closed
}

a_killed_peer_is_disconnected_across_the_wire() {
	on 2 start server anyverbs run --network eth0 stdbuf -oL rping -s -v
	on 2 await_rdma_port 7174
	start client anyverbs run --network eth0 rping -c -a 10.77.0.2 -C 1000000
	await_output server 'ping data'
	stop server KILL
	await_output client 'DISCONNECT EVENT'
	finish client any
}

check a_missing_host_is_an_address_error
check a_host_without_the_device_is_unreachable
check a_listener_without_network_hears_no_other_host
check a_killed_peer_is_disconnected_across_the_wire
