/* Address handles. */
#include "verbs/verb.h"
#include "wire/grh.h"

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	uint64_t asked = settings()->path_sl ? clock_now() : 0;
	struct ibv_ah_attr address = *attr;

	if (verb_enter(pd->context, __func__))
		return NULL;
	if (asked)
		engine_use_path_sl(context_engine(to_context(pd->context)), &address, 0, asked);
	return verb_leave_with(pd->context, engine_create_ah(to_pd(pd), &address));
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return verb_destroy(&to_ah(ah)->object, __func__);
}

static int reverse_route(const struct port *port, const struct ibv_grh *grh,
			 struct ibv_ah_attr *attr)
{
	struct route route;

	if (!grh || !grh_decode((const uint8_t *)grh, port_uses_ip(port), &route))
		return refuse(EPROTONOSUPPORT,
			      "grh must point to the first 40 bytes of the datagram's receive");

	int index = port_find_gid(port, &route.dgid);

	if (index < 0)
		return refuse(ENOENT, "the datagram went to %s, which is no GID of this port",
			      gid_format(&route.dgid).text);
	attr->is_global = 1;
	attr->grh = (struct ibv_global_route){ .dgid = route.sgid,
					       .flow_label = route.flow_label,
					       .sgid_index = index,
					       .hop_limit = UINT8_MAX,
					       .traffic_class = route.traffic_class };
	return 0;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	if (verb_enter(context, __func__))
		return -1;

	int error = port_check_number(port_num);

	*ah_attr = (struct ibv_ah_attr){ .dlid = wc->slid,
					 .sl = wc->sl,
					 .src_path_bits = wc->dlid_path_bits,
					 .port_num = port_num };
	if (!error && wc->wc_flags & IBV_WC_GRH)
		error = reverse_route(&to_context(context)->device->port, grh, ah_attr);
	return verb_leave(context, error) ? -1 : 0;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : ibv_create_ah(pd, &attr);
}
