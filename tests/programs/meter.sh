# shellcheck shell=bash
# For tests of middleware: `metered` stands for `anyverbs run`, and counts what crosses the device.
. "$SOURCE/tests/support/script.sh"

# shellcheck disable=SC2034
metered=(env METER=/tmp/meter "LD_PRELOAD=$BUILD/tests/programs/libmeter.so" anyverbs run)
device=any_${ANYVERBS_DEVICE:-roce}0

reset_meter() {
	head -c 8 /dev/zero >/tmp/meter
	chmod a+w /tmp/meter
}

# crossed BYTES: at least so many were posted to the device since the last call.
crossed() {
	local bytes
	bytes=$(od -An -tu8 /tmp/meter)
	((bytes >= $1)) || fail "only $((bytes)) bytes crossed $device, not $(($1))"
	reset_meter
}

reset_meter
