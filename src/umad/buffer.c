/* The header that comes before each MAD in a program's buffer, and names for a MAD's codes. */
#include <infiniband/umad_sa.h>
#include <infiniband/umad_str.h>
#include <stdatomic.h>
#include <stdio.h>

#include "umad/umad.h"
#include "util/route.h"

EXPORT size_t umad_size(void)
{
	return sizeof(ib_user_mad_t);
}

EXPORT void *umad_get_mad(void *umad)
{
	return ((ib_user_mad_t *)umad)->data;
}

EXPORT int umad_status(void *umad)
{
	return (int)((ib_user_mad_t *)umad)->status;
}

EXPORT ib_mad_addr_t *umad_get_mad_addr(void *umad)
{
	return &((ib_user_mad_t *)umad)->addr;
}

EXPORT int umad_set_addr_net(void *umad, __be16 dlid, __be32 dqp, int sl, __be32 qkey)
{
	ib_mad_addr_t *address = umad_get_mad_addr(umad);

	address->lid = dlid;
	address->qpn = dqp;
	address->sl = (uint8_t)sl;
	address->qkey = qkey;
	return 0;
}

EXPORT int umad_set_addr(void *umad, int dlid, int dqp, int sl, int qkey)
{
	return umad_set_addr_net(umad, htobe16((uint16_t)dlid), htobe32((uint32_t)dqp), sl,
				 htobe32((uint32_t)qkey));
}

EXPORT int umad_set_grh(void *umad, void *mad_addr)
{
	ib_mad_addr_t *address = umad_get_mad_addr(umad);
	const ib_mad_addr_t *global = mad_addr;

	address->grh_present = global != NULL;
	if (global) {
		address->ib_gid = global->ib_gid;
		address->flow_label = htobe32(global->flow_label);
		address->hop_limit = global->hop_limit;
		address->traffic_class = global->traffic_class;
	}
	return 0;
}

EXPORT int umad_set_pkey(void *umad, int pkey_index)
{
	umad_get_mad_addr(umad)->pkey_index = (uint16_t)pkey_index;
	return 0;
}

EXPORT int umad_get_pkey(void *umad)
{
	return umad_get_mad_addr(umad)->pkey_index;
}

/* The level is only kept: --verbose is what explains a failure. */
EXPORT int umad_debug(int level)
{
	static atomic_int current;

	if (level >= 0)
		current = level;
	return current;
}

EXPORT void umad_addr_dump(ib_mad_addr_t *addr)
{
	union ibv_gid gid;

	memcpy(&gid, addr->gid, sizeof(gid));
	fprintf(stderr, "LID %u, QP %u, Q_Key %#x, SL %u, P_Key index %u, GID %s\n",
		be16toh(addr->lid), be32toh(addr->qpn), be32toh(addr->qkey), addr->sl,
		addr->pkey_index, addr->grh_present ? gid_format(&gid).text : "none");
}

EXPORT void umad_dump(void *umad)
{
	const ib_user_mad_t *header = umad;

	fprintf(stderr, "agent %u, status %u, timeout %u ms, ", header->agent_id, header->status,
		header->timeout_ms);
	umad_addr_dump(umad_get_mad_addr(umad));
}

/* These name, in the specification's words, what an exchange with this SA can hold. */
struct name {
	uint16_t code;
	const char *text;
};

static const char *find_name(const struct name *names, uint16_t code)
{
	while (names->text && names->code != code)
		names++;
	return names->text ? names->text : "<unknown>";
}

EXPORT const char *umad_class_str(uint8_t mgmt_class)
{
	static const struct name names[] = { { UMAD_CLASS_SUBN_LID_ROUTED, "Subn" },
					     { UMAD_CLASS_SUBN_DIRECTED_ROUTE, "Subn" },
					     { UMAD_CLASS_SUBN_ADM, "SubnAdm" },
					     { UMAD_CLASS_PERF_MGMT, "Perf" },
					     { UMAD_CLASS_CM, "ComMgt" },
					     { 0 } };

	return find_name(names, mgmt_class);
}

EXPORT const char *umad_method_str(UNUSED uint8_t mgmt_class, uint8_t method)
{
	static const struct name names[] = { { UMAD_METHOD_GET, "Get" },
					     { UMAD_METHOD_SET, "Set" },
					     { UMAD_METHOD_GET_RESP, "GetResp" },
					     { UMAD_SA_METHOD_GET_TABLE, "GetTable" },
					     { UMAD_SA_METHOD_GET_TABLE_RESP, "GetTableResp" },
					     { UMAD_SA_METHOD_DELETE, "Delete" },
					     { UMAD_SA_METHOD_DELETE_RESP, "DeleteResp" },
					     { 0 } };

	return find_name(names, method);
}

EXPORT const char *umad_attribute_str(uint8_t mgmt_class, __be16 attr_id)
{
	static const struct name names[] = { { UMAD_ATTR_CLASS_PORT_INFO, "ClassPortInfo" },
					     { UMAD_SA_ATTR_PATH_REC, "PathRecord" },
					     { UMAD_SA_ATTR_MCMEMBER_REC, "MCMemberRecord" },
					     { 0 } };

	return find_name(names, mgmt_class == UMAD_CLASS_SUBN_ADM ? be16toh(attr_id) : 0);
}

EXPORT const char *umad_common_mad_status_str(__be16 status)
{
	static const struct name names[] = { { UMAD_STATUS_SUCCESS, "Success" },
					     { UMAD_STATUS_BAD_VERSION, "Bad version" },
					     { UMAD_STATUS_ATTR_NOT_SUPPORTED,
					       "Method and attribute not supported" },
					     { 0 } };

	return find_name(names, be16toh(status) & ~UMAD_STATUS_CLASS_MASK);
}

EXPORT const char *umad_sa_mad_status_str(__be16 status)
{
	static const struct name names[] = {
		{ UMAD_SA_STATUS_SUCCESS, "Success" },
		{ UMAD_SA_STATUS_NO_RESOURCES, "No resources" },
		{ UMAD_SA_STATUS_NO_RECORDS, "No records" },
		{ UMAD_SA_STATUS_TOO_MANY_RECORDS, "Too many records" },
		{ UMAD_SA_STATUS_INVALID_GID, "Invalid GID" },
		{ UMAD_SA_STATUS_INSUF_COMPS, "Insufficient components" },
		{ 0 }
	};

	return find_name(names, be16toh(status) >> 8);
}
