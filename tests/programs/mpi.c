/* An MPI job that checks every value, of point-to-point messages and of collectives. */
#include <mpi.h>
#include <stdio.h>

enum {
	MOST_RANKS = 8,
	LARGEST = 1 << 18, /* values in a message: well past any eager limit */
};

static int rank, ranks;
static int out[MOST_RANKS * LARGEST], in[MOST_RANKS * LARGEST];

static int value(int from, int to, int index)
{
	return from * 1000003 + to * 7919 + index;
}

static void prepare(int *values, int to, int count)
{
	for (int i = 0; i < count; i++)
		values[i] = value(rank, to, i);
}

static void require(const char *step, int index, int found, int expected)
{
	if (found == expected)
		return;
	fprintf(stderr, "rank %d, %s: value %d is %d, not %d\n", rank, step, index, found,
		expected);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Also spoils the values, so that no later step passes on them. */
static void verify(const char *step, int *values, int from, int to, int count)
{
	for (int i = 0; i < count; i++) {
		require(step, i, values[i], value(from, to, i));
		values[i] = -1;
	}
}

static void pass_round_the_ring(int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

	prepare(out, next, count);
	MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	verify("sendrecv", in, previous, rank, count);
}

static void broadcast(int count)
{
	int root = count % ranks;

	if (rank == root)
		prepare(in, 0, count);
	MPI_Bcast(in, count, MPI_INT, root, MPI_COMM_WORLD);
	verify("bcast", in, root, 0, count);
}

static void sum(int count)
{
	prepare(out, 0, count);
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		int expected = 0;

		for (int from = 0; from < ranks; from++)
			expected += value(from, 0, i);
		require("allreduce", i, in[i], expected);
	}
}

static void exchange_with_all(int count)
{
	for (int to = 0; to < ranks; to++)
		prepare(&out[to * count], to, count);
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		verify("alltoall", &in[from * count], from, rank, count);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks > MOST_RANKS)
		MPI_Abort(MPI_COMM_WORLD, 2);
	for (int count = 1; count <= LARGEST; count *= 8) {
		pass_round_the_ring(count);
		broadcast(count);
		sum(count);
		exchange_with_all(count);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks checked every value\n", ranks);
	return MPI_Finalize();
}
