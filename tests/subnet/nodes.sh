# shellcheck shell=bash
# Programs at the nodes of a subnet: joining it, changing it, and checking their connections.
. "$SOURCE/tests/support/script.sh"

ring=$SOURCE/tests/subnet/fabric/ring6-lash.txt

# attach NAME OPTION... subnet_node LID...
attach() {
	start "$1" anyverbs run "${@:2}"
	await_output "$1" '^ready'
}

connect_all_to_all() {
	local node
	for node in 1 2 3 4 5 6; do
		attach node$node --subnet torus:6 --node $node "$@" subnet_node 1 2 3 4 5 6
	done
}

stop_all() {
	local node
	for node in 1 2 3 4 5 6; do stop node$node; done
}

all_to_all_on_sl_0_has_a_credit_loop() {
	connect_all_to_all
	start report anyverbs subnet check
	finish report 2
	expect report '^credit loop of 6 links'
	expect report "link 6->1 lane 0: QP 0x[0-9a-f]+ of process ${pids[node6]}, from LID 6 to QP 0x100 at LID 2 on SL 0"
	expect report "^wrong SL: .* process ${pids[node1]}, from LID 1 .* at LID 6 on SL 0; its path has SL 1"
	expect report "connected QPs 36, off their path's SL 6, credit loops 2"
	stop_all
}

all_to_all_on_the_sls_of_the_paths_has_none() {
	connect_all_to_all --path-sl
	run report anyverbs subnet check
	expect report "connected QPs 36, off their path's SL 0, credit loops 0"
	stop_all
}

a_change_raises_events_and_gives_the_new_sl() {
	attach node --subnet torus:6 --path-cache "$1" subnet_node 6 12
	expect node '^ready: 1 none$'
	run set anyverbs subnet set torus:12
	await_output node '^client reregistration: 0 1$'
	expect node '^SM change: 0 1$'
	expect_no node 'GID'
	run set anyverbs subnet set "$ring"
	await_output node '^GID table change: none 0$'
	stop node
}

# Prints the cache hits and the SA queries so far.
counts() {
	unprivileged anyverbs subnet show | sed -n 's/^\(cache hits\|SA queries\) *//p' | xargs
}

# Takes the lifetime, and the hits and queries that three look-ups should add.
a_second_process_gets_what_its_cache_mode_allows() {
	local hits queries
	attach first --subnet torus:6 subnet_node 6
	read -r hits queries < <(counts)
	attach second --device ib --path-cache "$1" subnet_node 6 6 6
	expect second '^ready: 1 1 1$'
	[ "$(counts)" = "$((hits + $2)) $((queries + $3))" ]
	stop first
	stop second
}

a_program_joins_the_subnet_that_is_there_or_is_refused() {
	attach first --device ib subnet_node 6
	expect first '^ready: 0$'
	attach second --subnet torus:6 --node 2 subnet_node 6
	await_output first '^SM change: 1$'
	refused other anyverbs run --verbose --subnet torus:7 subnet_node
	expect other 'running programs use torus:6'
	refused outside anyverbs run --verbose --node 7 subnet_node
	expect outside 'torus:6 has no such LID'
	refused set anyverbs subnet set "$ring"
	expect set "process ${pids[second]} is at LID 2"
	run set anyverbs subnet set torus:12
	attach late --subnet torus:6 --node 12 subnet_node 1
	expect late '^ready: 1$'
	stop first
	stop second
	stop late
	refused set anyverbs subnet set torus:6
	expect set 'no program has the ib device open'
	attach next --subnet torus:7 subnet_node 7
	stop next
}

path_has_sl() {
	unprivileged anyverbs path "$1" "$2" | grep -q "\ssl\.*0x$3"
}

a_changed_subnet_outlives_the_service() {
	attach node --subnet torus:6 subnet_node 12
	run set anyverbs subnet set torus:12
	await_output node '^client reregistration: 1$'
	kill -KILL "$(ss -Hxlp | sed -n '/\/service /s/.*pid=\([0-9]*\).*/\1/p')"
	await path_has_sl 1 12 1
	run set anyverbs subnet set torus:24
	await_output node '^client reregistration: 0$'
	[ "$(grep -c 'SM change' /tmp/node.log)" = 2 ]
	stop node
}

a_file_is_found_after_the_program_changes_folder() {
	cp "$ring" 'my ring.txt'
	attach node --subnet 'my ring.txt' env --chdir=/ subnet_node 11
	expect node '^ready: 1$'
	start report anyverbs subnet check
	finish report 2
	expect report 'credit loops unknown'
	stop node
}

a_look_up_succeeds_with_no_route_if_there_is_no_sa_or_no_service() {
	run roce anyverbs run subnet_node --ask 6
	expect roce '^answer: none$'
	mkdir -p /tmp/broken/{bin,lib}
	cp "$BUILD/bin/anyverbs" /tmp/broken/bin
	cp -a "$BUILD/lib/anyverbs" /tmp/broken/lib
	add-host 2
	rm /tmp/broken/lib/anyverbs/anyverbs-service
	# The service would also be found beside the anyverbs on the PATH.
	on 2 run broken env PATH=/nowhere /tmp/broken/bin/anyverbs run --subnet torus:6 \
		"$(command -v subnet_node)" --ask 6
	expect broken '^answer: none$'
	expect broken 'cannot find anyverbs-service|cannot open the device'
	on 2 run whole anyverbs run --subnet torus:6 subnet_node --ask 6
	expect whole '^answer: 1$'
}

only_the_ib_device_has_a_subnet() {
	refused roce anyverbs run --device roce --node 2 true
	expect roce 'need --device ib'
	run devices anyverbs devices --node 2
	expect devices 'lid +2$'
}

check all_to_all_on_sl_0_has_a_credit_loop
check all_to_all_on_the_sls_of_the_paths_has_none
check a_change_raises_events_and_gives_the_new_sl 300
check a_change_raises_events_and_gives_the_new_sl 0
check a_second_process_gets_what_its_cache_mode_allows 300 3 0
check a_second_process_gets_what_its_cache_mode_allows 0 0 3
check a_program_joins_the_subnet_that_is_there_or_is_refused
check a_changed_subnet_outlives_the_service
check a_file_is_found_after_the_program_changes_folder
check a_look_up_succeeds_with_no_route_if_there_is_no_sa_or_no_service
check only_the_ib_device_has_a_subnet
