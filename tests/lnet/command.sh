# shellcheck shell=bash
# anyverbs-lnet on one host, without privilege.
. "$SOURCE/tests/support/script.sh"

serve() {
	start server anyverbs-lnet serve "$@"
	await_output server '^listening on port'
}

ping_names_the_servers_nid_with_or_without_anyverbs_run() {
	serve
	run client anyverbs-lnet ping 10.77.0.1@o2ib3
	expect client '^reply in [0-9.]+ us: 12345-0@lo 12345-10.77.0.1@o2ib3$'
	run client anyverbs run anyverbs-lnet ping localhost --count 3
	[ "$(grep -c '12345-127.0.0.1@o2ib$' /tmp/client.log)" = 3 ]
	stop server
}

every_size_passes_the_full_check() {
	local size
	serve
	for size in 0 1 3976 3977 64K 1048575 1M; do
		run client anyverbs-lnet selftest localhost --size $size --count 20 --check full "$@"
		expect client '^20 transfers in .* RPC/s, .* MiB/s$'
		expect client '^latency in us: p50 .* p99 .* max '
		expect client '^full check passed'
	done
	expect client '^(put|get) of 1048576 bytes .* by fast registration'
	stop server
}

# corruption_is caught|missed OPERATION CHECK BYTE
corruption_is() {
	local test=(anyverbs-lnet selftest localhost --op "$2" --check "$3" --corrupt "$4" --size 64K
		--count 5 --concurrency 1 --fragments 9)
	serve --once
	if [ "$1" = missed ]; then
		run client "${test[@]}"
	else
		refused client "${test[@]}"
		expect client '5 of 5 transfers were corrupt'
		grep -q "byte $4 of buffer 0 is corrupt" /tmp/{client,server}.log
	fi
	if [ "$1 $2" = 'caught put' ]; then finish server failure; else finish server; fi
}

the_infiniband_device_serves_too() {
	local -x ANYVERBS_DEVICE=ib
	serve --once
	run client anyverbs-lnet selftest 10.77.0.1 --count 20 --check full
	finish server
}

clients_on_one_host_share_a_server() {
	local name
	serve --depth 2
	for name in put get; do
		start $name anyverbs-lnet selftest localhost --op $name --size 5K --count 2K --check full
	done
	finish put
	finish get
	stop server
}

a_killed_server_fails_a_test_that_has_shown_progress() {
	serve
	start client anyverbs-lnet selftest localhost --size 64K --count 1000M
	await_output client '^ +1 s +0% +[0-9]+ RPC/s'
	stop server KILL
	finish client failure
	expect client '^[1-8] of [0-9]+ transfers failed'
	expect client 'the peer has gone'
}

a_server_outlives_a_killed_client() {
	serve
	start client anyverbs-lnet selftest localhost --count 1000M
	await_output client 'at once'
	stop client KILL
	await_output server 'has left after'
	run client anyverbs-lnet selftest localhost --count 10 --check full
	stop server
}

# is_refused PATTERN ARGUMENT...
is_refused() {
	refused client anyverbs-lnet "${@:2}"
	expect client "$1"
}

failures_name_their_cause() {
	serve --nid 10.77.0.1@o2ib --port 4000
	is_refused 'another server has the port' serve --port 4000
	is_refused 'another NID' ping 10.77.0.1@o2ib1 --port 4000
	is_refused 'Connection refused; start .anyverbs-lnet serve' ping 10.77.0.1
	is_refused 'need .anyverbs run --network' ping 10.77.0.2
	is_refused 'not an address of this host' serve --nid 10.77.0.2
	is_refused 'is not HOST' ping 10.77.0.1@tcp
	is_refused 'name the host' selftest
	is_refused '--size is "2M"; use a whole number from 0 to 1048576' selftest localhost --size 2M
	is_refused '--count is "-1"' selftest localhost --count -1
	is_refused '--depth is "1"' selftest localhost --depth 1
	is_refused '--op is put or get' selftest localhost --op read
	is_refused 'must be below --size' selftest localhost --size 8 --corrupt 8
	is_refused 'more than 1024M' selftest localhost --concurrency 2K
	is_refused 'is not serve, ping or selftest' listen
	stop server
}

the_headers_compile_as_c99_and_as_cxx() {
	local flags=(-Wall -Wextra -Werror -fsyntax-only "-I$SOURCE/include"
		-include infiniband/verbs_ext.h -include anyverbs/lnet.h)
	cc -xc -std=gnu99 "${flags[@]}" /dev/null
	c++ -xc++ -std=c++11 "${flags[@]}" /dev/null
}

check ping_names_the_servers_nid_with_or_without_anyverbs_run
for operation in put get; do
	check every_size_passes_the_full_check --op $operation
	check every_size_passes_the_full_check --op $operation --fragments 257 --offset 4095
	check corruption_is caught $operation full 5000
	check corruption_is caught $operation simple 8191
	check corruption_is missed $operation simple 5000
done
check the_infiniband_device_serves_too
check clients_on_one_host_share_a_server
check a_killed_server_fails_a_test_that_has_shown_progress
check a_server_outlives_a_killed_client
check failures_name_their_cause
check the_headers_compile_as_c99_and_as_cxx
