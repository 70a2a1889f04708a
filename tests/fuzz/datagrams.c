/* Management datagrams: the connection manager's codec, and the SA's answers. */
#include <infiniband/umad_sa_mcm.h>
#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "subnet/administrator.h"
#include "wire/cm.h"

/* What has been decoded once survives encoding unchanged. */
static bool try_connection_manager(const uint8_t mad[CM_MAD_BYTES])
{
	uint8_t first[CM_MAD_BYTES], second[CM_MAD_BYTES];
	struct cm_ip_header header;
	struct cm_message message;

	if (!cm_decode(&message, mad))
		return false;
	cm_ip_decode(&header, message.private_data);
	cm_encode(first, &message);
	require(cm_decode(&message, first));
	cm_encode(second, &message);
	require(memcmp(first, second, sizeof(first)) == 0);
	return true;
}

static bool try_administrator(const struct umad_sa_packet *request)
{
	static struct subnet *subnet;
	char problem[SUBNET_PROBLEM_SIZE];
	size_t length;

	if (!subnet)
		subnet = subnet_load("torus:3x2", problem);

	struct umad_hdr *response = administrator_answer(subnet, request, &length);

	require(response && length >= offsetof(struct umad_sa_packet, data));
	require(response->tid == request->mad_hdr.tid);

	bool is_answered = !response->status;

	/* Every byte that it claims is there. */
	memset(response, 0, length);
	free(response);
	return is_answered;
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	struct umad_sa_packet mad = { 0 };

	memcpy(&mad, bytes, min_u64(length, sizeof(mad)));
	return try_connection_manager((const uint8_t *)&mad) + try_administrator(&mad);
}

static void seed_query(uint8_t method, uint16_t attribute, uint64_t mask, const void *record,
		       size_t size)
{
	struct umad_sa_packet request = { .mad_hdr = { UMAD_BASE_VERSION, UMAD_CLASS_SUBN_ADM,
						       UMAD_SA_CLASS_VERSION, method,
						       .attr_id = htobe16(attribute) },
					  .comp_mask = htobe64(mask) };

	memcpy(request.data, record, size);
	seed_bytes(&request, sizeof(request));
	seed_end(1);
}

void fuzz_seeds(void)
{
	enum {
		BOTH_LIDS = 3 << 4
	};
	struct ibv_path_record path = { .slid = htobe16(1), .dlid = htobe16(5) };
	struct umad_sa_mcmember_record member = { .mgid = { 0xff, 0x12 }, .scope_state = 1 };
	union ibv_gid port = gid_from_lid(1);
	uint64_t joins = UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
			 UMAD_SA_MCM_COMP_MASK_JOIN_STATE;

	for (enum cm_kind kind = CM_REQ; kind <= CM_SIDR_REP; kind++) {
		struct cm_message message = { .kind = kind };
		uint8_t mad[CM_MAD_BYTES];

		cm_ip_encode(message.private_data,
			     &(struct cm_ip_header){ .version = kind % 2 ? 4 : 6 });
		cm_encode(mad, &message);
		seed_bytes(mad, sizeof(mad));
		seed_end(1);
	}
	memcpy(member.portgid, &port, sizeof(port));
	seed_query(UMAD_METHOD_GET, UMAD_ATTR_CLASS_PORT_INFO, 0, "", 0);
	seed_query(UMAD_METHOD_GET, UMAD_SA_ATTR_PATH_REC, BOTH_LIDS, &path, sizeof(path));
	seed_query(UMAD_SA_METHOD_GET_TABLE, UMAD_SA_ATTR_PATH_REC, 0, &path, sizeof(path));
	seed_query(UMAD_METHOD_SET, UMAD_SA_ATTR_MCMEMBER_REC, joins, &member, sizeof(member));
	seed_query(UMAD_SA_METHOD_DELETE, UMAD_SA_ATTR_MCMEMBER_REC, joins, &member,
		   sizeof(member));
}
