ibv_alloc_mr(3)

# NAME

ibv_alloc_mr - make a region that is registered from the send queue

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

struct ibv_mr *ibv_alloc_mr(struct ibv_pd *pd, uint32_t max_num_sg);
void ibv_update_fast_reg_key(struct ibv_mr *mr, uint32_t key);
```

Link with *-libverbs*.

# DESCRIPTION

*ibv_alloc_mr*() makes a region with no memory and no valid key, and with room
for _max_num_sg_ fragments. *ibv_dereg_mr*(3) frees it in any state. Each use
goes like this, with no system call:

. *ibv_map_mr_sg*(3) gives it its memory.
. *ibv_update_fast_reg_key*(_mr_, *ibv_inc_rkey*(_mr_->_rkey_)) changes the low
  8 bits of _mr_->_lkey_ and _mr_->_rkey_. It changes nothing in the device.
. An *IBV_WR_REG_MR* request, posted with *ibv_post_typed_send*(3) to an RC, UC
  or XRC QP, makes its _key_ valid for that memory with its _access_. Later
  requests in the same queue can use the key at once. The completion's opcode
  is *IBV_WC_REG_MR*.
. An *IBV_WR_LOCAL_INV* request on any QP of the protection domain ends the
  key. So does a peer's *IBV_WR_SEND_WITH_INV*, if the key allows remote access.
  From then on any use of it fails.

_access_ may have *IBV_ACCESS_LOCAL_WRITE*, the three *IBV_ACCESS_REMOTE_\** flags,
*IBV_ACCESS_ZERO_BASED* and the optional flags. An invalidation waits for the
earlier requests of its own queue that use the key. With *IBV_SEND_FENCE*, both
requests wait for all earlier ones.

# RETURN VALUE

*ibv_alloc_mr*() returns the region, or NULL with _errno_ set.

# ERRORS

*ibv_alloc_mr*() fails with:

*EOPNOTSUPP*
	The device is not anyverbs, or lacks *IBV_DEVICE_MEM_MGT_EXTENSIONS*.

*EINVAL*
	_max_num_sg_ is not from 1 to 65536.

*ENOMEM*
	There is no memory, or the device has _max_mr_ regions.

Posting a register request fails with *EINVAL* if _mr_ is not from
*ibv_alloc_mr*() or has never been mapped, if _key_ differs from the region's in
more than its low 8 bits, or if _access_ has other flags, or remote write or
atomic access without local write.

The request completes with *IBV_WC_MW_BIND_ERR* if, when its turn comes, the
region still has a valid key, has been mapped again or freed, or is in another
protection domain than the QP.

# SEE ALSO

*ibv_map_mr_sg*(3), *ibv_post_typed_send*(3), *ibv_reg_mr*(3)
