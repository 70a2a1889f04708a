# shellcheck shell=bash
# fio's rdma engine.
. "$SOURCE/tests/programs/meter.sh"

moves_16_mib() {
	local job=("${metered[@]}" fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=16m)
	# fio allows no RNR retry, so the server posts a receive for every SEND in advance.
	start server stdbuf -oL "${job[@]}" --rw=read --iodepth=256
	await_output server 'waiting for connection'
	run client "${job[@]}" --rw=write --hostname=10.77.0.1 --verb="$1"
	finish server
	expect client 'err= 0'
	expect client 'io=16.0MiB'
	crossed $((16 << 20))
}

for verb in write read send; do
	check moves_16_mib $verb
done
