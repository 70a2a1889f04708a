/* The report of `anyverbs subnet check`. */
#include "cli/command.h"
#include "cli/subnet.h"
#include "subnet/cycle.h"

static void print_connection(const struct subnet_connection *connection)
{
	printf("QP %#x of process %d, from LID %u to QP %#x at LID %u on SL %u", connection->qp,
	       connection->pid, connection->slid, connection->dest_qp, connection->dlid,
	       connection->sl);
}

static bool check_sl(const struct subnet *subnet, const struct subnet_connection *connection)
{
	struct path_query query = { .slid = connection->slid,
				    .dlid = connection->dlid,
				    .pkey = connection->pkey };
	struct ibv_path_record path;
	bool has_path = subnet_find_path(subnet, &query, &path);

	if (has_path && path_record_sl(&path) == connection->sl)
		return true;
	fputs(has_path ? "wrong SL: " : "no path: ", stdout);
	print_connection(connection);
	if (has_path)
		printf("; its path has SL %u", path_record_sl(&path));
	putchar('\n');
	return false;
}

static void print_loop(const struct torus *torus, const struct subnet_connection *connections,
		       const struct cycle_step *steps, size_t length)
{
	printf("credit loop of %zu links, each held by a QP that waits for the next:\n", length);
	for (size_t i = 0; i < length; i++) {
		struct torus_channel channel = torus_channel(torus, steps[i].channel);

		printf("  link %u->%u lane %u: ", channel.from, channel.to, channel.lane);
		print_connection(&connections[steps[i].flow]);
		putchar('\n');
	}
}

static size_t check_loops(const struct torus *torus, const struct subnet_connection *connections,
			  size_t count)
{
	struct dependencies *graph = dependencies_create(torus);
	const struct cycle_step *steps;
	size_t loops = 0;

	if (!graph)
		die("out of memory");
	for (uint32_t i = 0; i < count; i++)
		if (torus_has(torus, connections[i].slid) && torus_has(torus, connections[i].dlid))
			dependencies_add(graph, connections[i].slid, connections[i].dlid,
					 (uint8_t)connections[i].sl, i);
	for (size_t length; (length = dependencies_next_cycle(graph, &steps)); loops++)
		print_loop(torus, connections, steps, length);
	dependencies_destroy(graph);
	return loops;
}

bool subnet_check(const struct subnet *subnet, const struct subnet_connection *connections,
		  size_t count)
{
	size_t wrong = 0, loops = 0;

	for (size_t i = 0; i < count; i++)
		wrong += !check_sl(subnet, &connections[i]);
	if (subnet->kind == SUBNET_TORUS)
		loops = check_loops(&subnet->torus, connections, count);
	printf("%s: connected QPs %zu, off their path's SL %zu, ", subnet->name, count, wrong);
	if (subnet->kind == SUBNET_RECORDS)
		puts("credit loops unknown (path records do not give the routes)");
	else
		printf("credit loops %zu\n", loops);
	return !wrong && !loops;
}
