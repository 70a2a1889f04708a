# shellcheck shell=bash
# Unmodified programs between the nodes of a subnet.
. "$SOURCE/tests/support/script.sh"

ring=$SOURCE/tests/subnet/fabric/ring6-lash.txt
spy=LD_PRELOAD=$BUILD/tests/bin/subnet_spy.so

# The user's preloads come first, so the spy sees each call before the device does.
spied() {
	start "$1" env "$spy" anyverbs run "${@:2}"
}

export DAT_OVERRIDE=/tmp/dat.conf DAPL_IB_SL=7
for provider in scm ucm; do
	echo "$provider u2.0 nonthreadsafe default libdaplo$provider.so.2 dapl.2.0 \"any_ib0 1\" \"\""
done >$DAT_OVERRIDE
# Both nodes are there, but no path between them is.
{ anyverbs path -s torus:6 1 1 && anyverbs path -s torus:6 6 6; } >/tmp/islands.txt

# dapl_carries SL PROVIDER OPTION...
dapl_carries() {
	spied server --node 6 "${@:3}" stdbuf -oL dtest -P "$2" -B 2
	await_port 15828
	spied client --node 1 "${@:3}" dtest -P "$2" -B 2 -h 10.77.0.1
	finish client
	finish server
	expect client 'PASSED'
	expect server 'PASSED'
	expect client "spy: QP to LID 6 on SL $1"
	expect server "spy: QP to LID 1 on SL $1"
	if [ "$2" = ucm ]; then
		expect client "spy: datagram from LID 6 on SL $1"
		expect server "spy: datagram from LID 1 on SL $1"
	fi
	if [[ $* = *islands* ]]; then
		expect client 'found no path'
		expect server 'found no path'
	fi
	expect_no client "spy: .* SL [^$1]"
	expect_no server "spy: .* SL [^$1]"
}

the_connection_manager_uses_the_path() {
	spied server --subnet "$1" --node "$2" stdbuf -oL rping -s -C 2 -d
	await_output server rdma_listen
	spied client --node 1 rping -c -a 10.77.0.1 -C 2 -V
	finish client
	finish server
	expect client "spy: QP to LID $2 on SL 1"
	expect server 'spy: QP to LID 1 on SL 1'
}

the_connection_manager_fails_without_a_path() {
	start server anyverbs run --subnet /tmp/islands.txt --node 6 stdbuf -oL rping -s -d
	await_output server rdma_listen
	refused client anyverbs run --node 1 rping -c -a 10.77.0.1 -C 2
	expect client ROUTE_ERROR
	stop server KILL
}

ibstat_and_ibstatus_show_the_node() {
	run ibstat anyverbs run --subnet "$ring" --node 8 ibstat
	expect ibstat "^CA 'any_ib0'"
	expect ibstat 'State: Active'
	expect ibstat 'Rate: 200'
	expect ibstat 'Base lid: 8'
	expect ibstat 'Port GUID: 0x0000000000100005'
	run ibstatus anyverbs run --subnet "$ring" --node 8 ibstatus
	expect ibstatus 'base lid:\s+0x8'
	expect ibstatus 'default gid:\s+fe80:0000:0000:0000:0000:0000:0010:0005'
	run ibstat anyverbs run ibstat any_roce0 1
	expect ibstat 'Link layer: Ethernet'
}

saquery_gets_back_what_opensm_gave_it() {
	run all anyverbs run --subnet "$ring" saquery -p
	cmp /tmp/all.log "$ring"
	run one anyverbs run --subnet torus:6 --node 3 saquery -p --src-to-dst 1:6
	anyverbs path --subnet torus:6 1 6 | cmp - /tmp/one.log
	run by-gid anyverbs run --subnet "$ring" saquery -p --sgid-to-dgid fe80::10:1-fe80::10:5
	anyverbs path --subnet "$ring" 1 8 | cmp - /tmp/by-gid.log
	refused nodes anyverbs run --device ib saquery -N
	expect nodes 'not supported'
}

saquery_lists_each_partition_of_a_pair() {
	anyverbs path -s torus:6 1 1 >/tmp/one.txt
	sed '/pkey/s/0xFFFF/0x8001/I' /tmp/one.txt | cat /tmp/one.txt - >/tmp/partitions.txt
	run all anyverbs run --subnet /tmp/partitions.txt saquery -p
	expect all 'pkey\.+0x8001'
	cmp /tmp/all.log /tmp/partitions.txt
}

perftest_joins_a_group_through_the_sa() {
	start server anyverbs run --subnet torus:6 --node 6 "$1" -c UD -g -n 100
	await_port 18515
	run client anyverbs run --node 1 "$1" -c UD -g -n 100 127.0.0.1
	finish server
	expect client '^ [0-9]+ +100 '
	expect_no client 'failed'
}

# DAPL's own threads are ordered by nothing but sleeps.
if [ "${SANITIZED:-}" != thread ]; then
	for provider in scm ucm; do
		check dapl_carries 1 $provider --subnet torus:6 --path-sl
		check dapl_carries 7 $provider --subnet /tmp/islands.txt --path-sl
	done
	check dapl_carries 7 ucm --subnet torus:6
fi
check the_connection_manager_uses_the_path torus:6 6
check the_connection_manager_uses_the_path "$ring" 11
check the_connection_manager_fails_without_a_path
check ibstat_and_ibstatus_show_the_node
check saquery_gets_back_what_opensm_gave_it
check saquery_lists_each_partition_of_a_pair
check perftest_joins_a_group_through_the_sa ib_send_lat
check perftest_joins_a_group_through_the_sa ib_send_bw
