# shellcheck shell=bash
# What the tests between hosts share. Every program in them runs with --network eth0.
. "$SOURCE/tests/support/script.sh"

export ANYVERBS_NETWORK=eth0

# across PORT COMMAND...: runs COMMAND as "server" on host2, where it listens on the TCP port, and
# again as "client" on host1 with host2 after it.
across() {
	on 2 start server anyverbs run "${@:2}"
	on 2 await_port "$1"
	run client anyverbs run "${@:2}" host2
	finish server
}

# exercise TYPE COUNT [PREFIX]: runs network_exercise between the addresses PREFIX1 and PREFIX2.
exercise() {
	local prefix=${3:-10.77.0.}
	on 2 start server anyverbs run network_exercise "$1" "$2" "${prefix}2"
	on 2 await_port 18600
	run client anyverbs run network_exercise "$1" "$2" "${prefix}1" host2
	finish server
	expect client "^$2 requests"
}

# How many times the host has sent over UDP and IPv4.
udp_datagrams() {
	privileged nstat -asz UdpOutDatagrams | awk '/Udp/ { print $2 }'
}

# A veth passes a batch of packets on in one piece. This makes it a wire, which carries each alone.
send_packets_singly() {
	privileged ip link set eth0 gso_max_segs 1
}

# disturb PERCENT ACTION [HOST]: the switch does so to that share of the RoCE packets between host1
# and HOST, or host2. In ACTION, OTHER is the port that the packet is bound for.
disturb() {
	local far=${3:-2} port other
	ip netns exec switch nft flush ruleset
	for port in 1 "$far"; do
		other=port$((1 + far - port))
		ip netns exec switch nft -f - <<-END
			table netdev faults {
				chain port$port {
					type filter hook ingress device port$port priority 0
					udp dport 4791 numgen random mod 100 < $1 counter ${2/OTHER/$other}
				}
			}
		END
	done
}

both_directions_were_disturbed() {
	[ "$(ip netns exec switch nft list ruleset | grep -c 'counter packets [1-9]')" = 2 ]
}

has_captured() {
	echo "$1" >/dev/udp/10.77.0.2/9
	grep -aqs "$1" /tmp/wire.pcap
}

# Between these two calls, host1's RoCE packets go to /tmp/wire.pcap.
start_capture() {
	dumpcap -q -P -i eth0 -B 16 -f 'udp dst port 4791 or udp dst port 9' -w - \
		>/tmp/wire.pcap 2>/tmp/dumpcap.log &
	capturing=$!
	await has_captured 'the beginning'
}

stop_capture() {
	await has_captured 'the very end'
	kill "$capturing"
	wait "$capturing"
}
