# shellcheck shell=bash
# Whatever links with the system's libibverbs loads with ours.
. "$SOURCE/tests/support/script.sh"

system() {
	ldconfig -p | awk -v name="$1" '$1 == name && !seen++ { print $NF }'
}

public_symbols() {
	nm -D --defined-only "$1" | awk '$3 ~ /@@IBVERBS_1/ { print $3 }' | sort
}

every_public_symbol_is_there_at_its_version() {
	public_symbols "$(system libibverbs.so.1)" >theirs.log
	public_symbols "$BUILD/lib/anyverbs/libibverbs.so.1" >ours.log
	expect theirs '^ibv_open_device@'
	comm -23 theirs.log ours.log >missing.log
	expect_no missing .
}
check every_public_symbol_is_there_at_its_version

the_librdmacm_of_rdma_core_finds_what_it_needs() {
	run loader env LD_PRELOAD="$BUILD/lib/anyverbs/libibverbs.so.1" ldd -r "$(system librdmacm.so.1)"
	expect loader anyverbs/libibverbs
	expect_no loader 'undefined symbol|not found'
}
check the_librdmacm_of_rdma_core_finds_what_it_needs
