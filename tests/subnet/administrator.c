/* The SA's answers to management datagrams. */
#include <infiniband/umad_sa_mcm.h>
#include <stdlib.h>

#include "subnet/administrator.h"
#include "support/unit.h"

enum {
	DLID = 1 << 4,
	SLID = 1 << 5,
	SL = 1 << 15,
	MTU = 3 << 16,
	RATE = 3 << 18
};

struct answer {
	struct umad_sa_packet packet;
	size_t length;
};

static struct answer ask(const char *name, uint8_t method, uint16_t attribute, uint64_t mask,
			 const void *record, size_t size)
{
	char problem[SUBNET_PROBLEM_SIZE];
	struct subnet *subnet = subnet_load(name, problem);
	struct umad_sa_packet request = { .mad_hdr = { UMAD_BASE_VERSION, UMAD_CLASS_SUBN_ADM,
						       UMAD_SA_CLASS_VERSION, method, .tid = 77,
						       .attr_id = htobe16(attribute) },
					  .comp_mask = htobe64(mask) };
	struct answer answer = { 0 };

	memcpy(request.data, record, size);

	void *response = administrator_answer(subnet, &request, &answer.length);

	memcpy(&answer.packet, response, min_u64(answer.length, sizeof(answer.packet)));
	assert_int_equal(answer.packet.mad_hdr.tid, 77);
	free(response);
	free(subnet);
	return answer;
}

static struct answer ask_path(const char *name, uint8_t method, uint64_t mask,
			      struct ibv_path_record record)
{
	return ask(name, method, UMAD_SA_ATTR_PATH_REC, mask, &record, sizeof(record));
}

static int status_of(struct answer answer)
{
	return be16toh(answer.packet.mad_hdr.status) >> 8;
}

static size_t count_paths(uint64_t mask, struct ibv_path_record record)
{
	struct answer answer = ask_path("torus:6", UMAD_SA_METHOD_GET_TABLE, mask, record);

	assert_int_equal(answer.packet.mad_hdr.status, 0);
	return (answer.length - offsetof(struct umad_sa_packet, data)) / sizeof(record);
}

TEST(a_table_holds_the_paths_that_match_each_given_field)
{
	struct ibv_path_record wanted = { .slid = htobe16(1),
					  .dlid = htobe16(7),
					  .qosclass_sl = htobe16(1),
					  .mtu = UMAD_SA_SELECTOR_LESS_THAN << 6 | IBV_MTU_4096,
					  .rate = UMAD_SA_SELECTOR_GREATER_THAN << 6 |
						  IBV_RATE_50_GBPS };

	assert_int_equal(count_paths(0, wanted), 36);
	assert_int_equal(count_paths(SLID, wanted), 6);
	assert_int_equal(count_paths(SLID | SL, wanted), 2);
	assert_int_equal(count_paths(DLID, wanted), 0);
	assert_int_equal(count_paths(MTU, wanted), 0);
	/* 50 Gb/s has a higher code than the path's 200. */
	assert_int_equal(count_paths(RATE, wanted), 36);
}

TEST(a_get_needs_exactly_one_match_and_a_table_has_a_limit)
{
	struct ibv_path_record wanted = { .slid = htobe16(1), .dlid = htobe16(6) };

	assert_int_equal(status_of(ask_path("torus:6", UMAD_METHOD_GET, SLID | DLID, wanted)), 0);
	assert_int_equal(status_of(ask_path("torus:5", UMAD_METHOD_GET, SLID | DLID, wanted)),
			 UMAD_SA_STATUS_NO_RECORDS);
	assert_int_equal(status_of(ask_path("torus:6", UMAD_METHOD_GET, SLID, wanted)),
			 UMAD_SA_STATUS_TOO_MANY_RECORDS);
	assert_int_equal(status_of(ask_path("switch", UMAD_SA_METHOD_GET_TABLE, 0, wanted)),
			 UMAD_SA_STATUS_NO_RESOURCES);
}

static struct answer join(uint8_t first_byte, uint16_t lid, uint64_t mask)
{
	struct umad_sa_mcmember_record member = { .mgid = { first_byte, 0x12, [15] = 1 } };

	memcpy(member.portgid, gid_from_lid(lid).raw, sizeof(member.portgid));
	return ask("torus:6", UMAD_METHOD_SET, UMAD_SA_ATTR_MCMEMBER_REC, mask, &member,
		   sizeof(member));
}

static uint16_t group_lid(struct answer answer)
{
	struct umad_sa_mcmember_record member;

	memcpy(&member, answer.packet.data, sizeof(member));
	return be16toh(member.mlid);
}

TEST(the_members_of_a_group_get_one_multicast_lid)
{
	assert_in_range(group_lid(join(0xff, 1, UINT64_MAX)), 0xc000, 0xfffe);
	assert_int_equal(group_lid(join(0xff, 1, UINT64_MAX)),
			 group_lid(join(0xff, 6, UINT64_MAX)));
	assert_int_equal(status_of(join(0xfe, 1, UINT64_MAX)), UMAD_SA_STATUS_INVALID_GID);
	assert_int_equal(status_of(join(0xff, 7, UINT64_MAX)), UMAD_SA_STATUS_INVALID_GID);
	assert_int_equal(status_of(join(0xff, 1, 1)), UMAD_SA_STATUS_INSUF_COMPS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_table_holds_the_paths_that_match_each_given_field),
		cmocka_unit_test(a_get_needs_exactly_one_match_and_a_table_has_a_limit),
		cmocka_unit_test(the_members_of_a_group_get_one_multicast_lid),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
