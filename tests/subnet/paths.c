/* Path look-ups and addressing, from node 1 of a ring of six. */
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "control/subnet.h"
#include "support/fixture.h"
#include "util/clock.h"

static struct rdma_addrinfo *look_up(void *route, size_t length, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags,
				       .ai_route = route,
				       .ai_route_len = length };
	struct rdma_addrinfo *info;

	assert_int_equal(rdma_getaddrinfo(NULL, NULL, &hints, &info), 0);
	return info;
}

static void expect_path_from_1_to_6(struct rdma_addrinfo *info)
{
	const struct ibv_path_data *route = info->ai_route;

	assert_int_equal(info->ai_route_len, sizeof(*route));
	assert_int_equal(route->flags, 0x2b);
	assert_int_equal(be16toh(route->path.slid), 1);
	assert_int_equal(be16toh(route->path.dlid), 6);
	assert_memory_equal(route->path.dgid.raw, gid_from_lid(6).raw, sizeof(union ibv_gid));
	assert_int_equal(be16toh(route->path.qosclass_sl), 1);
	rdma_freeaddrinfo(info);
}

static void expect_miss(struct rdma_addrinfo *info)
{
	assert_int_equal(info->ai_route_len, 0);
	assert_null(info->ai_route);
	assert_null(info->ai_next);
	rdma_freeaddrinfo(info);
}

TEST(a_path_is_found_from_either_layout_by_lid_or_by_gid)
{
	struct ibv_path_data hints[] = {
		{ .path = { .slid = htobe16(1), .dlid = htobe16(6), .reversible_numpath = 0x81 } },
		{ .path = { .sgid = gid_from_lid(1), .dgid = gid_from_lid(6) } },
		{ .path = { .dgid = gid_from_lid(6) } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(hints); i++) {
		expect_path_from_1_to_6(look_up(&hints[i], sizeof(hints[i]), 0));
		expect_path_from_1_to_6(
			look_up(&hints[i].path, sizeof(hints[i].path), RAI_NOROUTE));
	}
}

TEST(an_entry_with_the_gids_comes_first)
{
	struct ibv_path_record hint = { .dlid = htobe16(6) };
	struct rdma_addrinfo *info = look_up(&hint, sizeof(hint), 0);

	assert_int_equal(info->ai_family, AF_IB);
	assert_memory_equal(&((struct sockaddr_ib *)info->ai_dst_addr)->sib_addr,
			    gid_from_lid(6).raw, sizeof(union ibv_gid));
	assert_int_equal(info->ai_next->ai_route_len, info->ai_route_len);
	expect_path_from_1_to_6(info);
}

TEST(a_miss_is_a_success_with_no_route)
{
	struct ibv_path_record hints[] = { { .dlid = htobe16(7) },
					   { .dlid = htobe16(6), .dgid = gid_from_lid(5) },
					   { .slid = htobe16(1) } };

	for (size_t i = 0; i < ARRAY_SIZE(hints); i++)
		expect_miss(look_up(&hints[i], sizeof(hints[i]), 0));
	expect_miss(look_up(&(struct ibv_path_record){ .dlid = htobe16(6) }, 60, 0));
}

static struct subnet_status counts(struct control *control)
{
	struct subnet_status status;

	assert_int_equal(control_ask(control, SUBNET_STATUS, NULL, 0, &status, sizeof(status)), 0);
	return status;
}

/* Each accepts no answer older than itself, and all began before the first was answered. */
TEST(concurrent_look_ups_make_one_query_even_without_a_lifetime)
{
	struct control_options options = { .epoll = -1,
					   .status_memory = -1,
					   .only_if_running = true };
	struct control clients[8] = { 0 };
	struct ibv_path_record record;

	SIDE();
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		assert_int_equal(control_open(&clients[i], &options), 0);
	for (int round = 0; round < 2; round++) {
		struct subnet_look_up asked = { { .slid = 2, .dlid = 6 }, clock_now() };
		struct subnet_status before = counts(&clients[0]);

		for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
			assert_int_equal(control_ask(&clients[i], SUBNET_LOOK_UP, &asked,
						     sizeof(asked), &record, sizeof(record)),
					 0);
			assert_int_equal(path_record_sl(&record), 1);
		}
		assert_int_equal(counts(&clients[0]).sa_queries, before.sa_queries + 1);
	}
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		control_close(&clients[i]);
}

TEST(a_qp_is_not_reached_by_the_lid_of_another_node)
{
	struct side *a = SIDE(), *b = SIDE();
	struct contact elsewhere = side_contact(b);

	elsewhere.lid = 6;
	a->attr.timeout = 8;
	side_connect(a, elsewhere);
	side_connect(b, side_contact(a));
	fill(a->buffer, 8, 1);
	assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 8).status, IBV_WC_RETRY_EXC_ERR);
	assert_true(is_zero(b->buffer, 8));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_path_is_found_from_either_layout_by_lid_or_by_gid),
		DEVICE_TEST(an_entry_with_the_gids_comes_first),
		DEVICE_TEST(a_miss_is_a_success_with_no_route),
		DEVICE_TEST(concurrent_look_ups_make_one_query_even_without_a_lifetime),
		DEVICE_TEST(a_qp_is_not_reached_by_the_lid_of_another_node),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
