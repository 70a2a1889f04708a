# shellcheck shell=bash
# libfabric's verbs provider.
. "$SOURCE/tests/programs/meter.sh"

# pingpong_checks_its_data ENDPOINT BYTES: BYTES is the largest size that it must reach.
pingpong_checks_its_data() {
	local command=("${metered[@]}" fi_pingpong -p verbs -e "$1" -c -I 10)
	start server "${command[@]}"
	await_port 47592
	run client "${command[@]}" 127.0.0.1
	finish server
	crossed $((20 * $2))
}

check pingpong_checks_its_data msg 1048576
check pingpong_checks_its_data rdm 1048576
check pingpong_checks_its_data dgram 1024
