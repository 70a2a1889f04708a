# shellcheck shell=bash
# DAPL, over each of its three ways to connect.
. "$SOURCE/tests/programs/meter.sh"

export DAT_OVERRIDE=/tmp/dat.conf
cat >$DAT_OVERRIDE <<-END
	cma u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "eth0 0" ""
	scm u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "$device 1" ""
	ucm u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 "$device 1" ""
END

dtest_passes() {
	start server "${metered[@]}" dtest -P "$1" -b 65536 -B 50
	await_port 15828
	run client "${metered[@]}" dtest -P "$1" -b 65536 -B 50 -h host1
	finish server
	expect client PASSED
	expect server PASSED
	crossed $((50 * 65536))
}

dapltest_checks_its_data() {
	start server stdbuf -oL "${metered[@]}" dapltest -T S -D "$1"
	await_output server 'Service Point Ready'
	run client "${metered[@]}" dapltest -T T -D "$1" -s host1 -i 50 -V \
		client SR 4096 2 server RW 65536 server RR 65536 server SR 4096 2
	run quit "${metered[@]}" dapltest -T Q -D "$1" -s host1
	finish server
	expect client 'Total WQE'
	crossed $((50 * 2 * 65536))
}

for provider in cma scm; do
	check dtest_passes $provider
	check dapltest_checks_its_data $provider
done
# A ucm address is a LID and a QP number. RoCE has no LID, and dapltest takes only host names.
[ "$ANYVERBS_DEVICE" != ib ] || check dtest_passes ucm
