# shellcheck shell=bash
# rdma-core's own tools. On the ib device they are given no GID, and so use LIDs alone.
. "$SOURCE/tests/support/script.sh"

device=any_${ANYVERBS_DEVICE}0
addressing=()
[ "$ANYVERBS_DEVICE" = ib ] || addressing=(-g 1)

devinfo_describes_the_one_device() {
	run devices anyverbs run ibv_devices
	expect devices "^\s+$device\s+[0-9a-f]{16}$"
	run devinfo anyverbs run ibv_devinfo -v
	expect devinfo "^hca_id:\s+$device$"
	expect devinfo 'state:\s+PORT_ACTIVE'
	expect devinfo 'board_id:\s+anyverbs'
	if [ "$ANYVERBS_DEVICE" = ib ]; then
		expect devinfo 'port_lid:\s+[1-9]'
	else
		expect devinfo 'GID\[  1\]:\s+::ffff:10.77.0.1, RoCE v2'
	fi
}

pingpong_checks_its_data() {
	pair 18515 "ibv_$1_pingpong" "${addressing[@]}" -c -n 200 "${@:2}"
	expect client '^200 iters in'
	expect_no server 'invalid data'
	[ "$ANYVERBS_DEVICE" != ib ] || expect client 'remote address: LID 0x0*[1-9a-f].*GID:? ::$'
}

check devinfo_describes_the_one_device
for type in rc uc ud srq; do
	check pingpong_checks_its_data $type
	check pingpong_checks_its_data $type -e
done
check pingpong_checks_its_data rc -s 1000000
check pingpong_checks_its_data rc -N
