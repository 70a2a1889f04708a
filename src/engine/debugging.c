/* Puts the tap in place, and carries out the fault rules that concern requests and the device. */
#include <inttypes.h>
#include <unistd.h>

#include "control/status.h"
#include "engine/engine.h"
#include "transport/flow.h"
#include "util/capture_file.h"
#include "util/faults.h"
#include "util/local.h"

static void for_each_endpoint(struct engine *engine,
			      void (*visit)(struct engine *engine, struct endpoint *endpoint))
{
	list_for_each(struct context, context, &engine->device.contexts, link)
		list_for_each(struct endpoint, endpoint, &context->objects[OBJECT_QP],
			      qp.object.link)
			visit(engine, endpoint);
}

static void set_port(struct engine *engine, bool is_up)
{
	unsigned before = is_up ? atomic_fetch_and(&faults_condition, ~FAULTS_PORT_DOWN)
				: atomic_fetch_or(&faults_condition, FAULTS_PORT_DOWN);

	faults_port_up_at = NEVER;
	if (is_up == !!(before & FAULTS_PORT_DOWN))
		event_raise_all(&engine->device,
				is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

static void fail_endpoint(UNUSED struct engine *engine, struct endpoint *endpoint)
{
	endpoint_fail(endpoint);
}

static void strike(struct engine *engine, const struct fault_rule *rule)
{
	if (rule->kind == FAULT_PORT) {
		set_port(engine, rule->is_up);
		if (rule->duration)
			faults_port_up_at = clock_now() + rule->duration;
	} else if (!(atomic_fetch_or(&faults_condition, FAULTS_DEVICE_DEAD) & FAULTS_DEVICE_DEAD)) {
		explain("the device fails, and all its QPs, as the fault \"%s\" asks", rule->text);
		event_raise_all(&engine->device, IBV_EVENT_DEVICE_FATAL);
		for_each_endpoint(engine, fail_endpoint);
	}
}

static void run_timed_rules(struct engine *engine)
{
	uint64_t now = clock_now(), next;

	if (faults_port_up_at <= now)
		set_port(engine, true);
	for (struct fault_rule rule; faults_fire_due(now, &rule, &next);)
		strike(engine, &rule);
	watch_set_timer(&engine->debugging.clock, min_u64(next, faults_port_up_at));
}

static void on_time(struct watch *watch, UNUSED uint32_t events)
{
	run_timed_rules(container_of(watch, struct engine, debugging.clock));
}

static void tap_endpoint(struct engine *engine, struct endpoint *endpoint)
{
	if (endpoint->path != &engine->transport.nowhere)
		tap_path(engine->debugging.tap, endpoint->path);
	if (endpoint->flows)
		table_for_each(node, &endpoint->flows->table)
			tap_endpoint(engine, &container_of(node, struct flow, node)->endpoint);
}

static int install_tap(struct engine *engine)
{
	struct debugging *debugging = &engine->debugging;
	int error = watch_start_timer(engine->epoll, &debugging->clock);

	debugging->tap = error ? NULL : tap_create(&engine->rings, debugging->capture);
	if (!debugging->tap) {
		error = error ? error : errno;
		watch_end(engine->epoll, &debugging->clock);
		return refuse(error, "cannot prepare to capture or to inject faults: %s",
			      strerror(error));
	}
	/* Nothing may pass it by: our own direct writes end as their paths are tapped. */
	engine->device.board->is_tapped = true;
	engine->device.revoked = true;
	for_each_endpoint(engine, tap_endpoint);
	return 0;
}

/* From `anyverbs fault`, which waits to see the count of changes move. */
static void change_rules(struct control_user *user, struct control_message *message)
{
	struct engine *engine = container_of(user, struct engine, debugging.user);
	struct status_faults *change = (struct status_faults *)message->body;

	if (message->header.type != STATUS_FAULTS || message->header.length < sizeof(*change) ||
	    (!engine->debugging.tap && install_tap(engine)))
		return;
	change->rules[sizeof(change->rules) - 1] = '\0';
	if (change->clears) {
		faults_clear();
		set_port(engine, true);
	}
	if (change->rules[0] && !faults_add(change->rules))
		return;
	run_timed_rules(engine);
	/* Release: whoever sees the count finds the rules in force. */
	atomic_fetch_add_explicit(&engine->device.board->fault_changes, 1, memory_order_release);
}

/* Connections are made in the service, so it writes their packets itself. */
static void share_capture(struct control_user *user)
{
	struct engine *engine = container_of(user, struct engine, debugging.user);

	if (engine->debugging.capture)
		control_call(&engine->service,
			     &(struct control_call){ .type = STATUS_CAPTURE,
						     .give = &engine->debugging.capture->file });
}

static int start_capture(struct engine *engine)
{
	bool is_infiniband = settings()->device == DEVICE_IB;
	int file = capture_file_open(settings()->capture, is_infiniband);

	if (file < 0)
		return errno;
	engine->debugging.capture = capture_create(file, is_infiniband);
	if (!engine->debugging.capture)
		return refuse(ENOMEM, "out of memory for the capture");
	share_capture(&engine->debugging.user);
	return 0;
}

int debugging_start(struct engine *engine)
{
	struct debugging *debugging = &engine->debugging;

	*debugging = (struct debugging){
		.user = { .family = FAMILY_STATUS,
			  .notice = change_rules,
			  .restate = share_capture },
		.clock = { -1, on_time },
		.is_strict = settings()->strict,
	};
	control_add_user(&engine->service, &debugging->user);
	faults_load();
	faults_report_to(&engine->device.board->faults);
	if (debugging->is_strict)
		engine->transport.completing = strict_see_completion;

	int error = settings()->capture[0] ? start_capture(engine) : 0;

	if (error ||
	    !(debugging->capture || debugging->is_strict || faults_kinds || faults_condition))
		return error;
	error = install_tap(engine);
	if (error)
		return error;
	run_timed_rules(engine);
	return 0;
}

void debugging_finish(struct engine *engine)
{
	struct debugging *debugging = &engine->debugging;

	faults_report_to(NULL);
	if (debugging->tap) {
		watch_end(engine->epoll, &debugging->clock);
		tap_destroy(debugging->tap);
	}
	capture_destroy(debugging->capture);
}

void debugging_drop(struct engine *engine)
{
	struct debugging *debugging = &engine->debugging;

	if (debugging->tap) {
		close_descriptor(&debugging->clock.descriptor);
		tap_drop(debugging->tap);
	}
	if (debugging->capture)
		close_descriptor(&debugging->capture->file);
}

void debugging_see_closing(struct engine *engine, const struct context *context)
{
	if (engine->debugging.is_strict)
		strict_report_leaks(context, "before ibv_close_device");
	if (!engine->debugging.tap)
		return;
	tap_flush(engine->debugging.tap);
	engine_hurry(engine);
}

void debugging_see_exit(struct engine *engine)
{
	list_for_each(struct context, context, &engine->device.contexts, link)
		if (engine->debugging.is_strict)
			strict_report_leaks(context, "at exit");
	if (engine->debugging.tap)
		tap_flush(engine->debugging.tap);
}

static enum fault_opcode opcode_of(const struct request *request)
{
	unsigned traits = opcodes[request->opcode].traits;

	if (traits & OPCODE_LOCAL)
		return FAULT_ANY_OPCODE;
	if (traits & OPCODE_READS)
		return traits & OPCODE_ATOMIC ? FAULT_ATOMIC : FAULT_READ;
	return request_is_send(request) ? FAULT_SEND : FAULT_WRITE;
}

NOINLINE void debugging_see_requests(struct engine *engine, struct endpoint *endpoint,
				     uint32_t count)
{
	struct qp *qp = &endpoint->qp;

	/* A fatal error flushes the queue, these requests included. */
	for (uint32_t index = qp->sends.tail - count;
	     index != qp->sends.tail && qp->state != IBV_QPS_ERR; index++) {
		struct request *request = request_at(qp, index);
		struct fault_event event = { .qp = qp->number,
					     .qp_serial = qp->record->serial,
					     .opcode = opcode_of(request) };
		struct fault_rule rule;

		if (faults_fire(FAULT_STATUS, &event, &rule))
			request->forced_status = rule.status;
		if (faults_fire(FAULT_PORT, &event, &rule)) {
			strike(engine, &rule);
			run_timed_rules(engine);
		}
		if (engine->debugging.is_strict)
			strict_see_request(endpoint, request);
		if (faults_fire(FAULT_FATAL, &event, &rule))
			strike(engine, &rule);
	}
}

/* The kernel counts whole pages, and counts them again for each region that they are in. */
static uint64_t locked_bytes(const struct extent *extent)
{
	uint64_t page = getpagesize();

	if (extent->access & IBV_ACCESS_ON_DEMAND || !extent->host || !extent->length)
		return 0;
	return round_up(extent->host % page + extent->length, page);
}

int debugging_check_locked_memory(struct engine *engine, const struct extent *extent)
{
	struct fault_event event = { .bytes = locked_bytes(extent) };
	struct fault_rule rule;

	if (!(faults_kinds & FAULT_BIT(FAULT_MEMLOCK)) || !event.bytes)
		return 0;
	list_for_each(struct context, context, &engine->device.contexts, link) {
		list_for_each(struct region, region, &context->objects[OBJECT_REGION],
			      object.link) {
			struct extent held = region_extent(region);

			event.bytes += locked_bytes(&held);
		}
	}
	if (!faults_fire(FAULT_MEMLOCK, &event, &rule))
		return 0;
	return refuse(ENOMEM,
		      "%" PRIu64 " more bytes would make %" PRIu64
		      " locked in all, past the limit that the fault \"%s\" sets",
		      locked_bytes(extent), event.bytes, rule.text);
}
