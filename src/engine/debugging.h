/* The engine's part in --capture, --fault and --strict. Calls hold the engine lock. */
#pragma once

#include "control/control.h"
#include "device/region.h"
#include "link/tap.h"
#include "transport/endpoint.h"

struct engine;

struct debugging {
	struct tap *tap; /* NULL while nothing is being debugged, which is all that hot paths ask */
	struct capture *capture;
	struct control_user user;
	struct watch clock; /* for the rules that have a time; it comes with the tap */
	bool is_strict;
};

/* debugging.c */

/* Comes after the service is connected. Returns 0 or a refusal. */
int debugging_start(struct engine *engine);
/* Comes after the links are closed. */
void debugging_finish(struct engine *engine);
/* In a forked child: closes the descriptors. */
void debugging_drop(struct engine *engine);

void debugging_see_closing(struct engine *engine, const struct context *context);
void debugging_see_exit(struct engine *engine);

/* The last `count` requests of the send queue are new, and not yet started. */
COLD void debugging_see_requests(struct engine *engine, struct endpoint *endpoint, uint32_t count);
/* Returns 0, or a refusal if registering the extent would pass a rule's limit. */
int debugging_check_locked_memory(struct engine *engine, const struct extent *extent);

/* strict.c */

void strict_see_request(struct endpoint *endpoint, struct request *request);
void strict_see_completion(struct endpoint *endpoint, struct request *request);
/* The program is about to take up to `wanted` completions. */
COLD void strict_see_poll(struct cq *cq, uint32_t wanted);
void strict_see_deregistration(const struct region *region);
/* `when` continues "not released ...". */
void strict_report_leaks(const struct context *context, const char *when);
