/*
 * A descriptor on the wire has one key, so a transfer's fragments must become one region.
 *
 *	fast registration  maps them in place, from the send queue; needs HAVE_FAST_REGISTRATION
 *	memory windows     copies through an area that stays registered; needs HAVE_MEMORY_WINDOWS
 *	plain MRs          registers each transfer: in place, or a copy if it is scattered
 */
#include "lnet/verbs/compat.h"

#include <stdlib.h>

#include "lnet/core/scatter.h"
#include "util/explain.h"

#ifdef HAVE_FAST_REGISTRATION
#include <infiniband/verbs_ext.h>
#endif

#define SINK_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

struct mapping {
	struct list in_pool;
	struct fabric *fabric;
	bool is_sink;
	struct fragment range;
	uint32_t key; /* a sink's remote key, or a source's local one */

	struct ibv_mr *mr;
	struct ibv_mw *window;
	bool is_registered; /* the region is still valid under `old_key`, from its last use */
	uint32_t old_key;

	uint8_t *copy;
	uint32_t copy_size;
	uint32_t copy_count; /* of the fragments that `copy` stands in for; 0 if it is unused */
	struct iovec fragments[LNET_MAX_FRAGMENTS];
};

struct technique {
	const char *name;
	bool (*is_available)(struct ibv_pd *pd);
	/* Sets `key` and `range.address`. */
	int (*map)(struct mapping *mapping, const struct iovec *fragments, uint32_t count);
	int (*post)(struct ibv_qp *qp, const struct chain *chain, struct ibv_sge *message,
		    uint64_t wr_id);
	bool keeps_region; /* between transfers; a sink is then revoked from the send queue */
};

/* The pieces of a chain's source that go to each remote fragment. Returns how many. */
static uint32_t split_source(const struct chain *chain, struct ibv_sge pieces[LNET_MAX_FRAGMENTS],
			     uint64_t targets[LNET_MAX_FRAGMENTS])
{
	uint32_t count = 0;

	for (uint32_t i = 0, done = 0; done < chain->length; i++) {
		const struct fragment *fragment = &chain->write->fragments[i];
		uint32_t length = min_u64(fragment->length, chain->length - done);

		if (!length)
			continue;
		targets[count] = fragment->address;
		pieces[count++] = (struct ibv_sge){ chain->enable->range.address + done, length,
						    chain->enable->key };
		done += length;
	}
	return count;
}

#ifdef HAVE_FAST_REGISTRATION
static bool fast_is_available(struct ibv_pd *pd)
{
	struct ibv_mr *mr = ibv_alloc_mr(pd, LNET_MAX_FRAGMENTS);

	return mr && ibv_dereg_mr(mr) == 0;
}

static int fast_map(struct mapping *mapping, const struct iovec *fragments, uint32_t count)
{
	int error;

	if (!mapping->mr)
		mapping->mr = ibv_alloc_mr(mapping->fabric->pd, LNET_MAX_FRAGMENTS);
	if (!mapping->mr)
		return errno;
	error = ibv_map_mr_sg(mapping->mr, fragments, count);
	if (error)
		return error;
	ibv_update_fast_reg_key(mapping->mr, ibv_inc_rkey(mapping->mr->rkey));
	mapping->key = mapping->mr->rkey;
	mapping->range.address = (uintptr_t)mapping->mr->addr;
	return 0;
}

/* A source's key gives the peer nothing, so it is left valid until the mapping's next use. */
static int fast_post(struct ibv_qp *qp, const struct chain *chain, struct ibv_sge *message,
		     uint64_t wr_id)
{
	struct mapping *mapping = chain->enable ? chain->enable : chain->revoke;
	struct ibv_sge pieces[LNET_MAX_FRAGMENTS];
	uint64_t targets[LNET_MAX_FRAGMENTS];
	struct ibv_rdma_wr writes[LNET_MAX_FRAGMENTS];
	struct ibv_typed_wr invalidate, send = {
		.wr_id = wr_id,
		.sg_list = message,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};
	struct ibv_typed_wr *first = chain->revoke ? NULL : &send;
	const struct ibv_typed_wr *bad;
	struct ibv_reg_wr enable;

	for (uint32_t i = split_source(chain, pieces, targets); i--; first = &writes[i].wr)
		writes[i] = (struct ibv_rdma_wr){
			.wr = { .wr_id = wr_id,
				.next = first,
				.sg_list = &pieces[i],
				.num_sge = 1,
				.kind = IBV_WR_KIND_RDMA,
				.opcode = IBV_WR_RDMA_WRITE },
			.remote_addr = targets[i],
			.rkey = chain->write->key,
		};
	if (!mapping)
		return ibv_post_typed_send(qp, first, &bad);
	if (chain->enable) {
		enable = (struct ibv_reg_wr){
			.wr = { .wr_id = wr_id,
				.next = first,
				.kind = IBV_WR_KIND_REG,
				.opcode = IBV_WR_REG_MR },
			.mr = mapping->mr,
			.key = mapping->key,
			.access = mapping->is_sink ? SINK_ACCESS : 0,
		};
		first = &enable.wr;
	}
	if (mapping->is_registered) {
		invalidate = (struct ibv_typed_wr){ .wr_id = wr_id,
						    .next = first,
						    .opcode = IBV_WR_LOCAL_INV,
						    .send_flags = first ? 0 : IBV_SEND_SIGNALED,
						    .invalidate_rkey = mapping->old_key };
		first = &invalidate;
	}
	mapping->is_registered = chain->enable;
	mapping->old_key = mapping->key;
	return ibv_post_typed_send(qp, first, &bad);
}
#endif

static void deregister(struct mapping *mapping)
{
	if (mapping->mr)
		ibv_dereg_mr(mapping->mr);
	mapping->mr = NULL;
}

/* Lets `copy` stand in for the fragments. If it has to grow, it loses its region. */
static int use_copy(struct mapping *mapping, const struct iovec *fragments, uint32_t count)
{
	uint32_t length = mapping->range.length;

	if (mapping->copy_size < length) {
		deregister(mapping);
		free(mapping->copy);
		mapping->copy_size = next_power_of_two(length);
		mapping->copy = calloc(1, mapping->copy_size);
		if (!mapping->copy)
			return refuse(ENOMEM, "no memory for a copy of %u bytes", length);
	}
	/* A peer that claims bytes which it never wrote must not be given another transfer's. */
	if (mapping->is_sink)
		memset(mapping->copy, 0, length);
	else
		gather(mapping->copy, fragments, length);
	memcpy(mapping->fragments, fragments, count * sizeof(*fragments));
	mapping->copy_count = count;
	mapping->range.address = (uintptr_t)mapping->copy;
	return 0;
}

/* Posts the writes and the send, after `prelude` if there is one. */
static int post_untyped(struct ibv_qp *qp, const struct chain *chain, struct ibv_sge *message,
			uint64_t wr_id, struct ibv_send_wr *prelude)
{
	struct ibv_sge pieces[LNET_MAX_FRAGMENTS];
	uint64_t targets[LNET_MAX_FRAGMENTS];
	struct ibv_send_wr requests[LNET_MAX_FRAGMENTS + 1], *bad;
	uint32_t count = split_source(chain, pieces, targets);

	for (uint32_t i = 0; i < count; i++)
		requests[i] = (struct ibv_send_wr){ .wr_id = wr_id,
						    .next = &requests[i + 1],
						    .sg_list = &pieces[i],
						    .num_sge = 1,
						    .opcode = IBV_WR_RDMA_WRITE,
						    .wr.rdma = { targets[i], chain->write->key } };
	requests[count] = (struct ibv_send_wr){ .wr_id = wr_id,
						.sg_list = message,
						.num_sge = 1,
						.opcode = IBV_WR_SEND,
						.send_flags = IBV_SEND_SIGNALED };
	if (prelude)
		prelude->next = requests;
	return ibv_post_send(qp, prelude ? prelude : requests, &bad);
}

#ifdef HAVE_MEMORY_WINDOWS
static bool window_is_available(struct ibv_pd *pd)
{
	struct ibv_device_attr device;

	return ibv_query_device(pd->context, &device) == 0 &&
	       device.device_cap_flags &
		       (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
}

static int window_map(struct mapping *mapping, const struct iovec *fragments, uint32_t count)
{
	struct ibv_pd *pd = mapping->fabric->pd;
	int error = use_copy(mapping, fragments, count);

	if (error)
		return error;
	if (!mapping->mr)
		mapping->mr = ibv_reg_mr(pd, mapping->copy, mapping->copy_size,
					 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	if (mapping->mr && !mapping->window)
		mapping->window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	if (!mapping->mr || !mapping->window)
		return errno;
	mapping->key = mapping->is_sink ? ibv_inc_rkey(mapping->window->rkey) : mapping->mr->lkey;
	return 0;
}

static int window_post(struct ibv_qp *qp, const struct chain *chain, struct ibv_sge *message,
		       uint64_t wr_id)
{
	const struct mapping *sink = chain->enable;
	struct ibv_send_wr request = { .wr_id = wr_id }, *bad;
	int error;

	if (chain->revoke) {
		request.opcode = IBV_WR_LOCAL_INV;
		request.send_flags = IBV_SEND_SIGNALED;
		request.invalidate_rkey = chain->revoke->key;
		return ibv_post_send(qp, &request, &bad);
	}
	if (!sink || !sink->is_sink)
		return post_untyped(qp, chain, message, wr_id, NULL);
	request.opcode = IBV_WR_BIND_MW;
	request.bind_mw.mw = sink->window;
	request.bind_mw.rkey = sink->key;
	request.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ sink->mr, sink->range.address, sink->range.length,
					   IBV_ACCESS_REMOTE_WRITE };
	error = post_untyped(qp, chain, message, wr_id, &request);
	/* Not before: Soft-RoCE finds the window by the key that it has when the bind is posted. */
	sink->window->rkey = sink->key;
	return error;
}
#endif

static bool is_contiguous(const struct iovec *fragments, uint32_t count)
{
	for (uint32_t i = 1; i < count; i++)
		if (fragments[i].iov_base !=
		    (char *)fragments[i - 1].iov_base + fragments[i - 1].iov_len)
			return false;
	return true;
}

/* One region around scattered fragments would let the peer write between them. */
static int plain_map(struct mapping *mapping, const struct iovec *fragments, uint32_t count)
{
	int error;

	mapping->range.address = (uintptr_t)fragments[0].iov_base;
	error = is_contiguous(fragments, count) ? 0 : use_copy(mapping, fragments, count);
	if (error)
		return error;
	mapping->mr = ibv_reg_mr(mapping->fabric->pd, to_pointer(mapping->range.address),
				 mapping->range.length, mapping->is_sink ? SINK_ACCESS : 0);
	if (!mapping->mr)
		return errno;
	mapping->key = mapping->is_sink ? mapping->mr->rkey : mapping->mr->lkey;
	return 0;
}

static int plain_post(struct ibv_qp *qp, const struct chain *chain, struct ibv_sge *message,
		      uint64_t wr_id)
{
	return post_untyped(qp, chain, message, wr_id, NULL);
}

/* Best first. The last works everywhere. */
static const struct technique techniques[] = {
#ifdef HAVE_FAST_REGISTRATION
	{ "fast registration", fast_is_available, fast_map, fast_post, .keeps_region = true },
#endif
#ifdef HAVE_MEMORY_WINDOWS
	{ "memory windows", window_is_available, window_map, window_post, .keeps_region = true },
#endif
	{ "plain MRs", NULL, plain_map, plain_post, .keeps_region = false },
};

void compat_choose_technique(struct fabric *fabric)
{
	fabric->technique = techniques;
	while (fabric->technique->is_available && !fabric->technique->is_available(fabric->pd))
		fabric->technique++;
}

const char *fabric_registration(const struct fabric *fabric)
{
	return fabric->technique ? fabric->technique->name : NULL;
}

int compat_post(const struct fabric *fabric, struct ibv_qp *qp, const struct chain *chain,
		struct ibv_sge *message, uint64_t wr_id)
{
	if (chain->is_probe) {
		struct ibv_send_wr *bad, probe = { .wr_id = wr_id,
						   .opcode = IBV_WR_RDMA_WRITE,
						   .send_flags = IBV_SEND_SIGNALED };

		return ibv_post_send(qp, &probe, &bad);
	}
	return fabric->technique->post(qp, chain, message, wr_id);
}

/* The pool. It grows on demand, and credits bound it. */

static void discard(struct mapping *mapping)
{
	if (mapping->window)
		ibv_dealloc_mw(mapping->window);
	deregister(mapping);
	free(mapping->copy);
	free(mapping);
}

void compat_empty_pool(struct fabric *fabric)
{
	list_for_each_safe(struct mapping, mapping, &fabric->pool, in_pool)
		discard(mapping);
	list_init(&fabric->pool);
}

struct mapping *mapping_open(struct fabric *fabric, const struct iovec *fragments, uint32_t count,
			     uint32_t length, bool is_sink)
{
	struct mapping *mapping =
		list_is_empty(&fabric->pool)
			? calloc(1, sizeof(*mapping))
			: container_of(list_pop(&fabric->pool), struct mapping, in_pool);
	int error;

	if (!mapping)
		return refuse_null(ENOMEM, "no memory to map a transfer");
	mapping->fabric = fabric;
	mapping->is_sink = is_sink;
	mapping->range.length = length;
	mapping->copy_count = 0;
	error = fabric->technique->map(mapping, fragments, count);
	if (!error)
		return mapping;
	discard(mapping);
	return refuse_null(error, "cannot map %u bytes with %s: %s", length,
			   fabric->technique->name, strerror(error));
}

struct descriptor mapping_describe(struct mapping *mapping)
{
	return (struct descriptor){ mapping->key, 1, &mapping->range };
}

bool mapping_needs_revoking(const struct mapping *mapping)
{
	return mapping->is_sink && mapping->fabric->technique->keeps_region;
}

void mapping_close(struct mapping *mapping, uint32_t received, bool channel_failed)
{
	if (!mapping->fabric->technique->keeps_region)
		deregister(mapping);
	if (mapping->is_sink && mapping->copy_count)
		scatter(mapping->fragments, mapping->copy, received);
	/* There is no telling which of a failed channel's requests took effect. */
	if (channel_failed)
		discard(mapping);
	else
		list_append(&mapping->fabric->pool, &mapping->in_pool);
}
