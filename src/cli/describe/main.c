/* Describes this process's device for `anyverbs devices`, through the public verbs alone. */
#include <endian.h>
#include <err.h>
#include <infiniband/verbs_ext.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/names.h"
#include "util/route.h"
#include "util/settings.h"

#define row(name, format, ...) printf("  %-20s" format "\n", name, __VA_ARGS__)

static void describe_gids(struct ibv_context *context, uint8_t port, int count)
{
	for (int index = 0; index < count; index++) {
		char name[24], interface[IF_NAMESIZE] = "";
		struct ibv_gid_entry entry;

		if (ibv_query_gid_ex(context, port, index, &entry, 0))
			continue;
		snprintf(name, sizeof(name), "gid %d", index);
		if (if_indextoname(entry.ndev_ifindex, interface))
			row(name, "%s on %s", gid_format(&entry.gid).text, interface);
		else
			row(name, "%s", gid_format(&entry.gid).text);
	}
}

static void describe_port(struct ibv_context *context, uint8_t number)
{
	static const char *const link_layers[] = {
		[IBV_LINK_LAYER_UNSPECIFIED] = "unspecified",
		[IBV_LINK_LAYER_INFINIBAND] = "InfiniBand",
		[IBV_LINK_LAYER_ETHERNET] = "Ethernet",
	};
	struct ibv_port_attr_ex port = { .comp_mask = IBV_QUERY_PORT_EX_ALL };

	if (ibv_query_port_ex(context, number, &port))
		err(EXIT_FAILURE, "cannot query port %u", number);
	row("port", "%u (%s)", number, ibv_port_state_str(port.state));
	row("link_layer", "%s", name_in(link_layers, port.link_layer));
	row("active_mtu", "%u", 128u << port.active_mtu);
	row("max_datagram_size", "%u", port.max_datagram_size);
	row("max_msg_sz", "%u", port.max_msg_sz);
	if (port.lid)
		row("lid", "%u", port.lid);
	describe_gids(context, number, port.gid_tbl_len);
}

int main(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[0] ? ibv_open_device(list[0]) : NULL;
	struct ibv_device_attr device;

	if (!context || ibv_query_device(context, &device))
		err(EXIT_FAILURE, "cannot open the device");
	printf("%s (--device %s)\n", ibv_get_device_name(list[0]),
	       device_kind_names[settings()->device]);
	row("node_guid", "%016" PRIx64, be64toh(device.node_guid));
	row("max_qp", "%d", device.max_qp);
	row("max_qp_wr", "%d", device.max_qp_wr);
	row("max_sge", "%d", device.max_sge);
	row("max_cqe", "%d", device.max_cqe);
	row("max_mr", "%d", device.max_mr);
	for (int port = 1; port <= device.phys_port_cnt; port++)
		describe_port(context, port);
	ibv_close_device(context);
	ibv_free_device_list(list);
	return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
