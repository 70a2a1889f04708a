/* Questions about the device and its port. */
#include <endian.h>

#include "verbs/compat.h"
#include "verbs/private.h"
#include "verbs/verb.h"

static const struct device *device_in(struct ibv_context *context)
{
	return to_context(context)->device;
}

static int query_device(struct ibv_context *context, const char *name, void *attr, size_t size)
{
	int error = verb_enter(context, name);

	if (error)
		return error;
	copy_out(attr, size, &device_in(context)->model.attr, sizeof(struct ibv_device_attr_ex));
	return verb_leave(context, 0);
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return query_device(context, __func__, device_attr, sizeof(*device_attr));
}

static int query_device_ex(struct ibv_context *context,
			   UNUSED const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	return query_device(context, "ibv_query_device_ex", attr, size);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	int error = verb_enter(context, "ibv_query_port");

	if (error)
		return error;

	struct ibv_port_attr seen = port_report(&device_in(context)->port);

	error = port_check_number(port);
	if (!error)
		copy_out(attr, size, &seen, sizeof(seen));
	return verb_leave(context, error);
}

/* Programs built before the structure grew call this one. */
EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			  struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num,
				uint64_t *port_speed)
{
	int error = verb_enter(context, __func__);

	if (error)
		return error;

	const struct port *port = &device_in(context)->port;

	*port_speed = port->attr.state == IBV_PORT_ACTIVE ? port_rate(port).tenths : 0;
	return verb_leave(context, port_check_number(port_num));
}

static struct ibv_gid_entry gid_entry(const struct port *port, uint32_t index)
{
	struct ibv_gid_entry entry = { .gid_index = index, .port_num = PORT_NUMBER };

	if (index < port->gid_count) {
		entry.gid = port->gids[index].gid;
		entry.ndev_ifindex = port->gids[index].interface;
	}
	entry.gid_type = port_is_ethernet(port) ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
	return entry;
}

static int check_index(uint32_t port, uint32_t index, uint32_t length, const char *table)
{
	int error = port_check_number(port);

	if (!error && index >= length)
		return refuse(EINVAL, "index is %d, but the %s table has %u entries", (int)index,
			      table, length);
	return error;
}

int verb_query_gid(struct ibv_context *context, const char *name, uint32_t port, uint32_t index,
		   struct ibv_gid_entry *entry)
{
	int error = verb_enter(context, name);

	if (error)
		return error;
	*entry = gid_entry(&device_in(context)->port, index);
	return verb_leave(context, check_index(port, index,
					       device_in(context)->port.attr.gid_tbl_len, "GID"));
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			 union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (verb_query_gid(context, __func__, port_num, index, &entry))
		return -1;
	*gid = entry.gid;
	return 0;
}

static int check_gid_request(uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(struct ibv_gid_entry))
		return refuse(EINVAL,
			      "flags must be 0, and each entry a whole struct ibv_gid_entry");
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry found;
	int error = check_gid_request(flags, entry_size);

	if (!error)
		error = verb_query_gid(context, "ibv_query_gid_ex", port_num, gid_index, &found);
	if (error)
		return error;
	/* An empty slot is an answer, not a mistake. */
	if (gid_is_zero(&found.gid))
		return errno = ENODATA;
	copy_out(entry, entry_size, &found, sizeof(found));
	return 0;
}

static int list_gids(const struct port *port, char *entries, size_t room, size_t entry_size,
		     size_t *count)
{
	for (uint32_t index = 0; index < port->gid_count; index++) {
		struct ibv_gid_entry entry = gid_entry(port, index);

		if (gid_is_zero(&entry.gid))
			continue;
		if (*count == room)
			return refuse(
				EINVAL,
				"max_entries is %zu, but the port has more GIDs; gid_tbl_len is %d",
				room, port->attr.gid_tbl_len);
		copy_out(entries + (*count)++ * entry_size, entry_size, &entry, sizeof(entry));
	}
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t max_entries, uint32_t flags, size_t entry_size)
{
	size_t count = 0;
	int error = verb_enter(context, "ibv_query_gid_table");

	if (error)
		return -error;
	error = check_gid_request(flags, entry_size);
	if (!error)
		error = list_gids(&device_in(context)->port, (char *)entries, max_entries,
				  entry_size, &count);
	return verb_leave(context, error) ? -error : (ssize_t)count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (verb_enter(context, __func__))
		return -1;

	int error =
		check_index(port_num, index, device_in(context)->port.attr.pkey_tbl_len, "P_Key");

	if (!error)
		*pkey = htobe16(device_in(context)->model.pkeys[index]);
	return verb_leave(context, error) ? -1 : 0;
}

static int find_pkey(const struct device *device, uint16_t pkey, int *index)
{
	for (*index = 0; *index < device->port.attr.pkey_tbl_len; ++*index)
		if (device->model.pkeys[*index] == pkey)
			return 0;
	return refuse(ENOENT, "the port has no P_Key %#06x", pkey);
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	int index = -1;

	if (verb_enter(context, __func__))
		return -1;

	int error = port_check_number(port_num);

	if (!error)
		error = find_pkey(device_in(context), be16toh(pkey), &index);
	return verb_leave(context, error) ? -1 : index;
}

/* The clock of completion timestamps. Like a card's, it is all in tv_nsec. */
static int query_clock(UNUSED struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return refuse(EINVAL, "comp_mask %#x has unknown bits", values->comp_mask);
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)clock_now() };
	return 0;
}

void query_set_operations(struct verbs_context *verbs)
{
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_clock;
}
