#include "service/socket_group.h"

#include <errno.h>
#include <linux/filter.h>
#include <sys/socket.h>

#include "link/udp.h"
#include "util/local.h"
#include "wire/frame.h"
#include "wire/packet.h"

static int attach_filter(const struct socket_group *group)
{
	static struct sock_filter code[BPF_MAXINSNS];
	struct sock_filter *at = code;

	/* The filter sees the UDP payload. One too short to load from goes to seat 0. */
	*at++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BTH_DEST_QP_OFFSET);
	*at++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QP_NUMBER_MASK);
	*at++ = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, group->block_shift);
	for (uint32_t i = 0; i < group->block_count; i++) {
		const struct steering *entry = &group->blocks[i];

		*at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, entry->block, 0, 1);
		*at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, entry->seat);
	}
	*at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);

	struct sock_fprog program = { at - code, code };

	if (setsockopt(group->seats[0].socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
		       sizeof(program)))
		return errno;
	return 0;
}

/*
 * When just one socket hears an IPv4 group, recent kernels treat its packets as unicast, and steer
 * them. So seat 0 hears every group too, and discards what it gets before anyone is woken.
 */
static int discard_multicast(int socket)
{
	/* This kind of filter sees the UDP header too. It lets a runt through, to be counted. */
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, UDP_HEADER_BYTES + BTH_BYTES, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, UDP_HEADER_BYTES + BTH_DEST_QP_OFFSET),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QP_NUMBER_MASK),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MULTICAST_QP, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
	};
	struct sock_fprog program = { ARRAY_SIZE(code), code };

	udp_socket_hear_multicast(socket, true);
	return setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) ? errno
											   : 0;
}

static int add_seat(struct socket_group *group)
{
	if (group->seat_count == GROUP_MAX_SEATS)
		return EUSERS;

	int socket = udp_socket_open(group->interface, group->seat_count == 0);

	if (socket < 0)
		return errno;
	group->seats[group->seat_count++] = (struct seat){ socket, false };
	return 0;
}

int group_open(struct socket_group *group, unsigned interface, unsigned block_shift)
{
	group->interface = interface;
	group->block_shift = block_shift;

	int error = add_seat(group);

	/* The kernel has no group, to attach a filter to, until a second socket joins. */
	if (!error)
		error = add_seat(group);
	if (!error)
		error = attach_filter(group);
	if (!error)
		error = discard_multicast(group->seats[0].socket);
	if (error)
		group_close(group);
	group->seats[0].is_taken = !error;
	return error;
}

int group_take_seat(struct socket_group *group, uint32_t *seat)
{
	uint32_t place = 0;

	while (place < group->seat_count && group->seats[place].is_taken)
		place++;

	int error = place == group->seat_count ? add_seat(group) : 0;

	if (error)
		return error;
	while (recv(group->seats[place].socket, NULL, 0, MSG_DONTWAIT) >= 0)
		continue;
	group->seats[place].is_taken = true;
	*seat = place;
	return 0;
}

int group_steer(struct socket_group *group, uint32_t block, uint32_t seat)
{
	uint32_t i = 0;

	while (i < group->block_count && group->blocks[i].block != block)
		i++;
	if (i == GROUP_MAX_BLOCKS)
		return EUSERS;
	group->block_count += i == group->block_count;
	group->blocks[i] = (struct steering){ block, seat };
	return attach_filter(group);
}

void group_leave_seat(struct socket_group *group, uint32_t seat)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < group->block_count; i++)
		if (group->blocks[i].seat != seat)
			group->blocks[kept++] = group->blocks[i];
	group->block_count = kept;
	attach_filter(group);
	udp_socket_hear_multicast(group->seats[seat].socket, false);
	group->seats[seat].is_taken = false;
}

void group_close(struct socket_group *group)
{
	while (group->seat_count)
		close_descriptor(&group->seats[--group->seat_count].socket);
	group->block_count = 0;
}
