/*
 * bench_paths NODES: prints the median time of one rdma_getaddrinfo() path look-up, in
 *microseconds, to random nodes whose paths have each been asked for once.
 *
 *	anyverbs run --subnet torus:10 bench_paths 10
 *	anyverbs run --subnet torus:100x100 bench_paths 10000
 *	anyverbs run --subnet torus:100x100 --path-cache 0 bench_paths 10000
 */
#include <err.h>
#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/clock.h"
#include "util/random.h"

enum {
	LOOK_UPS = 50000
};

static uint64_t time_look_up(uint64_t dlid)
{
	struct ibv_path_record wanted = { .dlid = htobe16((uint16_t)dlid) };
	struct rdma_addrinfo hints = { .ai_route = &wanted, .ai_route_len = sizeof(wanted) }, *info;
	uint64_t start = clock_now();

	if (rdma_getaddrinfo(NULL, NULL, &hints, &info) || !info->ai_route_len)
		errx(1, "there is no path to LID %u", (unsigned)dlid);
	rdma_freeaddrinfo(info);
	return clock_now() - start;
}

static int rising(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

int main(int count, char **arguments)
{
	static uint64_t times[LOOK_UPS];
	uint64_t nodes = count == 2 ? strtoul(arguments[1], NULL, 10) : 0, seed = 1;

	if (!nodes)
		errx(2, "usage: bench_paths NODES");
	for (uint64_t lid = 1; lid <= nodes; lid++)
		time_look_up(lid);
	for (int i = 0; i < LOOK_UPS; i++)
		times[i] = time_look_up(1 + random_below(&seed, nodes));
	qsort(times, LOOK_UPS, sizeof(times[0]), rising);

	uint64_t median = times[LOOK_UPS / 2];

	printf("%.3f\n", (double)median / (double)MICROSECOND);
	return 0;
}
