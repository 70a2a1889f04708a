# shellcheck shell=bash
. "$SOURCE/tests/support/script.sh"

# status_has FILTER: whether the jq filter is true of `anyverbs status --json`.
status_has() {
	unprivileged anyverbs status --json >/tmp/status-json.log
	jq -e "$1" /tmp/status-json.log >/dev/null
}

# process NAME: a jq filter for that program.
process() {
	echo ".processes[] | select(.pid == ${pids[$1]})"
}

# start_pair COMMAND...: as pair, but leaves both running. Only the client gets $client_options.
start_pair() {
	start server anyverbs run "$@"
	await_port 18515
	start client anyverbs run "${client_options[@]}" "$@" 127.0.0.1
}
client_options=()

stop_pair() {
	kill -KILL "${pids[client]}" "${pids[server]}"
	finish client any
	finish server any
}
