anyverbs(1)

# NAME

anyverbs - RDMA for unmodified programs, with no card, kernel module or root

# SYNOPSIS

*anyverbs run* [_option_...] [--] _command_ [_argument_...]++
*anyverbs env* [_option_...]++
*anyverbs path* [*--subnet* _subnet_] _source_ _destination_++
*anyverbs subnet* [*show* | *set* _subnet_ | *check*]++
*anyverbs devices* [_option_...]++
*anyverbs status* [--json] [--all]++
*anyverbs top* [--interval _seconds_] [--count _n_]++
*anyverbs fault* [--clear] _pid_ [_rule_...]++
*anyverbs doctor* [_option_...]++
*anyverbs listeners* [_port_]

# DESCRIPTION

anyverbs is the Linux RDMA stack as an ordinary program. A program started
through it finds one RDMA device, and reaches the same user's other programs in
the same network namespace through shared memory. Other programs, and the
system's rdma-core, are not affected.

# COMMANDS

*run*
	Set up the environment and become _command_, which keeps the process ID,
	the signals and the exit status. Whatever _command_ starts has the device
	too.

*env*
	Print the same settings as commands for a POSIX shell.

*listeners*
	List the programs that listen through librdmacm on this host. With _port_,
	list only those on it, and exit with status 1 if there are none.

*devices*
	Describe each kind of device, or the one that *--device* names: its port,
	its addresses and its main limits.

*path*
	Print the path record between two InfiniBand nodes, each given by LID or
	GID, from the running programs' subnet or the one that *--subnet* names.

*subnet*
	*show* the running programs' subnet, with its cache hits and SA queries;
	*set* another; or *check* for QPs whose SL is not their path's and for
	credit loops, and exit with 2 if there is any.

*status*
	Show this user's programs that have the device open, with their QPs, CQs,
	memory and connections. A program may be hung or stopped. *--json* prints
	everything, and *--all* does not shorten long tables.

*top*
	Show the live rates of each program and QP, busiest first, until *q* is
	pressed. Outside a terminal, print one report for each interval.

*fault*
	Add fault rules to a running program. *--clear* first removes its rules and
	brings its port up. *anyverbs fault --help* lists the forms of a rule.

*doctor*
	Say what works on this machine with these options, and what would make it
	faster.

Every command takes *--help*.

# OPTIONS

Each option sets the variable named after it, which may be set directly instead.
A flag's variable is 1 or 0.

*--device* _kind_, ANYVERBS_DEVICE
	*roce* (the default) gives any_roce0, which is addressed by GID like a
	RoCEv2 card. *ib* gives any_ib0, which has LIDs, SLs and partitions.
	*efa* gives any_efa0, which has the UD and SRD QPs of Amazon's EFA.

*--network* _IFACE_, ANYVERBS_NETWORK
	Speak RoCEv2 with other hosts on this interface, through UDP port 4791.
	RoCE has neither authentication nor encryption: use it only on a network
	whose every host you trust. Without this option no port is open.

*--socket-buffer* _BYTES_, ANYVERBS_SOCKET_BUFFER
	The size to ask for each UDP socket's buffer; 4194304 by default. The
	kernel gives no more than net.core.rmem_max and net.core.wmem_max.

*--cm-timeout* _MS_, ANYVERBS_CM_TIMEOUT
	How long the connection manager waits for an answer before it asks again,
	rounded up to 4.096 microseconds times a power of two. It asks 16 times.
	The default, 4294, is the kernel's.

*--max-datagram* _BYTES_, ANYVERBS_MAX_DATAGRAM
	The largest datagram that the port sends and takes, from 1 to 32768. By
	default it is the port's active MTU, or 8928 on *efa*. With *--network* it
	must leave 76 bytes of the interface's MTU for headers.

*--srd-reorder* _PERCENT_, ANYVERBS_SRD_REORDER
	On *efa*, how many SRD messages let the next one overtake them; 5 by
	default, and 0 for none.

*--seed* _NUMBER_, ANYVERBS_SEED
	Decides every random choice, so that a run can be repeated; 1 by default.

*--subnet* _SUBNET_, ANYVERBS_SUBNET
	The ib device's subnet: *switch*, a torus such as *torus:4x4x4*, or a file
	of *saquery -p* output. Without it a program joins the subnet that is
	there. This option and the next two imply *--device ib*.

*--node* _LID_, ANYVERBS_NODE
	The node to run at; the subnet's lowest LID by default.

*--path-sl*, ANYVERBS_PATH_SL
	Give each QP and address handle the SL of its path, in place of the
	program's own.

*--path-cache* _SECONDS_, ANYVERBS_PATH_CACHE
	How long a cached path record serves; 300 by default. With 0, every
	look-up asks the subnet administrator.

*--capture* _FILE_, ANYVERBS_CAPTURE
	Append the program's packets, and the connection manager's, to a pcap file.
	Any number of programs on one host may name the same file.

*--fault* _RULE_, ANYVERBS_FAULT
	Inject a fault, such as *drop=0.05* or *fail=ibv_reg_mr,nth=1*. It may be
	repeated; the variable has semicolons between its rules.

*--profile* _CARD_, ANYVERBS_PROFILE
	Enforce the limits of *connectx-3*, *connectx-6*, *fastlinq* or *rxe*, or
	those in a file of *ibv_devinfo -v* output.

*--strict*, ANYVERBS_STRICT
	Report what works on a card only by luck, and scramble the fields of a
	completion that are not defined.

*--quiet*, ANYVERBS_QUIET
	Explain no failure. By default, each one that the program does not recover
	from is explained on standard error.

*--verbose*, ANYVERBS_VERBOSE
	Print every control call and every refusal, with no limit.

# ENVIRONMENT

*run* adds its libraries to LD_PRELOAD, a folder of links to LD_LIBRARY_PATH, and
verify_asan_link_order=0 to ASAN_OPTIONS. A program that is linked with
rdma-core's static libraries, is set-user-ID or is started with an emptied
environment does not get the device.

# FILES

_/sys/class/infiniband_, _/dev/infiniband_
	Programs under *run* see the device here. Nothing is mounted or written.

# EXIT STATUS

*run* exits as _command_ does, with 127 if there is no such command and 126 if it
cannot be run. A wrong option gives 64, and any other failure 1.

# EXAMPLES

Measure bandwidth between two processes:

```
anyverbs run ib_write_bw &
anyverbs run ib_write_bw localhost
```

Give the device to every later command of this shell:

```
eval "$(anyverbs env)"
```

# SEE ALSO

*ibv_devinfo*(1), *rdma_cm*(7), and the manual in _share/doc/anyverbs_.
