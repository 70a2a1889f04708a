/*
 * Send the largest datagram that the port takes, through an extended address handle.
 *
 *	cc -o datagram datagram.c $(pkg-config --cflags anyverbs) -libverbs
 *	anyverbs run --max-datagram 1337 ./datagram
 *
 * The same binary runs on any RoCE device, where the header falls back to the stock verbs. Given an
 * IPv4 address, it also shows the next hop there, and makes a handle that insists on it.
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs_ext.h>
#include <stdio.h>
#include <stdlib.h>

/* Exits, with the cause, unless `condition` holds. */
#define CHECK(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

enum {
	PORT = 1,
	GID_INDEX = 1, /* on RoCE, the main IPv4 address */
	QKEY = 0x1234,
	GRH_BYTES = 40, /* come before every datagram in its receive */
};

static struct ibv_qp *create_ready_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = 1,
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	CHECK(qp != NULL);
	CHECK(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return qp;
}

/* Returns how many bytes arrived. */
static uint32_t send_to_self(struct ibv_pd *pd, struct ibv_ah *ah, uint32_t bytes)
{
	char *buffer = calloc(2, GRH_BYTES + bytes);
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
	struct ibv_mr *mr =
		ibv_reg_mr(pd, buffer, 2 * (GRH_BYTES + (size_t)bytes), IBV_ACCESS_LOCAL_WRITE);
	uint32_t arrived = 0;

	CHECK(buffer && cq && mr);

	struct ibv_qp *qp = create_ready_qp(pd, cq);
	struct ibv_sge in = { (uintptr_t)buffer, GRH_BYTES + bytes, mr->lkey };
	struct ibv_sge out = { in.addr + in.length, bytes, mr->lkey };
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = &in, .num_sge = 1 };
	struct ibv_send_wr *bad_send, send = { .sg_list = &out,
					       .num_sge = 1,
					       .opcode = IBV_WR_SEND,
					       .wr.ud = { ah, qp->qp_num, QKEY } };

	CHECK(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
	for (int completed = 0; completed < 2;) {
		struct ibv_wc wc;

		if (ibv_poll_cq(cq, 1, &wc) == 0)
			continue;
		if (wc.status != IBV_WC_SUCCESS)
			errx(EXIT_FAILURE, "%s", ibv_wc_status_str(wc.status));
		if (wc.opcode == IBV_WC_RECV)
			arrived = wc.byte_len - GRH_BYTES;
		completed++;
	}
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr));
	free(buffer);
	return arrived;
}

static void show_next_hop(struct ibv_pd *pd, struct ibv_ah_attr_ex attr, const char *address)
{
	uint8_t *mac = attr.ll_address.address;

	if (inet_pton(AF_INET, address, &attr.grh.dgid.raw[12]) != 1)
		errx(EXIT_FAILURE, "%s is not an IPv4 address", address);

	struct ibv_ah_attr plain = { .grh = attr.grh, .is_global = 1, .port_num = PORT };

	CHECK(!ibv_resolve_eth_l2_from_gid(pd->context, &plain, mac, &attr.vid));
	printf("The next hop to %s is %02x:%02x:%02x:%02x:%02x:%02x\n", address, mac[0], mac[1],
	       mac[2], mac[3], mac[4], mac[5]);
	attr.comp_mask = IBV_AH_ATTR_EX_LL | IBV_AH_ATTR_EX_VID;
	attr.ll_address.type = IBV_LL_ADDRESS_ETH;
	attr.ll_address.len = ETHERNET_LL_SIZE;

	struct ibv_ah *ah = ibv_create_ah_ex(pd, &attr);

	CHECK(ah && !ibv_destroy_ah(ah));
	mac[5]++;
	CHECK(!ibv_create_ah_ex(pd, &attr));
	printf("A handle with any other is refused: %s\n", strerror(errno));
}

int main(int count, char **arguments)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !devices[0])
		errx(EXIT_FAILURE, "there is no RDMA device: try `anyverbs run`");

	struct ibv_context *context = ibv_open_device(devices[0]);
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_port_attr_ex port = { .comp_mask = IBV_QUERY_PORT_EX_LINK_LAYER };
	struct ibv_ah_attr_ex attr = { .grh = { .sgid_index = GID_INDEX, .hop_limit = 64 },
				       .is_global = 1,
				       .port_num = PORT };
	uint32_t bytes;

	CHECK(pd && !ibv_query_port_ex(context, PORT, &port));
	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		errx(EXIT_FAILURE, "this example needs a RoCE port");
	CHECK(!uv_query_port_max_datagram(context, PORT, &bytes));
	CHECK(!ibv_query_gid(context, PORT, GID_INDEX, &attr.grh.dgid));

	struct ibv_ah *ah = ibv_create_ah_ex(pd, &attr);

	CHECK(ah != NULL);
	printf("%s carried a datagram of %u bytes\n", ibv_get_device_name(devices[0]),
	       send_to_self(pd, ah, bytes));
	if (count > 1)
		show_next_hop(pd, attr, arguments[1]);
	CHECK(!ibv_destroy_ah(ah) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	ibv_free_device_list(devices);
	return EXIT_SUCCESS;
}
