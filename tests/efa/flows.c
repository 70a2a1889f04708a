/* SRD's protocol, over the simulated link. */
#include "transport/flow.h"
#include "transport/simulation.h"

enum {
	QKEY = 0x1234,
	SLOT = 20000, /* bytes that each request has to itself */
	REQUESTS = 300,
	RECEIVE_BYTES = 6000,
	RECEIVES_AT = REQUESTS * SLOT,
	FIRST_QP = 0x100,
};

static void move(struct endpoint *endpoint, enum ibv_qp_state state, int mask, uint8_t rnr_retry)
{
	struct ibv_qp_attr attr = {
		.qp_state = state, .port_num = PORT_NUMBER, .qkey = QKEY, .rnr_retry = rnr_retry
	};

	assert_int_equal(endpoint_modify(endpoint, &attr, IBV_QP_STATE | mask), 0);
}

static void make_ready(struct endpoint *endpoint, uint8_t rnr_retry)
{
	move(endpoint, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0);
	move(endpoint, IBV_QPS_RTR, 0, 0);
	move(endpoint, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY, rnr_retry);
}

static struct endpoint *add_qp(struct node *node, uint8_t rnr_retry)
{
	struct ibv_qp_init_attr_ex attr = { .send_cq = &node->cq->ibv,
					    .recv_cq = &node->cq->ibv,
					    .cap = { NODE_QUEUE_DEPTH, NODE_QUEUE_DEPTH, 1, 1, 0 },
					    .qp_type = IBV_QPT_DRIVER,
					    .sq_sig_all = 1,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = &node->pd->ibv };
	uint32_t index = node->qps++;
	struct endpoint *endpoint =
		endpoint_create(&node->transport, &node->context, &attr, FIRST_QP + index,
				&node->device.board->qps[0][index]);

	assert_non_null(endpoint);
	make_ready(endpoint, rnr_retry);
	return endpoint;
}

struct pair {
	struct simulation *simulation;
	struct node *from, *to;
	struct endpoint *sender, *receiver;
};

static struct pair pair_start(uint64_t seed, struct weather weather, uint8_t rnr_retry)
{
	weather.is_efa = true;

	struct simulation *simulation = simulation_start(seed, weather);
	struct node *from = &simulation->nodes[0], *to = &simulation->nodes[1];

	from->transport.srd_seed = seed;
	from->transport.srd_overtaking = UINT32_MAX / 10;
	return (struct pair){ simulation, from, to, add_qp(from, rnr_retry),
			      add_qp(to, rnr_retry) };
}

static bool post_from(struct endpoint *sender, uint32_t dest_qp, const struct work *work)
{
	struct qp *qp = &sender->qp;
	struct request *request = request_at(qp, qp->sends.tail);
	const union ibv_gid *gid = &device_of(sender)->port.gids[0].gid;
	struct ah ah = { .route = { *gid, *gid, .is_global = true } };

	if (qp->sends.tail - qp->reaping.sends == qp->cap.max_send_wr)
		return false;
	assert_int_equal(request_begin(qp, qp->sends.tail, work->opcode, work->id, 0), 0);
	assert_int_equal(request_set_sges(qp, request, work->sges, 1), 0);
	assert_int_equal(request_set_destination(qp, request, &ah.ibv, dest_qp, QKEY), 0);
	request_set_remote(request, work->rkey, work->address);
	request->immediate = work->immediate;
	qp->sends.tail++;
	endpoint_send(sender);
	return true;
}

static void post_receive(const struct pair *pair, uint32_t slot)
{
	struct work work =
		node_work(pair->to, 0, RECEIVES_AT + slot * RECEIVE_BYTES, RECEIVE_BYTES);

	work.id = slot;
	assert_true(simulation_post_receive(pair->receiver, &work));
}

/* One request of a random run, and what became of it. */
struct trial {
	struct work work;
	enum ibv_wc_status expected; /* unless it finds no receive */
	enum ibv_wc_status status;
	unsigned completions, arrivals;
};

static struct trial invent(const struct pair *pair, uint64_t *seed, uint32_t id)
{
	static const enum ibv_wr_opcode choices[] = { IBV_WR_SEND_WITH_IMM, IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ };
	enum ibv_wr_opcode opcode = choices[random_below(seed, ARRAY_SIZE(choices))];
	bool is_send = opcode == IBV_WR_SEND_WITH_IMM;
	uint32_t length = 1 + random_below(seed, is_send ? RECEIVE_BYTES : SLOT);
	struct trial trial = { node_work(pair->from, opcode, (size_t)id * SLOT, length), 0, 0, 0,
			       0 };
	struct node *source = opcode == IBV_WR_RDMA_READ ? pair->to : pair->from;

	memset(source->memory + (size_t)id * SLOT, (int)(1 + id % 255), SLOT);
	trial.work.id = trial.work.immediate = id;
	trial.work.rkey = pair->to->key;
	trial.work.address = (uintptr_t)pair->to->memory + (size_t)id * SLOT;
	switch (random_below(seed, 30)) {
	case 0:
		trial.work.sges[0].lkey ^= 1;
		trial.expected = IBV_WC_LOC_PROT_ERR;
		break;
	case 1:
		trial.work.rkey ^= 1;
		trial.work.sges[0].length = is_send ? RECEIVE_BYTES + 1 : length;
		trial.expected = is_send ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_ACCESS_ERR;
		break;
	case 2:
		trial.work.sges[0].length = is_send ? 8929 : (1u << 30) + 1;
		trial.expected = IBV_WC_LOC_LEN_ERR;
		break;
	default:
		break;
	}
	return trial;
}

static void check_data(const uint8_t *data, const struct trial *trial)
{
	uint32_t length = trial->work.sges[0].length;

	assert_int_equal(data[0], 1 + trial->work.id % 255);
	assert_memory_equal(data, data + 1, length - 1);
}

static void take_arrival(const struct pair *pair, struct trial *trials, const struct ibv_wc *wc)
{
	if (wc->status) {
		assert_int_equal(wc->status, IBV_WC_LOC_LEN_ERR);
		return;
	}

	struct trial *trial = &trials[wc->imm_data];

	trial->arrivals++;
	assert_int_equal(wc->byte_len, trial->work.sges[0].length);
	check_data(wc->opcode == IBV_WC_RECV
			   ? pair->to->memory + RECEIVES_AT + wc->wr_id * RECEIVE_BYTES
			   : to_pointer(trial->work.address),
		   trial);
}

static void judge(const struct trial *trial)
{
	enum ibv_wr_opcode opcode = trial->work.opcode;
	bool notifies = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	assert_int_equal(trial->completions, 1);
	if (!notifies || trial->status != IBV_WC_RNR_RETRY_EXC_ERR)
		assert_int_equal(trial->status, trial->expected);
	assert_int_equal(trial->arrivals, notifies && trial->status == IBV_WC_SUCCESS);
	if (trial->status == IBV_WC_SUCCESS && opcode != IBV_WR_SEND_WITH_IMM)
		check_data(to_pointer(opcode == IBV_WR_RDMA_READ ? trial->work.sges[0].addr
								 : trial->work.address),
			   trial);
}

/* Receives are scarce. Returns how many requests failed for want of one. */
static unsigned run_randomly(uint64_t seed, struct weather weather, uint8_t rnr_retry)
{
	static struct trial trials[REQUESTS];
	struct pair pair = pair_start(seed, weather, rnr_retry);
	uint32_t posted = 0, completed = 0, receives = 0, starved = 0;
	struct ibv_wc wc = { 0 };

	for (uint32_t id = 0; id < REQUESTS; id++)
		trials[id] = invent(&pair, &seed, id);
	for (bool is_active = true; is_active || completed < REQUESTS;) {
		while (posted < REQUESTS && post_from(pair.sender, FIRST_QP, &trials[posted].work))
			posted++;
		if (receives < REQUESTS && receive_queue_count(pair.receiver->qp.receives) < 4 &&
		    random_chance(&seed, 0.05))
			post_receive(&pair, receives++);
		is_active = simulation_step(pair.simulation);
		assert_true(is_active || completed == REQUESTS || cq_count(pair.from->cq));
		for (; cq_take(pair.from->cq, 1, &wc, NULL); completed++) {
			trials[wc.wr_id].status = wc.status;
			trials[wc.wr_id].completions++;
			starved += wc.status == IBV_WC_RNR_RETRY_EXC_ERR;
		}
		while (cq_take(pair.to->cq, 1, &wc, NULL))
			take_arrival(&pair, trials, &wc);
	}
	for (uint32_t id = 0; id < REQUESTS; id++)
		judge(&trials[id]);
	assert_int_equal(pair.sender->qp.state, IBV_QPS_RTS);
	assert_int_equal(pair.receiver->qp.state, IBV_QPS_RTS);
	simulation_end(pair.simulation);
	return starved;
}

static const struct weather calm = { .loss = 0 };
static const struct weather storm = {
	.loss = 0.1, .duplication = 0.05, .reordering = 0.1, .cuts_packets = true
};

TEST(a_message_arrives_once_if_it_succeeds_and_never_if_it_fails)
{
	unsigned starved = 0;

	for (uint64_t seed = 1; seed <= 20; seed++) {
		assert_int_equal(run_randomly(seed, storm, 7), 0);
		starved += run_randomly(seed, storm, seed % 2);
		starved += run_randomly(seed, (struct weather){ .room = 4 }, seed % 2);
	}
	assert_true(starved > 100);
}

static enum ibv_wc_status send_from(const struct pair *pair, struct endpoint *sender)
{
	struct work work = node_work(pair->from, IBV_WR_SEND, 0, 100);

	assert_true(post_from(sender, FIRST_QP, &work));
	return simulation_await(pair->simulation, pair->from).status;
}

static void deliver_from(const struct pair *pair, struct endpoint *sender)
{
	post_receive(pair, 0);
	assert_int_equal(send_from(pair, sender), IBV_WC_SUCCESS);
	assert_int_equal(simulation_await(pair->simulation, pair->to).src_qp, sender->qp.number);
	assert_int_equal(cq_count(pair->to->cq), 0);
}

TEST(a_silent_peer_fails_the_request_and_is_reached_once_it_is_back)
{
	struct pair pair = pair_start(1, calm, 7);

	deliver_from(&pair, pair.sender);
	pair.simulation->weather.loss = 1;
	assert_int_equal(send_from(&pair, pair.sender), IBV_WC_RESP_TIMEOUT_ERR);
	assert_in_range(pair.simulation->now, 4 * SECOND, 6 * SECOND);
	pair.simulation->weather.loss = 0;
	deliver_from(&pair, pair.sender);
	simulation_end(pair.simulation);
}

TEST(a_send_that_stops_halfway_gives_its_receive_back)
{
	struct pair pair = pair_start(1, (struct weather){ .cuts_packets = true }, 7);
	struct work work = node_work(pair.from, IBV_WR_SEND, 0, RECEIVE_BYTES);

	/* Only its first packet is sent, and then the cable is cut. */
	pair.from->path.max_window = 1;
	post_receive(&pair, 5);
	assert_true(post_from(pair.sender, FIRST_QP, &work));
	pair.simulation->weather.loss = 1;
	assert_int_equal(simulation_await(pair.simulation, pair.from).status,
			 IBV_WC_RESP_TIMEOUT_ERR);
	assert_int_equal(receive_queue_count(pair.receiver->qp.receives), 0);
	pair.simulation->weather.loss = 0;
	assert_int_equal(send_from(&pair, pair.sender), IBV_WC_SUCCESS);
	assert_int_equal(simulation_await(pair.simulation, pair.to).wr_id, 5);
	simulation_end(pair.simulation);
}

TEST(either_end_may_be_reset_between_messages)
{
	struct pair pair = pair_start(1, calm, 7);

	for (int round = 0; round < 4; round++) {
		struct endpoint *endpoint = round % 2 ? pair.sender : pair.receiver;

		deliver_from(&pair, pair.sender);
		move(endpoint, IBV_QPS_RESET, 0, 0);
		make_ready(endpoint, 7);
	}
	deliver_from(&pair, pair.sender);
	simulation_end(pair.simulation);
}

TEST(idle_flows_are_swept_out_and_their_senders_do_not_notice)
{
	struct pair pair = pair_start(1, calm, 7);
	const struct flows *flows = pair.receiver->flows;
	struct endpoint *forgetful = add_qp(pair.from, 7);

	deliver_from(&pair, pair.sender);
	while (flows->bytes <= 1 << 20) {
		deliver_from(&pair, forgetful);
		move(forgetful, IBV_QPS_RESET, 0, 0);
		make_ready(forgetful, 7);
	}
	while (simulation_step(pair.simulation))
		continue;
	assert_int_equal(flows->bytes, 0);
	deliver_from(&pair, pair.sender);
	simulation_end(pair.simulation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_message_arrives_once_if_it_succeeds_and_never_if_it_fails),
		cmocka_unit_test(a_silent_peer_fails_the_request_and_is_reached_once_it_is_back),
		cmocka_unit_test(a_send_that_stops_halfway_gives_its_receive_back),
		cmocka_unit_test(either_end_may_be_reset_between_messages),
		cmocka_unit_test(idle_flows_are_swept_out_and_their_senders_do_not_notice),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
