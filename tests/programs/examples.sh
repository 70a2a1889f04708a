# shellcheck shell=bash
# The programs in examples/.
. "$SOURCE/tests/support/script.sh"

prints() {
	run example anyverbs run "$BUILD/examples/example_$1"
	expect example "$2"
}

check prints send '^The server received: hello over RDMA$'
check prints write '^The server found in its memory: hello, one-sidedly$'
