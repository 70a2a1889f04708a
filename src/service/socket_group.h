/*
 * The sockets that share UDP port 4791, and the filter that steers each packet to one of them by
 * its destination QP number. The filter names a socket by its place in the group, and closing one
 * would renumber the rest, so none is closed until all are. Seat 0 gets whatever is not steered.
 */
#pragma once

#include "util/compiler.h"

/* A filter holds 4096 instructions, and each block takes two. */
#define GROUP_MAX_BLOCKS 2000
#define GROUP_MAX_SEATS GROUP_MAX_BLOCKS

/* Zeroed memory is a closed group. */
struct socket_group {
	unsigned interface, block_shift;
	uint32_t seat_count, block_count;
	struct seat {
		int socket;
		bool is_taken;
	} seats[GROUP_MAX_SEATS];
	struct steering {
		uint32_t block, seat;
	} blocks[GROUP_MAX_BLOCKS];
};

/* Each of these three returns 0 or an errno value. Opening takes seat 0. */
int group_open(struct socket_group *group, unsigned interface, unsigned block_shift);
/* The seat's socket is empty, and remains the group's. */
int group_take_seat(struct socket_group *group, uint32_t *seat);
int group_steer(struct socket_group *group, uint32_t block, uint32_t seat);

void group_leave_seat(struct socket_group *group, uint32_t seat);
void group_close(struct socket_group *group);
