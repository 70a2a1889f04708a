#include "util/names.h"

#include <infiniband/verbs.h>

const char *qp_state_name(unsigned state)
{
	static const char *const names[] = {
		[IBV_QPS_RESET] = "RESET", [IBV_QPS_INIT] = "INIT", [IBV_QPS_RTR] = "RTR",
		[IBV_QPS_RTS] = "RTS",     [IBV_QPS_SQD] = "SQD",   [IBV_QPS_SQE] = "SQE",
		[IBV_QPS_ERR] = "ERR",
	};

	return name_in(names, state);
}

const char *qp_type_name(unsigned type)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_RAW_PACKET] = "raw packet",
		[IBV_QPT_XRC_SEND] = "XRC send",
		[IBV_QPT_XRC_RECV] = "XRC receive",
	};

	return type == IBV_QPT_DRIVER ? "SRD" : name_in(names, type);
}
