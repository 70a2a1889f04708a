# shellcheck shell=bash disable=SC2016
# The view of /sys and /dev, as ordinary tools see it.
. "$SOURCE/tests/support/script.sh"

roce=/sys/class/infiniband/any_roce0
ib=/sys/class/infiniband/any_ib0

# gives EXPECTED SCRIPT: under `anyverbs run`, the shell script prints exactly this.
gives() {
	run shell anyverbs run sh -ec "$2"
	[ "$(<shell.log)" = "$1" ] || fail "\"$2\" did not print: $1"
}

only_the_chosen_device_is_listed() {
	gives any_roce0 'ls /sys/class/infiniband'
	ANYVERBS_DEVICE=ib gives $ib 'echo /sys/class/infiniband/*'
	gives any_roce0 'cat /sys/class/infiniband_verbs/uverbs0/ibdev'
	gives 'character special file' 'stat -Lc %F /dev/infiniband/uverbs0'
	gives '' 'test -r /dev/infiniband/uverbs0 -a -w /dev/infiniband/uverbs0'
}

files_read_as_the_kernels_do() {
	gives '4: ACTIVE' "cat $roce/ports/1/state"
	gives '200 Gb/sec (4X HDR)' "cat $roce/ports/1/rate"
	gives 0000:0000:0000:0000:0000:ffff:0a4d:0001 "cat $roce/ports/1/gids/1"
	gives 0000:0000:0000:0000:0000:0000:0000:0000 "cat $roce/ports/1/gids/31"
	gives $'RoCE v2\neth0' "cat $roce/ports/1/gid_attrs/types/1 $roce/ports/1/gid_attrs/ndevs/1"
	gives 0077:00ff:fe00:0001 "cat $roce/node_guid"
	ANYVERBS_DEVICE=ib gives $'InfiniBand\n0xffff' "cat $ib/ports/1/link_layer $ib/ports/1/pkeys/0"
	refused empty anyverbs run cat $roce/ports/1/gid_attrs/types/31
	expect empty 'Invalid argument'
}

every_file_has_contents() {
	gives '' "find /sys/class/infiniband/ /sys/class/infiniband_verbs -type f ! -path '*/gid_attrs/*' |
		while read -r file; do grep -q . \$file || echo \$file; done"
	run listing anyverbs run ls -laR /sys/class/infiniband /dev/infiniband
	expect listing ' node_guid$'
}

contents_follow_the_host() {
	add-host 2
	on 2 privileged ip link set eth0 down name uplink7 up
	on 2 gives uplink7 "ls $roce/device/net/"
	on 2 gives 02:77:00:00:00:02 "cat $roce/device/net/*/address"
	on 2 gives 0000:0000:0000:0000:0000:ffff:0a4d:0002 "cat $roce/ports/1/gids/1"
	ANYVERBS_DEVICE=ib gives eth0 "ls $ib/device/net"
}

any_route_to_a_file_reads_it() {
	gives '4: ACTIVE' "cd $roce/ports; cat 1/state"
	gives '4: ACTIVE' "cat $roce//ports/./1/gids/../state"
	gives '4: ACTIVE' "read -r state <$roce/ports/1/state; echo \$state"
	gives '4: ACTIVE' "sed -n p $roce/ports/1/state"
	gives "$roce/ports/1/link_layer" "grep -rls Ethernet $roce/ports || true"
	gives '-1' "cat \$(realpath $roce/device)/numa_node"
	gives "$roce/ports" "cd $roce/ports; pwd -P"
	gives '4: ACTIVE' "cd $roce/ports; cat \$(realpath 1/state)"
	gives "['eth0'] Ethernet" "python3 -c 'import os; os.chdir(\"$roce\")
print(os.listdir(\"device/net\"), open(\"ports/1/link_layer\").read().strip())'"
}

nothing_can_be_written_even_by_the_trees_owner() {
	local file
	for file in $roce/node_desc $roce/new new ports/new; do
		! anyverbs run sh -c "cd $roce; echo x >$file" 2>/dev/null || fail "the shell wrote $file"
		! anyverbs run env -C $roce tee "$file" </dev/null 2>/dev/null || fail "tee opened $file"
	done
	[ -z "$(find "$BUILD/lib/anyverbs/view" -name new -o -type f -size +0)" ]
}

other_paths_are_untouched() {
	local script='ls /sys/class /sys/class/net /dev; ls /sys/class/infinibandit /dev/infinibandit 2>&1
		umask 027; rm -f made; : >made; stat -c %a made; realpath /tmp/../sys/class/net/lo'
	run without sh -c "$script"
	run with anyverbs run sh -c "$script"
	cmp without.log with.log
}

no_writable_folder_is_needed() {
	unshare --mount sh -ec "for folder in /tmp /run /dev/shm; do mount -o remount,bind,ro \$folder; done
		unprivileged anyverbs run cat $roce/ports/1/state" >readonly.log
	expect readonly '^4: ACTIVE$'
}

ibstatus_reads_the_port() {
	run status anyverbs run --device ib ibstatus
	expect status "^Infiniband device 'any_ib0' port 1 status"
	expect status 'state:\s+4: ACTIVE'
	expect_no status unknown
}

check only_the_chosen_device_is_listed
check files_read_as_the_kernels_do
check every_file_has_contents
check contents_follow_the_host
check any_route_to_a_file_reads_it
check nothing_can_be_written_even_by_the_trees_owner
check other_paths_are_untouched
check no_writable_folder_is_needed
check ibstatus_reads_the_port
