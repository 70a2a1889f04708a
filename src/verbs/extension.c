/* The table through which the inline calls of <infiniband/verbs_ext.h> reach this device. */
#include "verbs/extension.h"

#include "verbs/verb.h"

static const struct verbs_ext_ops operations = {
	.size = sizeof(operations),
	.post_typed_send = typed_post_send,
	.alloc_mr = typed_alloc_mr,
	.map_mr_sg = typed_map_mr_sg,
	.query_port_max_datagram = port_query_max_datagram,
	.query_port_ex = port_query_ex,
	.create_ah_ex = ah_create_ex,
	.query_ah_ex = ah_query_ex,
};

void extension_set_operations(struct verbs_context *verbs)
{
	verbs->_ABI_placeholder3 = VERBS_EXT_MARK;
	verbs->priv = (struct verbs_ex_private *)&operations;
}
