/* bench_mpi ping-pong|all-reduce BYTES COUNT: microseconds one way, or for one all-reduce. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, bytes;
static char *mine, *theirs;

static void ping_pong(void)
{
	if (rank == 0)
		MPI_Send(mine, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(theirs, bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(mine, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static void all_reduce(void)
{
	MPI_Allreduce(mine, theirs, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM,
		      MPI_COMM_WORLD);
}

int main(int count, char **arguments)
{
	if (count != 4)
		errx(2, "usage: bench_mpi ping-pong|all-reduce BYTES COUNT");
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);

	void (*operation)(void) = strcmp(arguments[1], "ping-pong") == 0 ? ping_pong : all_reduce;
	long times = strtol(arguments[3], NULL, 0);
	double start = 0;

	bytes = (int)strtol(arguments[2], NULL, 0);
	mine = malloc(bytes);
	theirs = malloc(bytes);
	if (!mine || !theirs)
		err(1, "malloc");
	memset(mine, 0x3f, bytes);
	for (long i = -times / 10; i < times; i++) {
		if (i == 0)
			start = MPI_Wtime();
		operation();
	}
	if (rank == 0)
		printf("%g\n", (MPI_Wtime() - start) * 1e6 / (double)times /
				       (operation == ping_pong ? 2 : 1));
	return MPI_Finalize();
}
