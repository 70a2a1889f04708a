# shellcheck shell=bash
# A correct program works, and is found correct, under checkers and in odd surroundings.
. "$SOURCE/tests/support/script.sh"

port=7500

services() {
	{ grep -ls '^anyverbs-servic' /proc/[0-9]*/comm || true; } | cut -d / -f 3
}

has_no_service() {
	[ -z "$(services)" ]
}

# So that the next program has to start one. The sandbox has no process but ours.
end_service() {
	services | xargs -r kill -s KILL
	await has_no_service
}

listens_or_has_ended() {
	printed "$1" listening || has_ended "$1"
}

# exchange COMMAND...: COMMAND ends with the program, and runs once as server and once as client.
exchange() {
	end_service
	start server "$@" server $((++port))
	await listens_or_has_ended server
	run client "$@" client $port
	finish server
}

a_program_built_with() {
	exchange anyverbs run "robust_exchange_$1"
	expect_no server Sanitizer
}

a_program_under_valgrind() {
	exchange anyverbs run valgrind -q --error-exitcode=9 --leak-check=full \
		--show-leak-kinds=definite --errors-for-leak-kinds=definite robust_exchange
}

a_program_in_a_debugger() {
	# shellcheck disable=SC2016 # gdb's own variable
	exchange anyverbs run gdb -nx -q -batch -readnever -ex run -ex 'quit $_exitcode' \
		--args robust_exchange
}

one_cpu() {
	local cpus
	cpus=$(taskset -cp $$)
	exchange taskset -c "${cpus##*[ ,-]}" anyverbs run robust_exchange
}

low_limits() {
	exchange prlimit --nofile=32 --as=$((400 << 20)) --memlock=0 --stack=$((256 << 10)) \
		anyverbs run robust_exchange
}

no_standard_descriptors() {
	start server anyverbs run robust_exchange server $((++port))
	await_output server listening
	run client bash -c "exec anyverbs run robust_exchange client $port <&- >&- 2>&-"
	finish server
}

# contain SET_UP COMMAND...: runs COMMAND unprivileged, in PID and mount namespaces of its own.
contain() {
	unshare --pid --fork --kill-child --mount --mount-proc \
		bash -c "$1"' && exec unprivileged "$@"' contain "${@:2}"
}

in_containers() {
	end_service
	((++port))
	contain "$1" "${@:2}" server $port >/tmp/server.log 2>&1 &
	pids[server]=$!
	await listens_or_has_ended server
	contain "$1" "${@:2}" client $port >/tmp/client.log 2>&1
	finish server
}

separate_pid_and_mount_namespaces() {
	in_containers true anyverbs run robust_exchange
}

nothing_writable_and_no_home() {
	# shellcheck disable=SC2016 # for the inner shell
	in_containers 'for m in / /tmp /run /dev/shm; do mount -n -o remount,bind,ro $m; done' \
		env -i TMPDIR=/absent "$BUILD/bin/anyverbs" run "$BUILD/tests/bin/robust_exchange"
}

loading_and_unloading() {
	run program prlimit --nofile=64 env LD_LIBRARY_PATH="$BUILD/lib/anyverbs" robust_unloading
}

fifty_programs_starting_at_once() {
	end_service
	mkfifo -m 666 /tmp/gate
	for i in {1..50}; do
		start "pair$i" bash -c ': </tmp/gate; exec anyverbs run "$@"' - "$BUILD/examples/example_send"
	done
	exec {gate}>/tmp/gate
	for i in {1..50}; do
		finish "pair$i"
	done
	exec {gate}>&-
	rm /tmp/gate
	[ "$(services | wc -l)" = 1 ]
}

nothing_is_left_behind() {
	start server anyverbs run robust_exchange server $((++port))
	await_output server listening
	stop server KILL
	await has_no_service
	! grep anyverbs /proc/net/unix || fail "sockets are left"
	[ -z "$(find /tmp /run /dev/shm -xdev -type f -newer /run/netns/switch ! -name '*.log' \
		! -name 'sanitizer.*' ! -path "$BUILD/*" ! -path "$SOURCE/*")" ] || fail "files are left"
}

# A program can have only one checker, and a sanitized build has given it one.
if [ -z "${SANITIZED:-}" ]; then
	check a_program_built_with address
	check a_program_built_with thread
	check a_program_under_valgrind
	check a_program_in_a_debugger
	check low_limits
fi
check one_cpu
check no_standard_descriptors
check separate_pid_and_mount_namespaces
check nothing_writable_and_no_home
check loading_and_unloading
check fifty_programs_starting_at_once
check nothing_is_left_behind
