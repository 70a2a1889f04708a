/*
 * Drives the extended address handles from a script. SOURCE is an address of this host.
 *
 *	extensions_hop SOURCE receive
 *	extensions_hop SOURCE send DESTINATION QP [MAC [VID [SL]]]
 *	extensions_hop SOURCE follow DESTINATION   prints the next hop, and again once it changes
 *	extensions_hop SOURCE repeat DESTINATION   works from the caches, between two marks
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs_ext.h>
#include <netinet/ether.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/fixture.h"

static union ibv_gid parse_gid(const char *text)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	assert_true(inet_pton(AF_INET, text, &gid.raw[12]) || inet_pton(AF_INET6, text, &gid));
	return gid;
}

static uint8_t find_gid(const struct side *side, union ibv_gid wanted)
{
	union ibv_gid gid;
	int index = 0;

	do
		assert_int_equal(ibv_query_gid(side->context, 1, index++, &gid), 0);
	while (memcmp(&gid, &wanted, sizeof(gid)) != 0);
	return index - 1;
}

static struct ibv_ah *create(const struct side *side, const struct ibv_ah_attr_ex *attr)
{
	struct ibv_ah *ah = ibv_create_ah_ex(side->pd, attr);

	if (!ah)
		err(EXIT_FAILURE, "no handle");
	return ah;
}

static struct ibv_ah_attr_ex query(struct ibv_ah *ah)
{
	struct ibv_ah_attr_ex hop = { .comp_mask = IBV_AH_ATTR_EX_LL | IBV_AH_ATTR_EX_VID };

	assert_int_equal(ibv_query_ah_ex(ah, &hop), 0);
	return hop;
}

static void print_hop(struct ibv_ah_attr_ex hop)
{
	printf("via %s vid %#x\n", ether_ntoa((void *)hop.ll_address.address), hop.vid);
}

static uint32_t largest(const struct side *side)
{
	uint32_t bytes = 0;

	assert_int_equal(uv_query_port_max_datagram(side->context, 1, &bytes), 0);
	return bytes;
}

static void receive(struct side *side)
{
	post_receive(side, 0, 40 + largest(side));
	printf("QP %u\n", side->qp->qp_num);

	uint32_t bytes = expect_completion(side, IBV_WC_SUCCESS).byte_len - 40;

	assert_true(is_filled(side->buffer + 40, bytes, 1));
	printf("received %u bytes\n", bytes);
}

static void send_one(struct side *side, struct ibv_ah_attr_ex attr, int count, char **arguments)
{
	side->peer.qp_number = strtoul(arguments[0], NULL, 0);
	if (count > 1) {
		attr.comp_mask = IBV_AH_ATTR_EX_LL | (count > 2 ? IBV_AH_ATTR_EX_VID : 0);
		attr.ll_address = (struct ibv_ll_address){ IBV_LL_ADDRESS_ETH, 6, { 0 } };
		assert_non_null(ether_aton_r(arguments[1], (void *)attr.ll_address.address));
	}
	attr.vid = count > 2 ? strtoul(arguments[2], NULL, 0) : 0;
	attr.sl = count > 3 ? strtoul(arguments[3], NULL, 0) : 0;
	side->ah = create(side, &attr);
	print_hop(query(side->ah));
	fill(side->buffer, largest(side), 1);
	assert_int_equal(perform(side, IBV_WR_SEND, 0, largest(side)).status, IBV_WC_SUCCESS);
}

static void follow(struct ibv_ah *ah)
{
	struct ibv_ah_attr_ex first = query(ah), now = first;

	print_hop(first);
	while (memcmp(&first.ll_address, &now.ll_address, sizeof(now.ll_address)) == 0) {
		poll(NULL, 0, 1);
		now = query(ah);
	}
	print_hop(now);
}

static void repeat(const struct side *side, const struct ibv_ah_attr_ex *attr)
{
	struct ibv_port_attr_ex port = { .comp_mask = IBV_QUERY_PORT_EX_LINK_LAYER |
						      IBV_QUERY_PORT_EX_CAP_FLAGS };
	struct ibv_ah_attr plain = { .grh = attr->grh, .is_global = 1, .port_num = 1 };

	assert_int_equal(ibv_destroy_ah(create(side, attr)), 0);
	puts("begin");
	for (int i = 0; i < 1000; i++) {
		assert_int_equal(ibv_destroy_ah(ibv_create_ah(side->pd, &plain)), 0);
		assert_int_equal(ibv_query_port_ex(side->context, 1, &port), 0);
	}
	puts("end");
}

int main(int count, char **arguments)
{
	/* Outside a test, cmocka would fail in silence. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setlinebuf(stdout);
	assert_true(count >= 3);

	struct side *side = SIDE(.type = IBV_QPT_UD);
	struct ibv_ah_attr_ex attr = { .grh.hop_limit = 64, .is_global = 1, .port_num = 1 };

	attr.grh.sgid_index = find_gid(side, parse_gid(arguments[1]));
	if (count > 3)
		attr.grh.dgid = parse_gid(arguments[3]);
	side_connect(side, side_contact(side));
	if (strcmp(arguments[2], "receive") == 0)
		receive(side);
	else if (strcmp(arguments[2], "follow") == 0)
		follow(create(side, &attr));
	else if (strcmp(arguments[2], "repeat") == 0)
		repeat(side, &attr);
	else
		send_one(side, attr, count - 4, arguments + 4);
	return fixture_teardown(NULL);
}
