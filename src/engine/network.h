/*
 * The engine's side of --network: its UDP link, its share in port 4791, and its watch on the
 * interface. Every call holds the engine lock, and all but the first three need `is_open`.
 */
#pragma once

#include "control/control.h"
#include "link/udp.h"

struct engine;

struct network {
	bool is_open;
	uint32_t poll_cost; /* what it adds to a poll, in polls of the rings; 0 while closed */
	struct udp_link link;
	struct control_user user;
	uint32_t steered; /* how many of the board's blocks the service has been told of */

	/* The link's socket. It wakes the thread only when armed, and then only once. */
	struct watch arrivals;
	bool is_armed;
	uint64_t stays_armed_until;          /* even while the program polls */
	uint32_t packets, packets_looked_at; /* sent and received; they wrap */

	struct watch changes; /* netlink */
};

/* Opens the network if the settings ask for it. Returns 0 or a refusal. */
int network_open(struct engine *engine);
/* Both are harmless if it is not open. The second is for a forked child. */
void network_close(struct engine *engine);
void network_drop(struct engine *engine);

/* Sees that packets for every leased QP number reach this process. Returns 0 or a refusal. */
int network_steer(struct engine *engine);

/* One round of arrivals. Returns whether there were any. */
bool network_poll(struct engine *engine);
/* Gives the transport all that has arrived by now. */
void network_drain(struct engine *engine);
/* Before an unlock: sends what cannot wait. Returns whether a sleeping thread must wake. */
bool network_settle(struct engine *engine);
/* Part of a poller's look around. */
void network_look(struct engine *engine);

/* The thread's part: before it sleeps, before it stands by, and when polling has stopped. */
void network_sleep(struct engine *engine);
void network_stand_by(struct engine *engine);
void network_take_over(struct engine *engine);
