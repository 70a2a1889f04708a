ibv_query_ah_ex(3)

# NAME

ibv_query_ah_ex - an address handle's attributes and next hop

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

int ibv_query_ah_ex(struct ibv_ah *ah, struct ibv_ah_attr_ex *attr);
```

Link with *-libverbs*.

# DESCRIPTION

Fills the fields that _attr_ shares with _struct ibv_ah_attr_ as they were given
for _ah_, however it was made.

If _attr->comp_mask_ has IBV_AH_ATTR_EX_LL it also fills _ll_address_, and with
IBV_AH_ATTR_EX_VID it fills _vid_, which is 0xffff for untagged. They describe
the next hop as it is now, and finding it may take 3 seconds. For a destination
on this host they are those of the interface that has its address.

# RETURN VALUE

0, or a positive error, which is also left in _errno_.

# ERRORS

*EOPNOTSUPP*
	The device is not one of anyverbs. *ibv_resolve_eth_l2_from_gid*() gives
	the next hop on any RoCE device.

*EINVAL*
	_comp_mask_ has an unknown bit, or is not 0 on EFA, which has no link-layer
	addresses. The handle was made before *fork*(2).

*ENETUNREACH*, *EHOSTUNREACH*, *EACCES*, *EAFNOSUPPORT*, *ENOMEM*, *ETIMEDOUT*, *EIO*, *EMFILE*
	The next hop cannot be found: see *ibv_create_ah_ex*(3).

# SEE ALSO

*ibv_create_ah_ex*(3)
