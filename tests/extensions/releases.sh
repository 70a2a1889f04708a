# shellcheck shell=bash
# Static libraries, and a second build, of another release, that must not mix with this one.
. "$SOURCE/tests/support/script.sh"

export ANYVERBS_VERBOSE=1
version=$(anyverbs --version | awk '{print $2}')
ours=$BUILD/lib/anyverbs
other=/tmp/other/lib/anyverbs

mkdir source
cp -r "$SOURCE"/{CMakeLists.txt,cmake,include,man,packaging,src,README.md,LICENSE} source
cmake -S source -B other -GNinja -DANYVERBS_VERSION=9.9.9-other -DBUILD_TESTING=OFF \
	-DANYVERBS_LTO=OFF -DCMAKE_BUILD_TYPE=None >configure.txt
cmake --build other --target static-libraries >build.txt
cc -c "$SOURCE/tests/extensions/linked.c"

link() {
	cc -o program linked.o "$@" -lisal -Wl,-rpath-link,"$ours" >link.log 2>&1
}

# link_fails PATTERN LIBRARY...
link_fails() {
	! link "${@:2}" || fail "linked with ${*:2}"
	expect link "$1"
}

static_parts_of_one_release_work_together() {
	link "$ours"/static/lib{rdmacm,efa,ibverbs}.a
	run alone ./program
	expect alone "^any_roce0 of release $version$"
	add-host 3 # where it must start a service of its own
	on 3 run wrapped anyverbs run --device ib env PATH=/nowhere ./program
	expect wrapped '^any_ib0 '
}

static_parts_of_two_releases_do_not_link() {
	link_fails 'undefined reference to .anyverbs_[a-z_]*_static_9_9_9_other' \
		"$other/static/librdmacm.a" "$ours"/static/lib{efa,ibverbs}.a
	link_fails '9_9_9_other' "$other/static/libefa.a" "$ours"/static/lib{rdmacm,ibverbs}.a
	link_fails '9_9_9_other' -u umad_init "$other/static/libibumad.a" \
		"$ours"/static/lib{rdmacm,efa,ibverbs}.a
}

static_and_shared_parts_do_not_link() {
	link_fails 'undefined reference to .anyverbs_[a-z_]*_static_' \
		"$ours"/static/lib{rdmacm,efa}.a "$ours/libibverbs.so.1"
	link_fails needs_shared "$ours/librdmacm.so.1" "$ours"/static/lib{efa,ibverbs}.a
	link_fails needs_shared "$ours"/static/lib{efa,ibverbs}.a "$ours/librdmacm.so.1"
	link_fails RDMACM_1.0 -lrdmacm "$ours"/static/lib{efa,ibverbs}.a
	link_fails EFA_1.0 -lefa "$ours"/static/lib{rdmacm,ibverbs}.a
}

shared_parts_of_two_releases_do_not_load() {
	local part
	link -lrdmacm -lefa -libverbs
	for part in librdmacm.so.1 libefa.so.1 libibumad.so.3; do
		refused mixed env LD_LIBRARY_PATH="$ours" \
			LD_PRELOAD="$ours/libibverbs.so.1 $other/$part" ./program
		expect mixed 'version .ANYVERBS_PRIVATE_9_9_9_other. not found'
	done
}

# hold NAME COMMAND...: starts a program that keeps the device open.
hold() {
	start "$@" stdbuf -oL ibv_asyncwatch
	await_output "$1" 'async event FD'
}

status_shows_the_release_of_each_process() {
	hold ours anyverbs run
	hold other env LD_LIBRARY_PATH=$other
	run status anyverbs status
	expect status "^Process ${pids[ours]} .*userspace_version $version,"
	expect status "^Process ${pids[other]} .*userspace_version 9.9.9-other,"
	expect status "^anyverbs $version; the service is process [0-9]+, version $version$"
	stop ours
	stop other
}

a_service_of_another_protocol_is_named() {
	sed -i 's/\(ANYVERBS_PROTOCOL\) .*/\1 9999/' source/src/util/version.h.in
	cmake --build other --target anyverbs-ibverbs >build.txt
	hold ours anyverbs run
	refused other env LD_LIBRARY_PATH=$other ibv_devinfo
	expect other "9.9.9-other \(protocol 9999\), but the running service is from $version "
	stop ours
}

check static_parts_of_one_release_work_together
check static_parts_of_two_releases_do_not_link
check static_and_shared_parts_do_not_link
check shared_parts_of_two_releases_do_not_load
check status_shows_the_release_of_each_process
check a_service_of_another_protocol_is_named
