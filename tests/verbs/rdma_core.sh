# shellcheck shell=bash
# rdma-core's own tests, as Debian ships them, less those for NVIDIA's cards and GPUs.
. "$SOURCE/tests/support/script.sh"

unpack() {
	mkdir tests
	cp /usr/share/doc/rdma-core/tests/*.py* tests
	gunzip tests/*.gz
	rm tests/test_mlx5_* tests/test_cuda_*
}

# The manual quotes each reason for a skip.
each_skip_is_explained() {
	local reason
	while read -r reason; do
		grep -qF "\`$reason\`" "$SOURCE/docs/verbs.md" ||
			fail "docs/verbs.md does not explain the skip: $reason"
	done < <(sed -nE "s/.*skipped '(.*)'$/\1/p" suite.log | sort -u)
}

none_fails_and_at_least_this_many_pass() {
	local ran skipped
	unpack
	# Many of its tests make mistakes on purpose.
	run suite anyverbs run --quiet python3 tests/run_tests.py -v
	ran=$(sed -nE 's/^Ran ([0-9]+) tests.*/\1/p' suite.log)
	skipped=$(sed -nE 's/^OK \(skipped=([0-9]+)\)$/\1/p' suite.log)
	echo "$((ran - skipped)) of $ran passed"
	((ran - skipped >= $1)) || fail "fewer than $1 passed"
	each_skip_is_explained
}
# Two of the tests need a RoCE port.
if [ "$ANYVERBS_DEVICE" = roce ]; then
	check none_fails_and_at_least_this_many_pass 140
else
	check none_fails_and_at_least_this_many_pass 138
fi
