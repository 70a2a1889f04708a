# shellcheck shell=bash
# For tests that are scripts in the sandbox. Any command that fails ends the test.
#
#	. "$SOURCE/tests/support/script.sh"
#
#	writes_reach_another_host() {
#		add-host 2
#		on 2 start server anyverbs run --network eth0 ib_write_bw
#		on 2 await_port 18515
#		run client anyverbs run --network eth0 ib_write_bw host2
#		finish server
#		expect client '^ 65536 '
#	}
#	check writes_reach_another_host
#
# Programs run unprivileged, and each under a NAME: its output goes to /tmp/NAME.log, which is shown
# if the check fails. ONLY=PATTERN in the environment picks checks by name.
#
# A correct run makes anyverbs print nothing. So a line with "anyverbs: " fails the check, unless an
# `expect` or `tolerate` for that NAME matches it, or the program was meant to fail or to be verbose.
set -euo pipefail

declare -A pids tolerated
host=1
# Seconds that any one wait may take.
patience=${PATIENCE:-60}
current_check=

fail() {
	echo "$*" >&2
	exit 1
}

report_failure() {
	local log
	for log in /tmp/*.log; do
		[ ! -f "$log" ] || { echo "--- ${log##*/}" && tail -n 60 "$log"; }
	done
	echo "FAILED: $current_check"
}
trap '[ $? = 0 ] || report_failure >&2' EXIT
set -E
trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR

# tolerate NAME PATTERN: NAME, which has been started, may print such explanations.
tolerate() {
	tolerated[$1]+=$2$'\n'
}

# Ends the tolerance for NAME, whose log is about to go.
expect_silence() {
	local line
	[ -n "${tolerated[$1]+started}" ] || return 0
	if line=$(grep -as 'anyverbs: ' "/tmp/$1.log" | grep -aEvf <(printf %s "${tolerated[$1]}")); then
		fail "$1 printed what no test expects: $line"
	fi
	unset "tolerated[$1]"
}

# check FUNCTION [ARGUMENT...]: one case of the test.
check() {
	local began=${EPOCHREALTIME/./} name
	[[ $* =~ ${ONLY:-} ]] || return 0
	current_check=$*
	rm -f /tmp/*.log
	"$@"
	for name in "${!tolerated[@]}"; do expect_silence "$name"; done
	echo "ok: $* ($(((${EPOCHREALTIME/./} - began) / 1000)) ms)"
}

# on N FUNCTION...: calls one of these functions for a host that add-host has made.
on() {
	local host=$1
	"${@:2}"
}

# privileged COMMAND...: runs COMMAND on the host with the sandbox's powers, as ip and tc need.
privileged() {
	if [ "$host" = 1 ]; then "$@"; else ip netns exec "host$host" "$@"; fi
}

# start NAME COMMAND...: starts COMMAND, whose process is then ${pids[NAME]}.
start() {
	local enter=()
	[ "$host" = 1 ] || enter=(ip netns exec "host$host")
	expect_silence "$1"
	tolerated[$1]=
	[[ ${ANYVERBS_VERBOSE:-} != 1 && " $* " != *' --verbose '* ]] || tolerate "$1" .
	: >"/tmp/$1.log"
	# A shell would take standard input and SIGINT away from a background job.
	env --default-signal "${enter[@]}" unprivileged "${@:2}" <&0 >>"/tmp/$1.log" 2>&1 &
	pids[$1]=$!
}

# await COMMAND...: repeats COMMAND until it succeeds.
await() {
	local deadline=$((SECONDS + patience))
	until "$@"; do
		((SECONDS < deadline)) || fail "waited $patience s in vain for: $*"
		sleep 0.01
	done
}

has_ended() {
	[ ! -e "/proc/${pids[$1]}" ]
}

# finish NAME [STATUS]: waits for NAME to exit with STATUS: 0 unless given, or "failure", or "any".
finish() {
	local status=0 wanted=${2:-0}
	await has_ended "$1"
	wait "${pids[$1]}" || status=$?
	[[ $wanted = 0 || $wanted = any ]] || tolerate "$1" .
	case $wanted in
	any | "$status") ;;
	failure) [ $status != 0 ] || fail "$1 succeeded, but should have failed" ;;
	*) fail "$1 exited with status $status, not $wanted" ;;
	esac
}

# stop NAME [SIGNAL]: ends a program that would not end by itself.
stop() {
	kill -s "${2:-TERM}" "${pids[$1]}"
	finish "$1" any
}

# run NAME COMMAND...: runs COMMAND, which must succeed.
run() {
	start "$@"
	finish "$1"
}

# refused NAME COMMAND...: runs COMMAND, which must fail.
refused() {
	start "$@"
	finish "$1" failure
}

is_listening() {
	[ -n "$(privileged ss -Hltn "sport = $1")" ]
}

# await_port PORT: waits for a TCP listener.
await_port() {
	await is_listening "$1"
}

# printed NAME PATTERN: whether a line of NAME's output matches the extended regular expression.
printed() {
	grep -aEq -- "$2" "/tmp/$1.log"
}

# await_output NAME PATTERN. A program that buffers its output needs `stdbuf -oL`.
await_output() {
	await printed "$@"
	tolerate "$@"
}

expect() {
	printed "$@" || fail "$1 did not print: $2"
	tolerate "$@"
}

expect_no() {
	! printed "$@" || fail "$1 printed: $2"
}

has_rdma_listener() {
	privileged unprivileged anyverbs listeners "$1" >/dev/null
}

# await_rdma_port PORT: waits for a listener of the connection manager.
await_rdma_port() {
	await has_rdma_listener "$1"
}

# pair PORT COMMAND...: runs COMMAND on the device as "server", which listens on the TCP port, and
# again as "client" with the server's address after it. Both must succeed.
pair() {
	start server anyverbs run "${@:2}"
	await_port "$1"
	run client anyverbs run "${@:2}" 127.0.0.1
	finish server
}
