ibv_create_ah_ex(3)

# NAME

ibv_create_ah_ex - make an address handle that names its next hop

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

struct ibv_ah *ibv_create_ah_ex(struct ibv_pd *pd,
                                const struct ibv_ah_attr_ex *attr);
```

Link with *-libverbs*.

# DESCRIPTION

_struct ibv_ah_attr_ex_ has the fields of _struct ibv_ah_attr_ in their order,
then _comp_mask_, which says which of these are given:

*IBV_AH_ATTR_EX_LL*
	_ll_address_, of a _type_, a length _len_ and the bytes _address_.
	IBV_LL_ADDRESS_ETH is the next hop's 6-byte MAC address. IBV_LL_ADDRESS_IB
	is the 2 bytes of _dlid_, the high one first.

*IBV_AH_ATTR_EX_VID*
	_vid_, the VLAN. Any value above IBV_VID_MAX (0xfff) means untagged. The
	tag's priority is the low three bits of _sl_.

With neither, the call is *ibv_create_ah*(3). On RoCE, the address of another
host is resolved through the kernel's route and neighbour tables, which may take
3 seconds. The result is cached until those tables change.

The kernel chooses each frame's header, so the call succeeds only if it would
use the address, VLAN and priority that are given. They are checked once: if the
tables change later, the handle follows them.

On stock rdma-core the address and the VLAN, but not the priority, are checked
against *ibv_resolve_eth_l2_from_gid*(), and *ibv_create_ah*(3) makes the handle.

*ibv_destroy_ah*(3) ends the handle.

# RETURN VALUE

The handle, or NULL with _errno_ set.

# ERRORS

*EINVAL*
	_comp_mask_ has an unknown bit, or a VLAN without a link-layer address.
	The address has an unknown type or the wrong length, is not of the port's
	link layer, or differs from _dlid_. A VLAN is given on InfiniBand. The port
	or _sgid_index_ does not exist. On RoCE or EFA, _is_global_ is 0, or
	_grh.dgid_ is zero or of another IP version than the source GID, or the
	kernel refuses that source.

*ENODATA*
	_sgid_index_ names an empty slot.

*EADDRNOTAVAIL*
	The kernel would use another link-layer address, VLAN or priority.

*ENETUNREACH*
	There is no route to the destination. A route that forbids it may give
	*EACCES*, *EINVAL* or *EHOSTUNREACH* instead.

*EHOSTUNREACH*
	The next hop does not answer; or it is unknown to the kernel, and the
	program runs without *--network*. On stock rdma-core, resolving failed.

*EAFNOSUPPORT*
	The route leaves by an interface that has no Ethernet address.

*ENOMEM*
	Memory, or the device's _max_ah_, is used up.

*ETIMEDOUT*, *EIO*, *EMFILE*
	anyverbs-service does not answer, cannot start, or has no descriptor left.

The fallback gives any error of *ibv_query_port*(3) and *ibv_create_ah*(3).

# SEE ALSO

*ibv_create_ah*(3), *ibv_query_ah_ex*(3), *ip-neighbour*(8)
