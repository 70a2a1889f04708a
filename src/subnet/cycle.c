#include "subnet/cycle.h"

#include <stdlib.h>

struct vertex {
	/* A channel can lead only to the exits of the switch at its end. */
	uint32_t flows[TORUS_EXITS]; /* for each exit, one flow that goes on by it */
	uint16_t exits;              /* a bit for each exit in use that the search has yet to try */
	uint32_t depth;              /* its place on the trail, from 1; 0 while it is off it */
};

struct dependencies {
	struct torus torus;
	uint32_t count, root;
	size_t depth;
	struct cycle_step *trail; /* of the depth-first search */
	struct vertex channels[];
};

struct dependencies *dependencies_create(const struct torus *torus)
{
	size_t count = torus_size(torus) * TORUS_EXITS;
	struct dependencies *graph = calloc(1, sizeof(*graph) + count * sizeof(struct vertex));

	if (!graph)
		return NULL;
	graph->torus = *torus;
	graph->count = (uint32_t)count;
	graph->trail = calloc(count, sizeof(*graph->trail));
	if (graph->trail)
		return graph;
	free(graph);
	return NULL;
}

void dependencies_destroy(struct dependencies *graph)
{
	free(graph->trail);
	free(graph);
}

void dependencies_add(struct dependencies *graph, uint16_t slid, uint16_t dlid, uint8_t sl,
		      uint32_t flow)
{
	struct torus_walk walk = torus_walk(&graph->torus, slid, dlid, sl);
	struct vertex *held = NULL;
	uint32_t channel;

	while (torus_step(&walk, &channel)) {
		if (held) {
			held->exits |= 1u << channel % TORUS_EXITS;
			held->flows[channel % TORUS_EXITS] = flow;
		}
		held = &graph->channels[channel];
	}
}

static void advance(struct dependencies *graph, uint32_t channel)
{
	graph->trail[graph->depth++].channel = channel;
	graph->channels[channel].depth = (uint32_t)graph->depth;
}

/* A channel that leaves the trail has no exits left, so coming to it again leads nowhere. */
static void retreat(struct dependencies *graph)
{
	struct vertex *vertex = &graph->channels[graph->trail[--graph->depth].channel];

	vertex->depth = 0;
	vertex->exits = 0;
}

/* Uses up one dependency of the trail's last channel, and returns the channel that it leads to. */
static uint32_t take_exit(struct dependencies *graph, struct cycle_step *last)
{
	struct vertex *vertex = &graph->channels[last->channel];
	uint32_t way = (uint32_t)__builtin_ctz(vertex->exits);

	vertex->exits &= vertex->exits - 1;
	last->flow = vertex->flows[way];
	return (torus_channel(&graph->torus, last->channel).to - 1u) * TORUS_EXITS + way;
}

size_t dependencies_next_cycle(struct dependencies *graph, const struct cycle_step **steps)
{
	while (graph->depth || graph->root < graph->count) {
		if (!graph->depth)
			advance(graph, graph->root++);

		struct cycle_step *last = &graph->trail[graph->depth - 1];

		if (!graph->channels[last->channel].exits) {
			retreat(graph);
			continue;
		}

		uint32_t next = take_exit(graph, last);
		size_t start = graph->channels[next].depth, end = graph->depth;

		if (!start) {
			advance(graph, next);
			continue;
		}
		while (graph->depth >= start)
			retreat(graph);
		*steps = &graph->trail[start - 1];
		return end - start + 1;
	}
	return 0;
}
