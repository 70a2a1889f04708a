/*
 * This process's fault rules, and the decisions that they make. A decision depends only on the
 * seed, the rule's place in the list, and how many events the rule has matched. The rules outlive
 * the device, which a program may close and open again. Everything here is thread-safe.
 */
#pragma once

#include <stdatomic.h>

#include "util/fault_rule.h"

/* The rules as `anyverbs status` reads them from the board. */
struct fault_report {
	uint32_t count;
	struct {
		char text[FAULT_TEXT_SIZE];
		uint64_t matched, fired;
	} rules[MAX_FAULT_RULES];
};

/* Something that a rule might strike: a packet, a request or a call. */
struct fault_event {
	const char *call;
	uint32_t qp, qp_serial;
	enum fault_opcode opcode;
	uint64_t bytes; /* that would be locked in all */
};

enum {
	FAULTS_PORT_DOWN = 1 << 0,
	FAULTS_DEVICE_DEAD = 1 << 1,
};

/* The FAULT_BIT of each kind that has a rule, and what the rules have done to the device. */
extern _Atomic unsigned faults_kinds, faults_condition;
/* When the port comes back, or NEVER. Under the engine's lock, but it outlives an engine too. */
extern uint64_t faults_port_up_at;

/* Takes the rules from the settings, the first time. */
void faults_load(void);
/* Returns false, and adds none, if they are invalid or too many. */
bool faults_add(const char *text);
void faults_clear(void);
/* Keeps `report` up to date from now on, unless it is NULL. */
void faults_report_to(struct fault_report *report);

/* Shows the event to each rule of this kind. If any fires, copies the first and returns true. */
bool faults_fire(enum fault_kind kind, const struct fault_event *event, struct fault_rule *fired);
/* The same for FAULT_CALL, outside the engine's lock. */
bool faults_fire_for_call(const char *call, struct fault_rule *fired);
/* The same for a rule whose time has come. Otherwise it sets `*next` to the earliest, or NEVER. */
bool faults_fire_due(uint64_t now, struct fault_rule *fired, uint64_t *next);
