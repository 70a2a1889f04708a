/* What the benchmark's programs share. Each prints one number, or exits with a message. */
#pragma once

#include <err.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/compiler.h"

static inline void *must_have(void *made, const char *call)
{
	if (!made)
		err(1, "%s", call);
	return made;
}

#define must(call) must_have(call, #call)
#define must_succeed(call) ((call) ? err(1, "%s", #call) : (void)0)

static inline double per_second(uint64_t count, uint64_t since)
{
	return (double)count * SECOND / (double)(clock_now() - since);
}

static inline void pin_to_core(int number)
{
	cpu_set_t core;

	CPU_ZERO(&core);
	CPU_SET(number, &core);
	must_succeed(sched_setaffinity(0, sizeof(core), &core));
}

/* As fork(), leaving the parent on core 0 and the child on core 1. */
static inline pid_t fork_pinned(void)
{
	pid_t child = fork();

	must_succeed(child < 0);
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	pin_to_core(!child);
	return child;
}

/* The parent prints the result once the child has succeeded. Returns the exit status. */
static inline int finish_pair(pid_t child, double result)
{
	int status = 0;

	if (child && waitpid(child, &status, 0) == child && !status)
		printf("%g\n", result);
	return status != 0;
}

/* The address of this very port. */
static inline struct ibv_ah_attr own_address(struct ibv_context *context)
{
	struct ibv_ah_attr address = { .dlid = 1, .is_global = 1, .port_num = 1 };

	must_succeed(ibv_query_gid(context, 1, 0, &address.grh.dgid));
	return address;
}

/* Brings an RC QP to RTS, with a peer on this host. */
static inline void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .path_mtu = IBV_MTU_4096,
				    .dest_qp_num = peer,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .ah_attr = own_address(qp->context),
				    .min_rnr_timer = 12,
				    .port_num = 1,
				    .timeout = 14,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	must_succeed(ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	must_succeed(ibv_modify_qp(qp, &attr,
				   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					   IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	must_succeed(ibv_modify_qp(qp, &attr,
				   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					   IBV_QP_MAX_QP_RD_ATOMIC));
}
