"""Has scapy recompute the ICRC of each RoCEv2 packet in a capture. It knows only IPv4."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import rdpcap

packets = [packet[IP] for packet in rdpcap(sys.argv[1]) if IP in packet and BTH in packet]
wrong = [packet for packet in packets if packet[BTH].compute_icrc(b"") != packet.original[-4:]]
segments = [packet for packet in packets if packet.id]
print(f"{len(packets)} packets, {len(segments)} with an IP ID, {len(wrong)} with a wrong ICRC")
