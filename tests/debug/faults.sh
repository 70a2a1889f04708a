# shellcheck shell=bash
. "$SOURCE/tests/debug/common.sh"

pingpong=(ibv_rc_pingpong -g 1 -n 1000000000)

# has_fired NAME: its first rule has, though not on all that it matched.
has_fired() {
	status_has "$(process "$1") | .faults[0] | .fired >= 5 and .fired < .matched"
}

# rping checks every byte, and uses SEND, READ and WRITE. The counter shows the rule's effect.
data_survives() {
	local rule=$1 counter=$2
	start server anyverbs run --fault "$rule" rping -s -V -S 5000
	await_rdma_port 7174
	start client anyverbs run --fault "$rule" rping -c -V -S 5000 -a 127.0.0.1
	await has_fired client
	await status_has "[.processes[].counters] | all(.sent_messages > 200) and any(.$counter > 0)"
	expect_no client mismatch
	stop_pair
}
check data_survives drop=0.05 retries
check data_survives corrupt=5% retries
check data_survives duplicate=0.1 duplicates
check data_survives reorder=0.1 naks_sent
check data_survives delay=0.1,by=200us sent_bytes

a_stream_survives_every_fault_at_once() {
	pair 18515 --fault drop=0.01 --fault duplicate=0.01 --fault 'reorder=0.01; delay=0.01,by=50us' \
		"$1" -n 200
	expect client '^ 65536 +200 '
}
check a_stream_survives_every_fault_at_once ib_write_bw
check a_stream_survives_every_fault_at_once ib_read_bw

loss_between_hosts_is_survived() {
	add-host 2
	on 2 start server anyverbs run --network eth0 ib_send_bw -n 200
	on 2 await_port 18515
	run client anyverbs run --network eth0 --fault drop=0.02 ib_send_bw -n 200 host2
	finish server
}
check loss_between_hosts_is_survived

a_delay_is_at_least_as_long_as_asked() {
	pair 18515 --fault delay=5ms,opcode=send ibv_rc_pingpong -g 1 -n 10
	awk '/usec\/iter/ { ok = $(NF - 1) >= 9500 } END { exit !ok }' /tmp/client.log
}
check a_delay_is_at_least_as_long_as_asked

silent_corruption_reaches_the_program() {
	start server anyverbs run rping -s -C 1
	await_rdma_port 7174
	start client anyverbs run --fault corrupt=1,silent,opcode=read rping -c -V -C 1 -a 127.0.0.1
	finish client any
	finish server any
	expect client 'data mismatch'
}
check silent_corruption_reaches_the_program

# survivors_under SEED FILE: lists which of 100 unreliable packets got through.
survivors_under() {
	rm -f seed.pcap
	start server anyverbs run ib_write_bw -c UC -n 100 -s 64
	await_port 18515
	run client anyverbs run --seed "$1" --fault drop=0.3 --capture seed.pcap \
		ib_write_bw -c UC -n 100 -s 64 127.0.0.1
	finish server
	local first
	first=$(sed -n 's/.* local address.* PSN \(0x[0-9a-f]*\).*/\1/p' /tmp/client.log)
	tshark -r seed.pcap -T fields -e infiniband.bth.psn 2>/dev/null |
		awk -v first=$((first)) '{ print ($1 - first + 2 ^ 24) % 2 ^ 24 }' >"$2"
}

the_same_seed_makes_the_same_decisions() {
	survivors_under 7 first
	survivors_under 7 again
	survivors_under 8 other
	cmp first again
	! cmp -s first other || fail "another seed made the same decisions"
	(($(wc -l <first) > 50 && $(wc -l <first) < 90))
}
check the_same_seed_makes_the_same_decisions

a_call_fails_as_asked() {
	refused server anyverbs run --fault fail=ibv_reg_mr,nth=1,errno=ENOMEM "${pingpong[@]}"
	expect server "Couldn't register MR"
	expect server 'ibv_reg_mr: fails as the fault "fail=ibv_reg_mr,nth=1,errno=ENOMEM" asks'
	refused server anyverbs run --fault fail=ibv_create_qp,nth=3 ibv_srq_pingpong -g 1
	expect server "Couldn't create QP\[2\]"
	refused server anyverbs run --fault fail=ibv_post_recv,nth=8 "${pingpong[@]}"
	expect server "Couldn't post receive \(7\)"
	refused server anyverbs run --fault fail=rdma_listen,errno=eaddrinuse rping -s
	expect server 'rdma_listen: Address already in use'
}
check a_call_fails_as_asked

# client_fails RULE PATTERN [COMMAND...]
client_fails() {
	local client_options=(--fault "$1")
	if (($# > 2)); then start_pair "${@:3}"; else start_pair "${pingpong[@]}"; fi
	finish client failure
	expect client "$2"
	tolerate server 'went to QP|was not acknowledged|was ignored'
	has_ended server || kill "${pids[server]}" || true
	finish server any
}
check client_fails status=REM_ACCESS_ERR,nth=3 'Failed status remote access error'
check client_fails status=IBV_WC_RETRY_EXC_ERR,nth=5,opcode=write 'scnt=.*ccnt=4' ib_write_bw -Q 1 -t 1
check client_fails drop=1 'the fault "drop=1" struck' ib_write_bw -u 8
check client_fails port=down,nth=10 'the fault "port=down" is in force' ib_write_bw -u 8
check client_fails fatal,nth=10 'Failed status Work Request Flushed'

a_rule_keeps_to_its_qp_and_opcode() {
	local client_options=(--fault 'duplicate=1,qp=@2' --fault 'drop=1,opcode=read')
	start_pair ib_write_bw -q 2 -s 64 -D 1000
	await status_has "$(process server) | [.qps[].counters] | all(.received_messages > 100)
		and (map(.duplicates > 0) | sort) == [false, true]"
	status_has "$(process client) | .faults[1] == {rule: \"drop=1,opcode=read\", matched: 0, fired: 0}"
	stop_pair
}
check a_rule_keeps_to_its_qp_and_opcode

locked_memory_is_limited() {
	refused server anyverbs run --fault memlock=64K ibv_rc_pingpong -g 1 -s 65537
	expect server 'would make 69632 locked in all'
	pair 18515 --fault memlock=64K ibv_rc_pingpong -g 1 -s 65536 -n 1
}
check locked_memory_is_limited

the_port_goes_down_and_up() {
	run info anyverbs run --fault port=down ibv_devinfo
	expect info PORT_DOWN
	start watch anyverbs run stdbuf -oL ibv_asyncwatch
	await_output watch 'async event FD'
	run fault anyverbs fault "${pids[watch]}" port=down,after=1ms,for=10ms
	await_output watch IBV_EVENT_PORT_ERR
	await_output watch IBV_EVENT_PORT_ACTIVE
	run fault anyverbs fault "${pids[watch]}" fatal
	await_output watch IBV_EVENT_DEVICE_FATAL
	expect watch 'the device fails'
	stop watch
}
check the_port_goes_down_and_up

sent_by_client() {
	status_has "$(process client) | .counters.sent_messages > $1"
}

a_running_program_takes_rules_and_outlives_a_short_outage() {
	local sent
	start_pair ibv_rc_pingpong -g 1 -e -n 1000000000
	await sent_by_client 0
	run fault anyverbs fault "${pids[client]}" drop=0.1,opcode=send
	await has_fired client
	run status anyverbs status
	expect status '^  drop=0.1,opcode=send +[0-9]+ +[0-9]+$'
	run fault anyverbs fault --clear "${pids[client]}" port=down,for=20ms
	status_has "$(process client) | [.faults[] | [.rule, .fired]] == [[\"port=down,for=20ms\", 1]]"
	sent=$(jq "$(process client) | .counters.sent_messages" /tmp/status-json.log)
	await sent_by_client $((sent + 100))
	refused fault anyverbs fault 1 drop=1
	expect fault 'process 1 does not have the device open'
	stop_pair
}
check a_running_program_takes_rules_and_outlives_a_short_outage

an_id_that_two_programs_have_is_refused() {
	local name
	await status_has '.service == null'
	for name in first second; do
		unshare --pid --fork --kill-child --mount-proc \
			unprivileged anyverbs run stdbuf -oL ibv_asyncwatch >/tmp/$name.log 2>&1 &
		pids[$name]=$!
		await printed $name 'async event FD'
	done
	refused fault anyverbs fault 1 fatal
	expect fault 'several PID namespaces have the ID 1'
	stop second KILL
	stop first KILL
}
check an_id_that_two_programs_have_is_refused

an_outage_outlasts_closing_the_device_and_ends_in_a_child() {
	run reopening anyverbs run --fault port=down,for=3600s debug_outage reopen
	run forking anyverbs run --fault port=down,for=200ms debug_outage inherit
}
check an_outage_outlasts_closing_the_device_and_ends_in_a_child

a_rule_reaches_the_peers_that_an_srd_qp_already_has() {
	start_pair --device efa ib_read_bw -c SRD -x 0 -F -N -s 8 -n 100000000
	await sent_by_client 0
	run fault anyverbs fault "${pids[client]}" drop=0.1
	await has_fired client
	stop_pair
}
check a_rule_reaches_the_peers_that_an_srd_qp_already_has

a_mistyped_rule_is_refused() {
	refused wrong anyverbs run --fault "$1" true
	expect wrong "$2"
}
check a_mistyped_rule_is_refused dorp=0.1 'drop=P +duplicate=P'
check a_mistyped_rule_is_refused drop=5 'a chance from 0 to 1'
check a_mistyped_rule_is_refused drop=0.1,errno=EIO '"errno", which drop does not take'
check a_mistyped_rule_is_refused fail=ibv_regmr 'one of .*ibv_reg_mr'
check a_mistyped_rule_is_refused status=SUCCESS 'one of .*REM_ACCESS_ERR'
check a_mistyped_rule_is_refused port=down,after=5 'such as 500us'
check a_mistyped_rule_is_refused fatal,qp=5 'with nth too'
