# shellcheck shell=bash
# A QEMU guest as host9, with the kernel's Soft-RoCE device. It follows support/script.sh, and needs
# the files that build-guest makes. All that the guest prints goes to /tmp/guest.log.

boot_guest() {
	local image=$BUILD/guest
	ip -n switch tuntap add port9 mode tap
	ip -n switch link set port9 master switch up
	mkfifo /tmp/guest.in
	: >/tmp/guest.out
	exec {to_guest}<>/tmp/guest.in
	ip netns exec switch qemu-system-x86_64 -accel tcg -cpu max -m 1G \
		-smp "${GUEST_CORES:-1}" \
		-nodefaults -no-reboot -display none -serial file:/tmp/console \
		-kernel "$image/vmlinuz" -initrd "$image/initrd" \
		-append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests' \
		-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
		-netdev tap,id=net,ifname=port9,script=no,downscript=no \
		-device virtio-net-pci,netdev=net,romfile= \
		-chardev stdio,id=shell,signal=off -device virtio-serial-pci \
		-device virtserialport,chardev=shell \
		</tmp/guest.in >>/tmp/guest.out 2>&1 &
	guest_run "PATH=\$PATH:$BUILD/tests/bin"
}

guest_jobs=0

# guest_start COMMAND...: the guest's shell runs COMMAND, once the one before has ended.
guest_start() {
	ln -sf guest.out /tmp/guest.log
	: >/tmp/guest.out
	echo "$*; echo \"job $((++guest_jobs)) ended with \$?\"" >&"$to_guest"
}

# guest_finish: waits for the last command, which must succeed.
guest_finish() {
	await_output guest "^job $guest_jobs ended"
	expect guest "^job $guest_jobs ended with 0"
}

guest_run() {
	guest_start "$@"
	guest_finish
}

# guest_serve PORT COMMAND...: starts COMMAND, and waits until it listens on the TCP port.
guest_serve() {
	local listening
	listening=$(printf ':%04X 0*:0000 0A' "$1")
	guest_start "${*:2} & until grep -qs '$listening' /proc/net/tcp{,6}; do :; done;" \
		'echo listening; wait $!'
	await_output guest '^listening'
}

# guest_listen COMMAND...: the same, for a listener of the connection manager.
guest_listen() {
	guest_start "$* & until rdma resource show cm_id | grep -q LISTEN; do :; done;" \
		'echo listening; wait $!'
	await_output guest '^listening'
}
