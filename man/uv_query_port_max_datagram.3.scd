uv_query_port_max_datagram(3)

# NAME

uv_query_port_max_datagram - the largest datagram that a port accepts

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

int uv_query_port_max_datagram(struct ibv_context *context, uint8_t port,
                               uint32_t *bytes);
```

Link with *-libverbs*.

# DESCRIPTION

Stores in _bytes_ the largest payload of a UD or SRD send on _port_, which need
not be a power of two. A longer send completes with IBV_WC_LOC_LEN_ERR, and a
longer UD datagram that arrives is dropped. A UD receive needs 40 bytes more.

On stock rdma-core, or if the device answers ENOSYS, the size is the port's
_active_mtu_ in bytes.

# RETURN VALUE

0, or a positive error, which is also left in _errno_. On failure _bytes_ is
unchanged.

# ERRORS

*EINVAL*
	The device has no such port.

ENOSYS is never returned. Any other error of the device, or of
*ibv_query_port*(3) in the fallback, is returned as it is.

# SEE ALSO

*ibv_query_port_ex*(3), *--max-datagram* in *anyverbs*(1)
