# shellcheck shell=bash
# perftest, with each option that it allows for each of its programs.
. "$SOURCE/tests/support/script.sh"

completes() {
	local program=ib_$1 iterations=200
	shift
	[[ " $* " != *" -a "* ]] || iterations=5
	pair 18515 "$program" -F -n $iterations "$@"
	expect client "Device +: any_${ANYVERBS_DEVICE}0"
	expect client '^ [0-9]+(\s+[0-9.]+){4}'
	[[ " $* " != *" -a "* ]] || expect client '^ 8388608 '
	[ "$ANYVERBS_DEVICE" != ib ] || expect_no client 'GID'
}

for program in {send,write,read,atomic}_{lat,bw}; do
	check completes "$program"
done
# perftest spins for each size to time the processor's clock: 5 s in all, and 10 s for latency. Sizes
# have nothing to do with addressing, so one device is spared the longer runs.
for program in {send,write,read}_bw; do
	check completes "$program" -a
	[ "$ANYVERBS_DEVICE" = ib ] || check completes "${program%bw}lat" -a
done
for program in {send,write,read,atomic}_bw; do
	check completes "$program" -b
	check completes "$program" -q 4
done
for program in {send,read,atomic}_{lat,bw}; do
	check completes "$program" -e
done
for program in {send,write}_{lat,bw}; do
	check completes "$program" -c UC
done
for program in send_{lat,bw}; do
	check completes "$program" -c UD
done
check completes atomic_bw -A CMP_AND_SWAP
