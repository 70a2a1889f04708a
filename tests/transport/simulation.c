#include "transport/simulation.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "wire/packet.h"

#define LATENCY (5 * MICROSECOND)

struct flight {
	struct timer timer;
	struct node *from;
	struct route route;
	struct burst burst; /* unless the bytes are a packet */
	size_t length;
	uint8_t bytes[];
};

static struct node *other(struct node *node)
{
	return &node->simulation->nodes[node == node->simulation->nodes];
}

static void launch(struct node *node, const struct route *route, const struct burst *burst,
		   const void *bytes, size_t length)
{
	struct simulation *simulation = node->simulation;
	uint64_t *seed = &simulation->seed;
	int copies = !random_chance(seed, simulation->weather.loss) +
		     random_chance(seed, simulation->weather.duplication);

	simulation->packets++;
	simulation->lost += !copies;
	for (; copies; copies--) {
		struct flight *flight = calloc(1, sizeof(*flight) + length);
		uint64_t detour = random_chance(seed, simulation->weather.reordering)
					  ? random_below(seed, 8 * LATENCY)
					  : 0;

		assert_non_null(flight);
		*flight = (struct flight){
			.from = node, .route = *route, .burst = *burst, .length = length
		};
		if (length)
			memcpy(flight->bytes, bytes, length);
		node->on_the_way++;
		/* Sending takes time, which also keeps the packets without a detour in order. */
		timer_start(&simulation->arrivals, &flight->timer,
			    ++simulation->now + LATENCY + detour);
	}
}

static bool send_burst(struct path *path, const struct route *route, const struct burst *burst,
		       const void *payload)
{
	struct node *node = container_of(path, struct node, path);
	const struct weather *weather = &node->simulation->weather;
	uint8_t packet[4096 + PACKET_MAX_OVERHEAD];

	if (weather->room && node->on_the_way >= weather->room)
		return false;
	if (!weather->cuts_packets)
		launch(node, route, burst, payload, burst->length);
	for (uint32_t index = 0; weather->cuts_packets && index < burst_packet_count(burst);
	     index++)
		launch(node, route, burst, packet, packet_encode(packet, burst, payload, index));
	return true;
}

static void land(struct simulation *simulation, struct flight *flight)
{
	struct node *from = flight->from;
	struct sink *sink = &other(from)->transport.sink;
	struct packet packet;

	if (simulation->weather.cuts_packets) {
		assert_true(packet_decode(&packet, flight->bytes, flight->length));
		sink->arrive(sink, &packet.burst, packet.payload, &flight->route);
	} else {
		sink->arrive(sink, &flight->burst, flight->bytes,
			     service_is_datagram(flight->burst.service) ? &flight->route : NULL);
	}
	from->on_the_way--;
	if (simulation->weather.room)
		from->transport.sink.room(&from->transport.sink, &from->path);
	free(flight);
}

static struct path *find_path(struct transport *transport, UNUSED const struct route *route,
			      UNUSED uint32_t dest_qp)
{
	return &container_of(transport, struct node, transport)->path;
}

static void *map(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static void node_start(struct node *node, struct simulation *simulation)
{
	static const struct path_ops ops = { .send = send_burst };
	struct ibv_cq_init_attr_ex cq = { .cqe = 4095 };
	struct model model;

	model_init(&model, simulation->weather.is_efa ? DEVICE_EFA : DEVICE_IB);
	assert_int_equal(device_init(&node->device, &model, map(sizeof(struct board))), 0);
	assert_int_equal(context_attach(&node->context, &node->device), 0);
	node->context.verbs.context.num_comp_vectors = 1;
	transport_init(&node->transport, &node->device);
	node->transport.find_path = find_path;
	node->simulation = simulation;
	path_init(&node->path, &ops);
	node->path.is_local = !simulation->weather.cuts_packets;
	if (simulation->weather.cuts_packets) {
		node->path.max_window = 128;
		node->path.read_bytes = 16384;
	}
	node->pd = to_pd(pd_create(&node->context));
	node->cq = cq_create(&node->context, &cq, false);
	node->memory = map(NODE_MEMORY);

	struct extent all = { (uintptr_t)node->memory, NODE_MEMORY, (uintptr_t)node->memory,
			      IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE };

	if (simulation->weather.is_efa)
		all.access &= ~IBV_ACCESS_REMOTE_ATOMIC;
	node->key = region_create(node->pd, &all)->ibv.lkey;
}

static void node_end(struct node *node)
{
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
		list_for_each_safe(struct object, object, &node->context.objects[kind], link) {
			if (kind == OBJECT_QP)
				endpoint_finish(container_of(object, struct endpoint, qp.object));
			if (kind == OBJECT_SRQ)
				srq_finish(object);
			if (kind == OBJECT_CQ)
				cq_finish(object);
			object_abandon(object);
		}
	}
	assert_int_equal(node->path.in_flight, 0);
	context_detach(&node->context);
	transport_finish(&node->transport);
	munmap(node->device.board, sizeof(struct board));
	munmap(node->memory, NODE_MEMORY);
}

struct simulation *simulation_start(uint64_t seed, struct weather weather)
{
	struct simulation *simulation = map(sizeof(*simulation));

	simulation->seed = seed;
	simulation->weather = weather;
	node_start(&simulation->nodes[0], simulation);
	node_start(&simulation->nodes[1], simulation);
	return simulation;
}

void simulation_end(struct simulation *simulation)
{
	for (struct timer *timer; (timer = timers_pop(&simulation->arrivals, NEVER));)
		free(container_of(timer, struct flight, timer));
	node_end(&simulation->nodes[0]);
	node_end(&simulation->nodes[1]);
	munmap(simulation, sizeof(*simulation));
}

/* Returns when the transport next needs the time. */
static uint64_t settle(struct transport *transport, uint64_t now)
{
	while (transport_is_busy(transport))
		transport_flush(transport);
	transport_start_alarms(transport, now);
	return transport_next_alarm(transport);
}

bool simulation_step(struct simulation *simulation)
{
	struct transport *a = &simulation->nodes[0].transport, *b = &simulation->nodes[1].transport;
	uint64_t alarm = min_u64(settle(a, simulation->now), settle(b, simulation->now));
	uint64_t next = min_u64(alarm, timers_next(&simulation->arrivals));

	if (next == NEVER)
		return false;
	simulation->now = max_u64(simulation->now, next);
	/* A batch of arrivals, so that their ACKs are sometimes joined. */
	for (uint64_t batch = 1 + random_below(&simulation->seed, 8); batch; batch--) {
		struct timer *timer =
			timers_pop(&simulation->arrivals, simulation->now + LATENCY / 2);

		if (timer)
			land(simulation, container_of(timer, struct flight, timer));
	}
	transport_run_alarms(a, simulation->now);
	transport_run_alarms(b, simulation->now);
	return true;
}

struct ibv_wc simulation_await(struct simulation *simulation, struct node *node)
{
	struct ibv_wc wc = { 0 };

	while (!cq_take(node->cq, 1, &wc, NULL))
		assert_true(simulation_step(simulation) || cq_count(node->cq));
	return wc;
}

struct ibv_qp_attr simulation_defaults(uint32_t psn, enum ibv_mtu mtu)
{
	return (struct ibv_qp_attr){ .path_mtu = mtu,
				     .rq_psn = psn,
				     .sq_psn = psn,
				     .qp_access_flags = ACCESS_REMOTE,
				     .ah_attr = { .dlid = 1, .port_num = PORT_NUMBER },
				     .max_rd_atomic = 8,
				     .max_dest_rd_atomic = 8,
				     .min_rnr_timer = 4,
				     .port_num = PORT_NUMBER,
				     .timeout = 10,
				     .retry_cnt = 7,
				     .rnr_retry = 7 };
}

static struct endpoint *node_add_qp(struct node *node, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr_ex attr = { .send_cq = &node->cq->ibv,
					    .recv_cq = &node->cq->ibv,
					    .cap = { NODE_QUEUE_DEPTH, NODE_QUEUE_DEPTH, NODE_SGES,
						     NODE_SGES, 0 },
					    .qp_type = type,
					    .sq_sig_all = 1,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = &node->pd->ibv };
	uint32_t index = node->qps++;
	uint32_t number = (node == node->simulation->nodes ? 0x1000 : 0x2000) + index;
	struct endpoint *endpoint = endpoint_create(&node->transport, &node->context, &attr, number,
						    &node->device.board->qps[0][index]);

	assert_non_null(endpoint);
	return endpoint;
}

static void move(struct endpoint *endpoint, struct ibv_qp_attr attr, enum ibv_qp_state state,
		 int mask)
{
	attr.qp_state = state;
	assert_int_equal(endpoint_modify(endpoint, &attr, IBV_QP_STATE | mask), 0);
}

void simulation_connect(struct simulation *simulation, enum ibv_qp_type type,
			struct ibv_qp_attr attr, struct endpoint *ends[2])
{
	int responds = type == IBV_QPT_RC ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0;
	int retries = type == IBV_QPT_RC ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						   IBV_QP_MAX_QP_RD_ATOMIC
					 : 0;

	for (int side = 0; side < 2; side++)
		ends[side] = node_add_qp(&simulation->nodes[side], type);
	for (int side = 0; side < 2; side++) {
		attr.dest_qp_num = ends[!side]->qp.number;
		move(ends[side], attr, IBV_QPS_INIT,
		     IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
		move(ends[side], attr, IBV_QPS_RTR,
		     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | responds);
		move(ends[side], attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | retries);
	}
}

bool simulation_post(struct endpoint *endpoint, const struct work *work)
{
	struct qp *qp = &endpoint->qp;
	struct request *request = request_at(qp, qp->sends.tail);

	if (qp->sends.tail - qp->reaping.sends == qp->cap.max_send_wr)
		return false;
	assert_int_equal(request_begin(qp, qp->sends.tail, work->opcode, work->id, work->flags), 0);
	assert_int_equal(request_set_sges(qp, request, work->sges, work->sge_count), 0);
	request_set_atomic(request, work->rkey, work->address, work->swap_add, work->compare);
	request->immediate = work->immediate;
	request->srq = 0;
	qp->sends.tail++;
	endpoint_send(endpoint);
	return true;
}

bool simulation_post_receive(struct endpoint *endpoint, const struct work *work)
{
	struct ibv_recv_wr *bad,
		wr = { work->id, NULL, (struct ibv_sge *)work->sges, (int)work->sge_count };

	if (receive_queue_count(endpoint->qp.receives) == NODE_QUEUE_DEPTH)
		return false;
	assert_int_equal(endpoint_post_receives(endpoint, &wr, &bad), 0);
	return true;
}

struct work node_work(const struct node *node, enum ibv_wr_opcode opcode, size_t offset,
		      uint32_t length)
{
	return (struct work){ .opcode = opcode,
			      .sges = { { (uintptr_t)node->memory + offset, length, node->key } },
			      .sge_count = 1 };
}
