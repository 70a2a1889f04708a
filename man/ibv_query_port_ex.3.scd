ibv_query_port_ex(3)

# NAME

ibv_query_port_ex - chosen attributes of a port

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

int ibv_query_port_ex(struct ibv_context *context, uint8_t port,
                      struct ibv_port_attr_ex *attr);
```

Link with *-libverbs*.

# DESCRIPTION

_struct ibv_port_attr_ex_ has the fields of _struct ibv_port_attr_ in their
order, then _comp_mask_ and _max_datagram_size_. The call fills the fields that
_comp_mask_ names, and changes nothing else.

A field's bit is IBV_QUERY_PORT_EX\_ followed by its name in capitals, such as
IBV_QUERY_PORT_EX_LINK_LAYER or IBV_QUERY_PORT_EX_MAX_DATAGRAM_SIZE. Those of
_port_cap_flags_ and _port_cap_flags2_ end in CAP_FLAGS and CAP_FLAGS2.
IBV_QUERY_PORT_EX_ALL names every field.

The link layer and the capability flags come from a cache in the context. A call
for those alone takes no lock and makes no system call.

On stock rdma-core every call goes to *ibv_query_port*(3), and
_max_datagram_size_ is _active_mtu_ in bytes. _active_speed_ex_ is 0 where
_active_speed_ is all that is known.

# RETURN VALUE

0, or a positive error, which is also left in _errno_.

# ERRORS

*EINVAL*
	_comp_mask_ has an unknown bit, or the device has no such port.

The fallback returns any error of *ibv_query_port*(3).

# SEE ALSO

*ibv_query_port*(3), *uv_query_port_max_datagram*(3)
