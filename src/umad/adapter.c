/* The device and its port, as libibumad describes them. */
#include <limits.h>
#include <stdio.h>

#include "umad/umad.h"

EXPORT int umad_init(void)
{
	return 0;
}

EXPORT int umad_done(void)
{
	return 0;
}

/* The process's one device, which outlives the list; or NULL if it has no management datagrams. */
static struct ibv_device *find_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_device *device = devices ? devices[0] : NULL;

	if (devices)
		ibv_free_device_list(devices);
	return device && device->transport_type == IBV_TRANSPORT_IB ? device : NULL;
}

static int check_name(const struct ibv_device *device, const char *name, int port)
{
	if (!device)
		return refuse(ENODEV, "this device has no management datagrams; use --device ib");
	if (name && strcmp(name, device->name) != 0)
		return refuse(ENODEV, "ca_name is \"%.64s\", but the only device is %s", name,
			      device->name);
	if (port != UMAD_ANY_PORT && port != UMAD_PORT)
		return refuse(ENODEV, "portnum is %d, but the device's only port is %d", port,
			      UMAD_PORT);
	return 0;
}

int adapter_open(const char *name, int port, struct ibv_context **context)
{
	struct ibv_device *device = find_device();
	int error = check_name(device, name, port);

	if (error)
		return error;
	*context = ibv_open_device(device);
	return *context ? 0 : refuse(errno, "cannot open %s: %s", device->name, strerror(errno));
}

static void copy_name(char name[UMAD_CA_NAME_LEN], const struct ibv_device *device)
{
	snprintf(name, UMAD_CA_NAME_LEN, "%.*s", UMAD_CA_NAME_LEN - 1, device->name);
}

/* Gives the first line of one of the device's files under /sys, or an empty string. */
static void read_file(const struct ibv_device *device, const char *name, char *text, int room)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", device->ibdev_path, name);
	file = fopen(path, "re");
	if (!file || !fgets(text, room, file))
		*text = '\0';
	text[strcspn(text, "\n")] = '\0';
	if (file)
		fclose(file);
}

static int describe_port(struct ibv_context *context, umad_port_t *port)
{
	struct ibv_port_attr attr;
	union ibv_gid gid;
	char rate[32];

	if (ibv_query_port(context, UMAD_PORT, &attr) || ibv_query_gid(context, UMAD_PORT, 0, &gid))
		return refuse(EIO, "cannot query the port: %s", strerror(errno));
	read_file(context->device, "ports/1/" SYS_PORT_RATE, rate, sizeof(rate));
	*port = (umad_port_t){ .portnum = UMAD_PORT,
			       .base_lid = attr.lid,
			       .lmc = attr.lmc,
			       .sm_lid = attr.sm_lid,
			       .sm_sl = attr.sm_sl,
			       .state = attr.state,
			       .phys_state = attr.phys_state,
			       .rate = (unsigned)strtoul(rate, NULL, 10),
			       .capmask = htobe32(attr.port_cap_flags),
			       .gid_prefix = gid.global.subnet_prefix,
			       .port_guid = gid.global.interface_id,
			       .pkeys_size = attr.pkey_tbl_len,
			       .pkeys = calloc(attr.pkey_tbl_len, sizeof(*port->pkeys)) };
	if (!port->pkeys)
		return refuse(ENOMEM, "no memory for the P_Key table");
	copy_name(port->ca_name, context->device);
	read_file(context->device, "ports/1/" SYS_PORT_LINK_LAYER, port->link_layer,
		  sizeof(port->link_layer));
	for (int i = 0; i < attr.pkey_tbl_len; i++)
		if (ibv_query_pkey(context, UMAD_PORT, i, &port->pkeys[i]) == 0)
			port->pkeys[i] = be16toh(port->pkeys[i]);
	return 0;
}

static int get_port(const char *name, int number, umad_port_t *port)
{
	struct ibv_context *context;
	int error = adapter_open(name, number, &context);

	if (error)
		return error;
	error = describe_port(context, port);
	ibv_close_device(context);
	return error;
}

EXPORT int umad_get_port(const char *ca_name, int portnum, umad_port_t *port)
{
	return UMAD_CALL(get_port(ca_name, portnum, port));
}

EXPORT int umad_release_port(umad_port_t *port)
{
	if (!port)
		return UMAD_CALL(refuse(ENODEV, "port is NULL"));
	free(port->pkeys);
	port->pkeys = NULL;
	return 0;
}

static int describe_adapter(struct ibv_context *context, umad_ca_t *ca)
{
	const struct ibv_device *device = context->device;
	struct ibv_device_attr attr;

	if (ibv_query_device(context, &attr))
		return refuse(EIO, "cannot query the device: %s", strerror(errno));

	umad_port_t *port = malloc(sizeof(*port));
	int error = port ? describe_port(context, port) : refuse(ENOMEM, "no memory for the port");

	if (error) {
		free(port);
		return error;
	}
	*ca = (umad_ca_t){ .node_type = device->node_type,
			   .numports = attr.phys_port_cnt,
			   .node_guid = attr.node_guid,
			   .system_guid = attr.sys_image_guid,
			   .ports[UMAD_PORT] = port };
	copy_name(ca->ca_name, device);
	read_file(device, SYS_CA_FW_VERS, ca->fw_ver, sizeof(ca->fw_ver));
	read_file(device, SYS_CA_TYPE, ca->ca_type, sizeof(ca->ca_type));
	read_file(device, SYS_CA_HW_VERS, ca->hw_ver, sizeof(ca->hw_ver));
	return 0;
}

static int get_adapter(const char *name, umad_ca_t *ca)
{
	struct ibv_context *context;
	int error = adapter_open(name, UMAD_ANY_PORT, &context);

	if (error)
		return error;
	error = describe_adapter(context, ca);
	ibv_close_device(context);
	return error;
}

EXPORT int umad_get_ca(const char *ca_name, umad_ca_t *ca)
{
	return UMAD_CALL(get_adapter(ca_name, ca));
}

EXPORT int umad_release_ca(umad_ca_t *ca)
{
	if (!ca)
		return UMAD_CALL(refuse(ENODEV, "ca is NULL"));
	if (ca->ports[UMAD_PORT])
		umad_release_port(ca->ports[UMAD_PORT]);
	free(ca->ports[UMAD_PORT]);
	ca->ports[UMAD_PORT] = NULL;
	return 0;
}

/* The list goes by port number, so its first entry is 0. */
static int get_guids(const char *name, __be64 *guids, int room)
{
	umad_port_t port;

	if (guids && room <= UMAD_PORT)
		return refuse(ENOMEM, "max is %d, but the list takes %d", room, UMAD_PORT + 1);

	int error = get_port(name, UMAD_PORT, &port);

	if (error)
		return error;
	if (guids) {
		guids[0] = 0;
		guids[UMAD_PORT] = port.port_guid;
	}
	return umad_release_port(&port);
}

EXPORT int umad_get_ca_portguids(const char *ca_name, __be64 *portguids, int max)
{
	int result = UMAD_CALL(get_guids(ca_name, portguids, max));

	return result || !portguids ? result : UMAD_PORT + 1;
}

EXPORT int umad_get_cas_names(char cas[][UMAD_CA_NAME_LEN], int max)
{
	const struct ibv_device *device = find_device();

	if (!device || max < 1)
		return 0;
	copy_name(cas[0], device);
	return 1;
}

/* Callers tell an empty list from a failure by errno. */
EXPORT struct umad_device_node *umad_get_ca_device_list(void)
{
	const struct ibv_device *device = find_device();
	struct umad_device_node *node = device ? calloc(1, sizeof(*node)) : NULL;

	if (node)
		node->ca_name = device->name;
	errno = device && !node ? ENOMEM : 0;
	return node;
}

EXPORT void umad_free_ca_device_list(struct umad_device_node *head)
{
	while (head) {
		struct umad_device_node *next = head->next;

		free(head);
		head = next;
	}
}

EXPORT int umad_sort_ca_device_list(struct umad_device_node **head, UNUSED size_t size)
{
	struct umad_device_node *rest = *head;

	for (*head = NULL; rest;) {
		struct umad_device_node *node = rest, **place = head;

		rest = node->next;
		while (*place && strcmp((*place)->ca_name, node->ca_name) <= 0)
			place = &(*place)->next;
		node->next = *place;
		*place = node;
	}
	return 0;
}

static int find_pair(const char *name, int port, struct umad_ca_pair *pair)
{
	const struct ibv_device *device = find_device();
	int error = check_name(device, name, port);

	if (error)
		return error;
	*pair = (struct umad_ca_pair){ .smi_preferred_port = UMAD_PORT,
				       .gsi_preferred_port = UMAD_PORT };
	copy_name(pair->smi_name, device);
	copy_name(pair->gsi_name, device);
	return 0;
}

EXPORT int umad_get_smi_gsi_pair_by_ca_name(const char *devname, uint8_t portnum,
					    struct umad_ca_pair *ca_pair,
					    UNUSED unsigned enforce_smi)
{
	return UMAD_CALL(find_pair(devname, portnum, ca_pair));
}

EXPORT int umad_get_smi_gsi_pairs(struct umad_ca_pair cas[], size_t max)
{
	return max && UMAD_CALL(find_pair(NULL, UMAD_ANY_PORT, cas)) == 0;
}

EXPORT int umad_get_issm_path(UNUSED const char *ca_name, UNUSED int portnum, UNUSED char path[],
			      UNUSED int max)
{
	return UMAD_CALL(refuse(EOPNOTSUPP, "the subnet has its manager; to change the subnet, use "
					    "`anyverbs subnet set`"));
}
