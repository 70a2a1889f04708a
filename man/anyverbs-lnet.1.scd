anyverbs-lnet(1)

# NAME

anyverbs-lnet - serve, ping and test Lustre's LNet over RDMA, in user space

# SYNOPSIS

*anyverbs-lnet serve* [*--once*] [_option_...]++
*anyverbs-lnet ping* _host_ [*--count* _n_] [_option_...]++
*anyverbs-lnet selftest* _host_ [_option_...]

# DESCRIPTION

The command speaks the o2iblnd protocol through *anyverbs-lnet*(7), and needs no
root. On one host it finds the anyverbs device by itself. Between hosts, put
*anyverbs run --network* _iface_ in front of it at both ends. A build for stock
rdma-core uses the system's devices instead.

_host_ is a name, an IPv4 address or a NID such as 10.0.0.1@o2ib. Numbers take K
and M, for 1024 and 1048576.

# COMMANDS

*serve*
	Answer pings and selftests from any number of clients. With *--once*, exit
	when the first client has left and no other test is running.

*ping*
	Print the node's NIDs, and how long each of *--count* replies took. The first
	time includes connecting.

*selftest*
	Move data to or from *serve*. Print progress each second, then RPC/s, MiB/s
	and latency percentiles. An RPC is a PUT with its ACK, or a GET with its
	REPLY. This is not the protocol of Lustre's lnet_selftest.

# OPTIONS

*--nid* _nid_
	This end's NID. By default it answers to every address of the host.

*--port* _n_
	The service's port. By default a server takes 987, or 10987 if it may not,
	and a client tries both.

*--depth* _n_
	Messages in flight each way, from 2 to 255. The lower of the two ends' counts.
	It is 8 for a client and 255 for *serve*.

*--timeout* _seconds_
	How long to wait for the peer; 50 by default.

These are for *selftest*:

*--op* put|get
	Write to the server (the default), or read from it.

*--size* _bytes_
	Of each transfer, from 0 to 1M (the default).

*--count* _n_
	Transfers in all; 10000 by default.

*--concurrency* _n_
	Transfers under way at once, up to 4096; 8 by default. Their buffers may take
	1024M in all.

*--check* none|simple|full
	Compare nothing; the first and last word of each 4 KiB (the default); or every
	byte, and the bytes beside each fragment.

*--fragments* _n_
	Scatter each buffer, at both ends, over up to _n_ fragments; at most 257.

*--offset* _bytes_
	Start each buffer this far into a page; at most 4095.

*--corrupt* _byte_
	Spoil this byte in the source of the first buffer, to see the check fail.

# EXIT STATUS

0 on success, 64 for bad usage, and 1 if a transfer failed or data was corrupt.

# SEE ALSO

*anyverbs*(1), *anyverbs-lnet*(7)
