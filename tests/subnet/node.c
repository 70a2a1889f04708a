/*
 * subnet_node [LID...]: connects a QP with SL 0 to each LID and prints "ready". Then, until it is
 * killed, prints each asynchronous event, with the SLs that look-ups of those paths now give.
 *
 * subnet_node --ask LID...: only prints those SLs.
 */
#include <err.h>
#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_sl(uint16_t dlid)
{
	struct ibv_path_record wanted = { .dlid = htobe16(dlid) };
	struct rdma_addrinfo hints = { .ai_route = &wanted, .ai_route_len = sizeof(wanted) }, *info;

	if (rdma_getaddrinfo(NULL, NULL, &hints, &info))
		err(1, "rdma_getaddrinfo");
	if (info->ai_route_len)
		printf(" %d", be16toh(((struct ibv_path_data *)info->ai_route)->path.qosclass_sl));
	else
		printf(" none");
	rdma_freeaddrinfo(info);
}

static void report(const char *occasion, char **lids)
{
	printf("%s:", occasion);
	for (; *lids; lids++)
		print_sl((uint16_t)strtoul(*lids, NULL, 10));
	printf("\n");
	fflush(stdout);
}

static void connect_to(struct ibv_pd *pd, struct ibv_cq *cq, uint16_t dlid)
{
	struct ibv_qp_init_attr initial = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UC };
	struct ibv_qp *qp = ibv_create_qp(pd, &initial);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = 0x100,
				    .ah_attr = { .dlid = dlid, .port_num = 1 } };

	if (!qp ||
	    ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS))
		err(1, "cannot make a QP");
	attr.qp_state = IBV_QPS_RTR;
	if (ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				  IBV_QP_RQ_PSN))
		err(1, "cannot connect a QP");
}

static _Noreturn void stay(char **lids)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_cq *cq = pd ? ibv_create_cq(context, 1, NULL, NULL, 0) : NULL;
	struct ibv_async_event event;

	if (!cq)
		err(1, "cannot open the device");
	ibv_free_device_list(devices);
	for (char **lid = lids; *lid; lid++)
		connect_to(pd, cq, (uint16_t)strtoul(*lid, NULL, 10));
	report("ready", lids);
	while (ibv_get_async_event(context, &event) == 0) {
		report(ibv_event_type_str(event.event_type), lids);
		ibv_ack_async_event(&event);
	}
	err(1, "ibv_get_async_event");
}

int main(int count, char **arguments)
{
	if (count < 2 || strcmp(arguments[1], "--ask") != 0)
		stay(arguments + 1);
	report("answer", arguments + 2);
	return 0;
}
