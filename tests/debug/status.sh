# shellcheck shell=bash
. "$SOURCE/tests/debug/common.sh"

an_idle_host_has_no_service_and_gets_none() {
	run status anyverbs status
	expect status 'the service is not running'
	status_has '.service == null and .processes == [] and (.userspace_version | length > 0)'
}
check an_idle_host_has_no_service_and_gets_none

a_stopped_program_shows_its_queues_and_memory() {
	start server anyverbs run ibv_srq_pingpong -g 1 -q 2 -r 100 -s 5000
	await_port 18515
	kill -STOP "${pids[server]}"
	await status_has "$(process server) | .stopped"
	status_has "$(process server) | .name == \"ibv_srq_pingpong\" and .device == \"roce\"
		and ([.qps[] | [.type, .state, .peer]] == [range(2) | [\"RC\", \"INIT\", null]])
		and .srqs[0].entries == 100 and .qps[0].srq == .srqs[0].handle
		and .cqs[0].entries == 0 and .qps[0].send_cq == .cqs[0].handle
		and ([.mrs[] | [.length, .access]] == [[5000, [\"local_write\"]]])"
	status_has '.service.pid > 0 and .service.version == .userspace_version'
	run status anyverbs status
	expect status "^Process ${pids[server]} \(ibv_srq_pingpong\) on --device roce, stopped"
	expect status ' 100/100$'
	stop server KILL
	await status_has '.processes == []'
}
check a_stopped_program_shows_its_queues_and_memory

requests_to_a_stopped_peer_show_as_outstanding() {
	start_pair ib_write_bw -D 1000 -t 32 -Q 1
	await status_has "$(process client) | .counters.sent_messages > 0"
	kill -STOP "${pids[server]}"
	await status_has "$(process client) | .qps[0] | .sends == 32 and .state == \"RTS\"
		and .peer.pid == ${pids[server]}
		and .counters.sent_bytes == 65536 * .counters.sent_messages"
	stop_pair
}
check requests_to_a_stopped_peer_show_as_outstanding

listeners_and_connections_are_listed() {
	start server anyverbs run rping -s -P -p 7471
	await status_has '[.connections[] | [.port, .state]] == [[7471, "listening"]]'
	start client anyverbs run rping -c -a 127.0.0.1 -p 7471
	await status_has "any(.connections[]; .pid == ${pids[client]} and .state == \"established\"
		and .peer.pid == ${pids[server]})"
	run status anyverbs status
	expect status ' 7471 +listening'
	stop_pair
}
check listeners_and_connections_are_listed

a_name_cannot_control_the_terminal() {
	start server anyverbs run bash -c "exec -a \"\$0\" ibv_rc_pingpong -g 1" $'a\e[2J"\xff'
	await_port 18515
	status_has "$(process server) | .name == \"a?[2J\\\"?\""
	stop server
}
check a_name_cannot_control_the_terminal

read_counter() {
	unprivileged anyverbs run cat "/sys/class/infiniband/any_ib0/ports/1/counters/$1"
}

counter_is() {
	[ "$(read_counter "$1")" = "$2" ]
}

the_ports_counters_add_up_all_programs() {
	local -x ANYVERBS_DEVICE=ib
	counter_is port_xmit_data 0
	start keeper anyverbs run ibv_ud_pingpong -p 18000
	pair 18515 ibv_uc_pingpong -n 10 -s 4096 -m 1024
	counter_is port_xmit_data $((2 * 10 * 4096 / 4))
	counter_is port_rcv_data $((2 * 10 * 4096 / 4))
	counter_is port_xmit_packets $((2 * 10 * 4))
	counter_is port_rcv_packets $((2 * 10 * 4))
	stop keeper
}
check the_ports_counters_add_up_all_programs

the_subnet_is_there_while_a_program_is_on_it() {
	start server anyverbs run --subnet torus:4 ibv_ud_pingpong
	await_port 18515
	status_has '.subnet == {name: "torus:4", cache_hits: 0, sa_queries: 0}'
	stop server
}
check the_subnet_is_there_while_a_program_is_on_it

watching_does_not_keep_the_service() {
	start top anyverbs top --interval 0.1
	run program anyverbs run ibv_devinfo
	await status_has '.service == null'
	! has_ended top || fail 'top ended with the service'
	stop top
}
check watching_does_not_keep_the_service
