#include "util/timer.h"

static void attach(struct timer **link, struct timer *timer)
{
	*link = timer;
	if (timer)
		timer->link = link;
}

/* Joins two heaps. The caller sets the result's link and sibling. */
static struct timer *meld(struct timer *a, struct timer *b)
{
	if (!a || !b)
		return a ? a : b;

	struct timer *parent = b->deadline < a->deadline ? b : a;
	struct timer *child = parent == a ? b : a;

	attach(&child->sibling, parent->child);
	attach(&parent->child, child);
	return parent;
}

/* Melding neighbours first, then the pairs from last to first, keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
	struct timer *pairs = NULL, *heap = NULL;

	while (first) {
		struct timer *second = first->sibling;
		struct timer *rest = second ? second->sibling : NULL;
		struct timer *pair = meld(first, second);

		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct timer *rest = pairs->sibling;

		heap = meld(heap, pairs);
		pairs = rest;
	}
	return heap;
}

static void insert(struct timers *timers, struct timer *heap)
{
	attach(&timers->earliest, meld(timers->earliest, heap));
	if (timers->earliest)
		timers->earliest->sibling = NULL;
}

void timer_stop(struct timers *timers, struct timer *timer)
{
	if (!timer->link)
		return;
	attach(timer->link, timer->sibling);
	insert(timers, meld_siblings(timer->child));
	timer->link = NULL;
	timer->child = timer->sibling = NULL;
}

void timer_start(struct timers *timers, struct timer *timer, uint64_t deadline)
{
	timer_stop(timers, timer);
	timer->deadline = deadline;
	insert(timers, timer);
}

struct timer *timers_pop(struct timers *timers, uint64_t now)
{
	struct timer *timer = timers->earliest;

	if (!timer || timer->deadline > now)
		return NULL;
	timer_stop(timers, timer);
	return timer;
}
