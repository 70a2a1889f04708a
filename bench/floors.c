/*
 * What the machine can do with no RDMA in the way, between two processes on cores 0 and 1.
 *
 *	bench_floors line		microseconds to hand a cache line to the other core
 *	bench_floors proc-mem		microseconds for a word written through /proc/PID/mem
 *	bench_floors wake		microseconds for a word written by a thread that must be
 *woken bench_floors ring BYTES		bytes a second copied into a ring and out of it
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "support.h"

enum {
	CHUNK = 32768,
	CHUNKS = 16
};

#define RING_TRAFFIC (UINT64_C(4) << 30)

struct line {
	alignas(2 * CACHE_LINE) _Atomic uint64_t value;
};

static struct {
	struct line lines[2];
	alignas(4096) char chunks[CHUNKS][CHUNK];
} * shared;

static int side;
static int bells[2], peer_memory;
static struct line own; /* at one address in both processes */

static void spin_until(struct line *line, uint64_t value)
{
	while (atomic_load_explicit(&line->value, memory_order_acquire) < value)
		continue;
}

static void tell_by_line(uint64_t value)
{
	atomic_store_explicit(&shared->lines[!side].value, value, memory_order_release);
}

static void tell_by_proc_mem(uint64_t value)
{
	if (pwrite(peer_memory, &value, sizeof(value), (off_t)&own) != sizeof(value))
		err(1, "pwrite");
}

static void tell_by_waking(UNUSED uint64_t value)
{
	eventfd_write(bells[!side], 1);
}

static void *answer_bell(UNUSED void *argument)
{
	for (eventfd_t rings; eventfd_read(bells[side], &rings) == 0;)
		atomic_fetch_add(&own.value, rings);
	return NULL;
}

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The median of many short runs, one way, as perftest reports it. */
static double ping_pong(void (*tell)(uint64_t), struct line *inbox, int trips)
{
	uint64_t times[101], value = 0;
	size_t middle = ARRAY_SIZE(times) / 2;

	for (size_t run = 0; run < ARRAY_SIZE(times); run++) {
		uint64_t start = clock_now();

		for (int trip = 0; trip < trips; trip++) {
			if (side == 0)
				tell(value + 1);
			spin_until(inbox, ++value);
			if (side == 1)
				tell(value);
		}
		times[run] = clock_now() - start;
	}
	qsort(times, ARRAY_SIZE(times), sizeof(*times), compare);
	return (double)times[middle] / (2.0 * trips * MICROSECOND);
}

static double stream(size_t size)
{
	char *buffer =
		memset(must(aligned_alloc(4096, round_up(size, CHUNK))), 1, round_up(size, CHUNK));
	uint64_t start = clock_now();

	for (uint64_t chunk = 0; chunk < RING_TRAFFIC / CHUNK; chunk++) {
		char *ours = buffer + chunk * CHUNK % round_up(size, CHUNK);

		if (side == 0) {
			spin_until(&shared->lines[0], chunk < CHUNKS ? 0 : chunk - CHUNKS + 1);
			memcpy(shared->chunks[chunk % CHUNKS], ours, CHUNK);
		} else {
			spin_until(&shared->lines[1], chunk + 1);
			memcpy(ours, shared->chunks[chunk % CHUNKS], CHUNK);
		}
		tell_by_line(chunk + 1);
	}
	free(buffer);
	return per_second(RING_TRAFFIC, start);
}

static double measure(const char *floor, const char *size, pid_t peer)
{
	char name[32];
	pthread_t thread;

	if (strcmp(floor, "line") == 0)
		return ping_pong(tell_by_line, &shared->lines[side], 200);
	if (strcmp(floor, "ring") == 0 && size)
		return stream(strtoull(size, NULL, 0));
	if (strcmp(floor, "wake") == 0) {
		pthread_create(&thread, NULL, answer_bell, NULL);
		return ping_pong(tell_by_waking, &own, 5);
	}
	if (strcmp(floor, "proc-mem") != 0)
		errx(2, "the floors are line, proc-mem, wake and ring BYTES");
	snprintf(name, sizeof(name), "/proc/%d/mem", peer);
	peer_memory = open(name, O_RDWR);
	return ping_pong(tell_by_proc_mem, &own, 500);
}

int main(int count, char **arguments)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	bells[0] = eventfd(0, 0);
	bells[1] = eventfd(0, 0);

	pid_t child = fork_pinned();

	side = !child;

	double result = measure(count > 1 ? arguments[1] : "", count > 2 ? arguments[2] : NULL,
				child ? child : getppid());

	return finish_pair(child, result);
}
