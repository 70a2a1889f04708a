/*
 * bench_control OPERATION [IPV4]: microseconds for one control operation, with the call that undoes
 * it. An address handle leads to the address, or else to this port.
 */
#include <arpa/inet.h>
#include <infiniband/verbs_ext.h>
#include <string.h>

#include "support.h"

enum {
	LARGE = 1 << 20
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_ah_attr address;
static char *memory;

static struct ibv_context *open_first(void)
{
	struct ibv_device **devices = must(ibv_get_device_list(NULL));
	struct ibv_context *opened = must(ibv_open_device(must(*devices)));

	ibv_free_device_list(devices);
	return opened;
}

static void open_device(void)
{
	must_succeed(ibv_close_device(open_first()));
}

static void query_port(void)
{
	must_succeed(ibv_query_port(context, 1, &(struct ibv_port_attr){ 0 }));
}

static void query_cached_port(void)
{
	struct ibv_port_attr_ex attr = { .comp_mask = IBV_QUERY_PORT_EX_LINK_LAYER |
						      IBV_QUERY_PORT_EX_CAP_FLAGS };

	must_succeed(ibv_query_port_ex(context, 1, &attr));
}

static void address_host(const char *ipv4)
{
	address.grh.sgid_index = 1;
	must_succeed(ibv_query_gid(context, 1, 1, &address.grh.dgid));
	must_succeed(!inet_pton(AF_INET, ipv4, &address.grh.dgid.raw[12]));
}

static void create_ah(void)
{
	must_succeed(ibv_destroy_ah(must(ibv_create_ah(pd, &address))));
}

static void register_page(void)
{
	must_succeed(ibv_dereg_mr(must(ibv_reg_mr(pd, memory, 4096, IBV_ACCESS_LOCAL_WRITE))));
}

static void register_mebibyte(void)
{
	must_succeed(ibv_dereg_mr(must(ibv_reg_mr(pd, memory, LARGE, IBV_ACCESS_LOCAL_WRITE))));
}

static struct ibv_qp *connected_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 128, 128, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = must(ibv_create_qp(pd, &attr));

	connect_qp(qp, qp->qp_num);
	return qp;
}

static void create_qp(void)
{
	must_succeed(ibv_destroy_qp(connected_qp()));
}

/* The same MiB as separate pages, in reverse order so that none can be merged. */
static void register_mebibyte_fast(void)
{
	static struct iovec pages[LARGE / 4096];
	static struct ibv_qp *qp;
	static struct ibv_mr *mr;
	const struct ibv_typed_wr *bad;
	struct ibv_wc wc;

	if (!qp) {
		qp = connected_qp();
		mr = must(ibv_alloc_mr(pd, ARRAY_SIZE(pages)));
		for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
			pages[i] = (struct iovec){ memory + LARGE - (i + 1) * 4096, 4096 };
	}
	must_succeed(ibv_map_mr_sg(mr, pages, ARRAY_SIZE(pages)));
	ibv_update_fast_reg_key(mr, ibv_inc_rkey(mr->rkey));

	struct ibv_typed_wr invalidate = { .opcode = IBV_WR_LOCAL_INV,
					   .send_flags = IBV_SEND_SIGNALED,
					   .invalidate_rkey = mr->rkey };
	struct ibv_reg_wr enable = {
		{ .next = &invalidate, .kind = IBV_WR_KIND_REG, .opcode = IBV_WR_REG_MR },
		mr,
		mr->rkey,
		IBV_ACCESS_LOCAL_WRITE,
	};

	must_succeed(ibv_post_typed_send(qp, &enable.wr, &bad));
	while (!ibv_poll_cq(cq, 1, &wc))
		continue;
	must_succeed(wc.status);
}

static double time_of(void (*operation)(void))
{
	uint64_t count = 0, start;

	operation();
	start = clock_now();
	for (uint64_t batch = 1; clock_now() - start < 50 * MILLISECOND; count += batch, batch *= 2)
		for (uint64_t i = 0; i < batch; i++)
			operation();
	return 1e6 / per_second(count, start);
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} operations[] = {
		{ "open", open_device },
		{ "query-port", query_port },
		{ "cached-port", query_cached_port },
		{ "ah", create_ah },
		{ "register-page", register_page },
		{ "register-mib", register_mebibyte },
		{ "fast-register-mib", register_mebibyte_fast },
		{ "qp", create_qp },
	};

	for (size_t i = 0; count >= 2 && i < ARRAY_SIZE(operations); i++) {
		if (strcmp(arguments[1], operations[i].name) != 0)
			continue;
		/* Opening is timed as the process's first, which starts the engine. */
		if (operations[i].run != open_device) {
			context = open_first();
			pd = must(ibv_alloc_pd(context));
			cq = must(ibv_create_cq(context, 256, NULL, NULL, 0));
			address = own_address(context);
			memory = memset(must(aligned_alloc(4096, LARGE)), 1, LARGE);
		}
		if (context && count > 2)
			address_host(arguments[2]);
		printf("%g\n", time_of(operations[i].run));
		return 0;
	}
	errx(2,
	     "the operations are open, query-port, cached-port, ah, register-page, register-mib, "
	     "fast-register-mib and qp");
}
