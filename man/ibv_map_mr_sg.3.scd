ibv_map_mr_sg(3)

# NAME

ibv_map_mr_sg - give a fast-registration region its memory

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

int ibv_map_mr_sg(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg);
```

Link with *-libverbs*.

# DESCRIPTION

Lays the fragments end to end as one range, and sets _mr_->_addr_ to the first
fragment's address and _mr_->_length_ to their total. Fragments may have any
size and alignment. The list is copied.

The region's next *IBV_WR_REG_MR* request puts the range into effect. Until
then a key that is still valid keeps its own memory. The region may be mapped
again once that request, or a later one in its queue, has completed.

Unlike *ibv_reg_mr*(3), this does not check that the memory exists: that check
is most of what a registration costs. As with a pointer given to *memcpy*(3), the
fragments must stay mapped, with the access that the key grants, until the key
is invalidated.

# RETURN VALUE

0, or a positive error that is also stored in _errno_. A failure changes
nothing.

# ERRORS

*EOPNOTSUPP*
	The device is not anyverbs.

*EINVAL*
	_mr_ is not from *ibv_alloc_mr*(3), or was made before *fork*(2); _num_sg_ is
	0 or above the region's _max_num_sg_; or a fragment is empty, is at NULL, or
	passes the end of the address space.

# SEE ALSO

*ibv_alloc_mr*(3), *ibv_post_typed_send*(3)
