# shellcheck shell=bash
. "$SOURCE/tests/debug/common.sh"

quiet_and_verbose_adjust_what_is_said() {
	refused plain anyverbs run ibv_rc_pingpong -g 1 -r 100000
	expect plain '^anyverbs: ibv_create_qp: cap.max_recv_wr is 100000'
	expect_no plain ibv_alloc_pd
	refused quiet anyverbs run --quiet ibv_rc_pingpong -g 1 -r 100000
	expect_no quiet anyverbs
	refused verbose anyverbs run --verbose ibv_rc_pingpong -g 1 -r 100000
	expect verbose '^anyverbs: ibv_alloc_pd: ok'
	expect verbose '^anyverbs: ibv_create_qp: cap.max_recv_wr is 100000'
	expect verbose '^anyverbs: ibv_create_qp: EINVAL'
}
check quiet_and_verbose_adjust_what_is_said

strict_finds_no_fault_with_correct_programs() {
	pair 18515 --strict ibv_rc_pingpong -g 1 -n 50
	pair 18515 --strict ibv_ud_pingpong -g 1 -n 50
	start server anyverbs run --strict rping -s -C 5
	await_rdma_port 7174
	run client anyverbs run --strict rping -c -V -C 5 -a 127.0.0.1
	finish server
}
check strict_finds_no_fault_with_correct_programs

rate='[1-9][0-9.]*[kMG]?'

screen_shows() {
	tmux capture-pane -p >/tmp/screen.log
	printed screen "$1"
}

top_shows_rates() {
	local -x TMUX_TMPDIR=/tmp SHELL=/bin/sh
	start_pair ibv_rc_pingpong -g 1 -e -n 1000000000
	await status_has "$(process client) | .counters.sent_messages > 0"
	run top anyverbs top --count 3 --interval 0.1
	expect top "^ *${pids[client]} +ibv_rc_pingpong +roce +1 +$rate +$rate +$rate +$rate +0$"

	tmux new-session -d -x 80 -y 24 'unprivileged anyverbs top -i 0.1; echo "left with $?"; cat'
	await screen_shows "^ *${pids[server]} +0x[0-9a-f]+ +RC +RTS +[0-9]+ +[0-9]+ +$rate +$rate "
	stop_pair
	await screen_shows '^Programs: 0 '
	tmux send-keys q
	await screen_shows 'left with 0'
	tmux kill-server
}
check top_shows_rates

doctor_tries_the_device() {
	run doctor anyverbs doctor
	expect doctor '^ok +device '
	run doctor taskset -c "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)" \
		anyverbs doctor --network eth0
	expect doctor '^note +cores +1, '
	expect doctor '^note +network +the MTU of eth0 is 1500'
	# A sanitizer cannot start in so little memory.
	[ -z "${SANITIZED:-}" ] || return 0
	refused doctor bash -c 'ulimit -v 60000 && anyverbs doctor'
	expect doctor 'see ulimit -v'
	expect doctor '^FAILED +device '
}
check doctor_tries_the_device
