/* The extended port queries and address handles, on one host. It runs with --max-datagram 1337. */
#include <infiniband/verbs_ext.h>

#include "support/fixture.h"

enum {
	DATAGRAM = 1337,
	UNTOUCHED = 0xa5
};

#define assert_fails(call, error)                                                                  \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_int_equal(call, error);                                                     \
		assert_int_equal(errno, error);                                                    \
	} while (0)

static bool is_ethernet(const struct side *side)
{
	return side->port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/* From here on, the header takes the context for one of rdma-core's. */
static struct side *as_stock(struct side *side)
{
	verbs_get_ctx(side->context)->_ABI_placeholder3 = 0;
	return side;
}

TEST(datagrams_obey_the_size_to_the_byte)
{
	struct side *a = SIDE(.type = IBV_QPT_UD), *b = SIDE(.type = IBV_QPT_UD);
	uint32_t bytes = 0;

	assert_int_equal(uv_query_port_max_datagram(a->context, 1, &bytes), 0);
	assert_int_equal(bytes, DATAGRAM);
	assert_int_equal(a->port.active_mtu, IBV_MTU_1024);
	connect_sides(a, b);
	post_receive(b, 0, 4096);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, DATAGRAM).status, IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).byte_len, 40 + DATAGRAM);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, DATAGRAM + 1).status, IBV_WC_LOC_LEN_ERR);
	assert_fails(uv_query_port_max_datagram(a->context, 2, &bytes), EINVAL);
}

static int answer;

static int give_answer(UNUSED struct ibv_context *context, UNUSED uint8_t port,
		       UNUSED uint32_t *bytes)
{
	return answer;
}

TEST(the_size_falls_back_to_the_mtu_only_if_the_device_does_not_know_the_request)
{
	struct verbs_ext_ops ops = { sizeof(ops), .query_port_max_datagram = give_answer };
	struct side *side = SIDE();
	uint32_t bytes = 0;

	verbs_get_ctx(side->context)->priv = (void *)&ops;
	answer = EIO;
	assert_fails(uv_query_port_max_datagram(side->context, 1, &bytes), EIO);
	assert_int_equal(bytes, 0);
	answer = ENOSYS;
	assert_int_equal(uv_query_port_max_datagram(side->context, 1, &bytes), 0);
	assert_int_equal(bytes, 1024);

	/* An older device's table ends before the call. */
	answer = EIO;
	ops.size = offsetof(struct verbs_ext_ops, query_port_max_datagram);
	assert_int_equal(uv_query_port_max_datagram(side->context, 1, &bytes), 0);
	assert_int_equal(uv_query_port_max_datagram(as_stock(side)->context, 1, &bytes), 0);
	assert_fails(uv_query_port_max_datagram(side->context, 2, &bytes), EINVAL);
}

static void check_port_queries(const struct side *side, uint32_t datagram)
{
	struct ibv_port_attr_ex all = { .comp_mask = IBV_QUERY_PORT_EX_ALL }, one;
	size_t next = 0;

	assert_int_equal(ibv_query_port_ex(side->context, 1, &all), 0);
	assert_memory_equal(&all, &side->port, offsetof(struct ibv_port_attr, port_cap_flags2) + 2);
	assert_int_equal(all.link_layer, side->port.link_layer);
	assert_int_equal(all.max_datagram_size, datagram);

	/* Each bit fills one run of bytes, later than that of the bit before. */
	for (uint32_t bit = 1; bit & IBV_QUERY_PORT_EX_ALL; bit <<= 1) {
		const uint8_t *got = (const uint8_t *)&one, *wanted = (const uint8_t *)&all;
		size_t filled = 0, earliest = next;

		memset(&one, UNTOUCHED, sizeof(one));
		one.comp_mask = bit;
		assert_int_equal(ibv_query_port_ex(side->context, 1, &one), 0);
		memset(&one.comp_mask, UNTOUCHED, sizeof(one.comp_mask));
		for (size_t at = 0; at < sizeof(one); at++) {
			if (got[at] == UNTOUCHED)
				continue;
			assert_true(at >= earliest && got[at] == wanted[at]);
			next = at + 1;
			filled++;
		}
		assert_in_range(filled, 1, 4);
	}

	one.comp_mask = IBV_QUERY_PORT_EX_ALL + 1;
	assert_fails(ibv_query_port_ex(side->context, 1, &one), EINVAL);
	one.comp_mask = IBV_QUERY_PORT_EX_LINK_LAYER;
	assert_fails(ibv_query_port_ex(side->context, 0, &one), EINVAL);
	one.comp_mask = IBV_QUERY_PORT_EX_STATE;
	assert_fails(ibv_query_port_ex(side->context, 2, &one), EINVAL);
}

TEST(a_port_query_fills_just_the_named_fields)
{
	check_port_queries(SIDE(), DATAGRAM);
	check_port_queries(as_stock(SIDE()), 1024);
}

/* To the side itself, with the right link-layer address: the sandbox's eth0, or the port's LID. */
static struct ibv_ah_attr_ex own_address(const struct side *side)
{
	struct contact self = side_contact(side);
	struct ibv_ah_attr plain = side_route_to(side, &self);
	struct ibv_ll_address mac = { IBV_LL_ADDRESS_ETH, 6, { 2, 0x77, 0, 0, 0, 1 } };
	struct ibv_ll_address lid = { IBV_LL_ADDRESS_IB, 2, { self.lid >> 8, self.lid & 0xff } };

	return (struct ibv_ah_attr_ex){ .grh = plain.grh,
					.dlid = plain.dlid,
					.sl = 3,
					.is_global = plain.is_global,
					.port_num = 1,
					.comp_mask = IBV_AH_ATTR_EX_LL | IBV_AH_ATTR_EX_VID,
					.ll_address = is_ethernet(side) ? mac : lid,
					.vid = 0x1000 };
}

static int try_create(const struct side *side, struct ibv_ah_attr_ex attr)
{
	errno = 0;
	return ibv_create_ah_ex(side->pd, &attr) ? 0 : errno;
}

#define TRY(side, change)                                                                          \
	__extension__({                                                                            \
		struct ibv_ah_attr_ex attr = own_address(side);                                    \
		(change);                                                                          \
		try_create(side, attr);                                                            \
	})

static void check_refusals(const struct side *side)
{
	int mismatch = is_ethernet(side) ? EADDRNOTAVAIL : EINVAL;
	int other_type = is_ethernet(side) ? IBV_LL_ADDRESS_IB : IBV_LL_ADDRESS_ETH;

	assert_int_equal(TRY(side, attr.comp_mask = 0), 0);
	assert_int_equal(TRY(side, attr.vid = 0xffff), 0);
	assert_int_equal(TRY(side, (attr.vid = 5, attr.comp_mask = IBV_AH_ATTR_EX_LL)), 0);
	assert_int_equal(TRY(side, attr.comp_mask = IBV_AH_ATTR_EX_VID), EINVAL);
	assert_int_equal(TRY(side, attr.comp_mask |= 4), EINVAL);
	assert_int_equal(TRY(side, attr.port_num = 2), EINVAL);
	assert_int_equal(TRY(side, attr.ll_address.len++), EINVAL);
	assert_int_equal(TRY(side, attr.ll_address.type = 9), EINVAL);
	assert_int_equal(TRY(side, (attr.ll_address.type = other_type,
				    attr.ll_address.len = 8 - attr.ll_address.len)),
			 EINVAL);
	assert_int_equal(TRY(side, attr.ll_address.address[1]++), mismatch);
	assert_int_equal(TRY(side, attr.vid = 0), mismatch);
	assert_int_equal(TRY(side, attr.vid = 0xfff), mismatch);
}

TEST(an_address_or_vlan_that_would_not_be_used_is_refused)
{
	check_refusals(SIDE());
	check_refusals(as_stock(SIDE()));
}

TEST(a_source_gid_must_be_in_the_table_and_filled)
{
	struct side *side = SIDE();
	int slots = side->port.gid_tbl_len;

	/* InfiniBand's table has no empty slot. */
	assert_int_equal(TRY(side, (attr.is_global = 1, attr.grh.sgid_index = slots - 1)),
			 is_ethernet(side) ? ENODATA : 0);
	assert_int_equal(TRY(side, (attr.is_global = 1, attr.grh.sgid_index = slots)), EINVAL);
}

TEST(one_handle_too_many_is_refused_until_another_is_destroyed)
{
	struct side *side = SIDE();
	struct ibv_ah_attr_ex attr = own_address(side);
	struct ibv_device_attr device;
	struct ibv_ah *last = NULL;

	assert_int_equal(ibv_query_device(side->context, &device), 0);
	for (int i = 0; i < device.max_ah; i++) {
		last = ibv_create_ah_ex(side->pd, &attr);
		assert_non_null(last);
	}
	assert_int_equal(try_create(side, attr), ENOMEM);
	assert_int_equal(ibv_destroy_ah(last), 0);
	assert_int_equal(try_create(side, attr), 0);
}

TEST(a_handle_carries_datagrams_and_shows_its_next_hop)
{
	struct side *side = SIDE(.type = IBV_QPT_UD);
	struct ibv_ah_attr_ex given = own_address(side), shown = { .comp_mask = given.comp_mask };

	side_connect(side, side_contact(side));
	side->ah = ibv_create_ah_ex(side->pd, &given);
	assert_non_null(side->ah);
	post_receive(side, 4096, 100);
	assert_int_equal(perform(side, IBV_WR_SEND, 0, 8).status, IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(side, IBV_WC_SUCCESS).byte_len, 48);

	assert_int_equal(ibv_query_ah_ex(side->ah, &shown), 0);
	assert_memory_equal(&shown.grh.dgid, &given.grh.dgid, sizeof(given.grh.dgid));
	assert_int_equal(shown.sl, given.sl);
	assert_memory_equal(&shown.ll_address, &given.ll_address, sizeof(given.ll_address));
	assert_true(shown.vid > IBV_VID_MAX);
	shown.comp_mask = 4;
	assert_fails(ibv_query_ah_ex(side->ah, &shown), EINVAL);
	assert_fails(ibv_query_ah_ex(as_stock(side)->ah, &shown), EOPNOTSUPP);
}

TEST(resolving_needs_ethernet_and_without_the_network_asks_no_neighbour)
{
	struct side *side = SIDE();
	struct contact peer = side_contact(side);
	struct ibv_ah_attr attr = side_route_to(side, &peer);
	uint8_t mac[ETHERNET_LL_SIZE];

	attr.grh.dgid.raw[15] = 200;
	assert_int_equal(ibv_resolve_eth_l2_from_gid(side->context, &attr, mac, NULL),
			 is_ethernet(side) ? -EHOSTUNREACH : -EINVAL);
	if (!is_ethernet(side))
		return;
	memcpy(&attr.grh.dgid.raw[12], (uint8_t[]){ 239, 129, 2, 3 }, 4);
	assert_int_equal(ibv_resolve_eth_l2_from_gid(side->context, &attr, mac, NULL), 0);
	assert_memory_equal(mac, "\x01\x00\x5e\x01\x02\x03", sizeof(mac));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(datagrams_obey_the_size_to_the_byte),
		DEVICE_TEST(
			the_size_falls_back_to_the_mtu_only_if_the_device_does_not_know_the_request),
		DEVICE_TEST(a_port_query_fills_just_the_named_fields),
		DEVICE_TEST(an_address_or_vlan_that_would_not_be_used_is_refused),
		DEVICE_TEST(a_source_gid_must_be_in_the_table_and_filled),
		DEVICE_TEST(one_handle_too_many_is_refused_until_another_is_destroyed),
		DEVICE_TEST(a_handle_carries_datagrams_and_shows_its_next_hop),
		DEVICE_TEST(resolving_needs_ethernet_and_without_the_network_asks_no_neighbour),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
