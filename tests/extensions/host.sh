# shellcheck shell=bash
# Host information, in status and under /sys.
. "$SOURCE/tests/support/script.sh"

version=$(anyverbs --version | awk '{print $2}')
# shellcheck disable=SC1091
os=$(. /etc/os-release && echo "$PRETTY_NAME")

# says FILE TEXT
says() {
	run file anyverbs run cat "/sys/class/infiniband/any_${ANYVERBS_DEVICE}0/host_info/$1"
	[ "$(cat /tmp/file.log)" = "$2" ] || fail "$1 does not say: $2"
}

field() {
	jq -r "$1" /tmp/status.log
}

sys_needs_no_service() {
	says userspace_version "$version"
	says os "$os"
	says kernel "$(uname -srm)"
	says service_pid none
}

status_and_sys_agree_on_every_process() {
	local features
	start holder anyverbs run stdbuf -oL ibv_asyncwatch
	await_output holder 'async event FD'
	run status anyverbs status --json
	features=$(printf %#x "$(field '.processes[0].features')")
	[ "$(field '.processes[0].userspace_version')" = "$version" ]
	[ "$(field .host.os) $(field .host.kernel)" = "$os $(uname -srm)" ]
	grep -q anyverbs-service "/proc/$(field .service.pid)/cmdline"
	says service_pid "$(field .service.pid)"
	says service_version "$version"
	says features "$features"
	says processes "${pids[holder]} $version $features"
	stop holder
}

check sys_needs_no_service
check status_and_sys_agree_on_every_process
