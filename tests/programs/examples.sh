# shellcheck shell=bash
# The programs in examples/.
. "$SOURCE/tests/support/script.sh"

prints() {
	run example anyverbs run "$BUILD/examples/example_$1"
	expect example "$2"
}

the_fault_example_passes_only_with_its_fault() {
	run example anyverbs run --fault status=RETRY_EXC_ERR,nth=2 "$BUILD/examples/example_fault"
	tolerate example 'fault'
	expect example '^Message 2: transport retry counter exceeded$'
	expect example '^Message 3: Work Request Flushed Error$'
	refused spared anyverbs run "$BUILD/examples/example_fault"
	expect spared '^Message 3: success$'
}

check the_fault_example_passes_only_with_its_fault
check prints send '^The server received: hello over RDMA$'
check prints write '^The server found in its memory: hello, one-sidedly$'
