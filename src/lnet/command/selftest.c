/* anyverbs-lnet selftest: checked, timed PUTs or GETs against `serve`. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lnet/command/area.h"
#include "lnet/command/histogram.h"
#include "util/clock.h"

#define DEFAULT_TIMEOUT_MS 50000

struct tally {
	uint64_t time, ended;
};

struct selftest {
	struct lnet_options options;
	struct lnet_id host;
	struct plan plan;
	uint64_t count;

	struct lnet_node *node;
	struct area *areas;
	uint64_t submitted, ended, failed, damaged;
	int error; /* of the first transfer that failed */
	struct tally start, last_progress;
	struct histogram latencies;
};

static const char *const operation_names[] = { "put", "get", NULL };
static const char *const check_names[] = { "none", "simple", "full", NULL };

static uint32_t parse_choice(struct argp_state *state, const char *text, const char *const *names,
			     const char *rule)
{
	for (uint32_t i = 0; names[i]; i++)
		if (strcasecmp(text, names[i]) == 0)
			return i;
	argp_error(state, "%s, not \"%s\"", rule, text);
	return 0;
}

enum {
	KEY_OPERATION = 0x100,
	KEY_CHECK,
	KEY_FRAGMENTS,
	KEY_OFFSET,
	KEY_CORRUPT
};

static const struct argp_option options[] = {
	{ "op", KEY_OPERATION, "put|get", 0, "Write to the server, or read from it (put)", 0 },
	{ "size", 's', "BYTES", 0, "Of each transfer, from 0 to 1M (1M)", 0 },
	{ "count", 'n', "N", 0, "Transfers in all (10000)", 0 },
	{ "concurrency", 'c', "N", 0, "Transfers under way at once (8)", 0 },
	{ "check", KEY_CHECK, "none|simple|full", 0,
	  "Compare nothing, the first and last word of each page, or every byte (simple)", 0 },
	{ "fragments", KEY_FRAGMENTS, "N", 0, "Scatter each buffer over up to N fragments (1)", 0 },
	{ "offset", KEY_OFFSET, "BYTES", 0, "Start each buffer this far into a page (0)", 0 },
	{ "corrupt", KEY_CORRUPT, "BYTE", 0, "Spoil this byte of one source, to test the check",
	  0 },
	{ 0 },
};

static void check_plan(struct argp_state *state, struct selftest *test)
{
	struct plan *plan = &test->plan;

	plan->concurrency = min_u64(plan->concurrency, test->count);
	if ((uint64_t)plan->size * plan->concurrency > MAX_PLAN_BYTES)
		argp_error(state, "--size times --concurrency is more than 1024M; lower one");
	if (plan->corrupt != NO_CORRUPTION && plan->corrupt >= plan->size)
		argp_error(state, "--corrupt is %u; it must be below --size, %u", plan->corrupt,
			   plan->size);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct selftest *test = state->input;
	struct plan *plan = &test->plan;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &test->options;
		return 0;
	case KEY_OPERATION:
		plan->operation = parse_choice(state, text, operation_names, "--op is put or get");
		return 0;
	case KEY_CHECK:
		plan->check =
			parse_choice(state, text, check_names, "--check is none, simple or full");
		return 0;
	case 's':
		plan->size = parse_number(state, "size", text, 0, LNET_MAX_TRANSFER);
		return 0;
	case 'n':
		test->count = parse_number(state, "count", text, 1, UINT64_C(1) << 40);
		return 0;
	case 'c':
		plan->concurrency = parse_number(state, "concurrency", text, 1, MAX_CONCURRENCY);
		return 0;
	case KEY_FRAGMENTS:
		plan->fragments = parse_number(state, "fragments", text, 1, LNET_MAX_FRAGMENTS);
		return 0;
	case KEY_OFFSET:
		plan->offset = parse_number(state, "offset", text, 0, MAX_OFFSET);
		return 0;
	case KEY_CORRUPT:
		plan->corrupt = parse_number(state, "corrupt", text, 0, LNET_MAX_TRANSFER - 1);
		return 0;
	case ARGP_KEY_END:
		check_plan(state, test);
		return 0;
	default:
		return parse_host(key, text, state, &test->host);
	}
}

/* Sends a note, and returns the value in the server's answer. */
static uint64_t converse(struct selftest *test, enum note note, enum note answer)
{
	struct lnet_event event;

	if (note_send(test->node, test->host, note, 0))
		die_of_transfer(test->host, errno);
	do {
		if (!lnet_poll(test->node, &event, 1, (int)test->options.timeout_ms))
			die_of_transfer(test->host, ETIMEDOUT);
		if (event.status)
			die_of_transfer(test->host, event.status);
	} while (event.type != LNET_EVENT_PUT || event.match_bits != answer);
	return event.header_data;
}

static void agree_on_plan(struct selftest *test)
{
	static const struct lnet_match match = { .portal = PORTAL_PLAN,
						 .options = LNET_MATCH_GET | LNET_MATCH_ONCE };
	static struct plan wire;
	struct lnet_buffer *buffer =
		lnet_buffer_create(test->node, &(struct iovec){ &wire, sizeof(wire) }, 1);
	int refusal;

	wire = plan_convert(test->plan);
	test->areas = areas_create(test->node, &test->plan);
	if (!buffer || !test->areas || lnet_buffer_attach(buffer, &match) ||
	    notes_listen(test->node))
		die("no memory for %u buffers of %u bytes", test->plan.concurrency,
		    test->plan.size);
	refusal = (int)converse(test, NOTE_START, NOTE_READY);
	if (refusal)
		die("the server cannot run this test: %s", strerror(refusal));
}

/* Each PUT has a pattern of its own, and a GET's sink is wiped, so old bytes never pass. */
static void submit(struct selftest *test, struct area *area, uint64_t now)
{
	struct lnet_request request = { .target = test->host,
					.portal = PORTAL_DATA,
					.match_bits = area->index,
					.header_data = test->submitted++,
					.acknowledge = true,
					.buffer = area->buffer,
					.length = test->plan.size,
					.context = area };
	bool is_put = test->plan.operation == OPERATION_PUT;

	if (is_put)
		area_fill_source(area, request.header_data);
	else
		area_fill(area, MAX_CONCURRENCY);
	area->started = test->plan.check == CHECK_NONE ? now : clock_now();
	if (is_put ? lnet_put(test->node, &request) : lnet_get(test->node, &request))
		die_of_transfer(test->host, errno);
}

static void on_transfer_end(struct selftest *test, const struct lnet_event *event, uint64_t now)
{
	struct area *area = event->context;

	test->ended++;
	if (event->status || event->length != test->plan.size) {
		if (!test->failed++)
			test->error = event->status ? event->status : EMSGSIZE;
		return;
	}
	histogram_add(&test->latencies, now - area->started);
	if (event->type == LNET_EVENT_REPLY && !area_check(area, area->index, !test->damaged))
		test->damaged++;
	if (!test->failed && test->submitted < test->count)
		submit(test, area, now);
}

static void print_rates(const struct selftest *test, struct tally since, uint64_t now)
{
	double rate = (double)(test->ended - since.ended) * SECOND / (double)(now - since.time);

	printf("%.0f RPC/s, %.1f MiB/s\n", rate, rate * test->plan.size / (1 << 20));
}

static void show_progress(struct selftest *test, uint64_t now)
{
	if (now - test->last_progress.time < SECOND)
		return;
	printf("%4" PRIu64 " s %3" PRIu64 "%%  ", (now - test->start.time) / SECOND,
	       100 * test->ended / test->count);
	print_rates(test, test->last_progress, now);
	test->last_progress = (struct tally){ now, test->ended };
}

/* Returns when the last transfer ended. */
static uint64_t run_transfers(struct selftest *test)
{
	uint64_t now = clock_now();

	test->start.time = test->last_progress.time = now;
	for (uint32_t i = 0; i < test->plan.concurrency; i++)
		submit(test, &test->areas[i], clock_now());
	while (test->ended < test->submitted) {
		struct lnet_event events[64];
		size_t count = lnet_poll(test->node, events, ARRAY_SIZE(events), 1000);

		now = clock_now();
		for (size_t i = 0; i < count; i++)
			if (events[i].type == LNET_EVENT_ACK || events[i].type == LNET_EVENT_REPLY)
				on_transfer_end(test, &events[i], now);
		show_progress(test, now);
	}
	return now;
}

static void print_summary(const struct selftest *test, uint64_t end)
{
	static const double percentiles[] = { 50, 90, 99, 99.9 };

	printf("%" PRIu64 " transfers in %.3f s: ", test->ended,
	       (double)(end - test->start.time) / SECOND);
	print_rates(test, test->start, end);
	printf("latency in us:");
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf(" p%g %.1f,", percentiles[i],
		       (double)histogram_percentile(&test->latencies, percentiles[i] / 100) /
			       MICROSECOND);
	printf(" max %.1f\n", (double)test->latencies.largest / MICROSECOND);
}

int command_selftest(int argc, char **argv)
{
	static const struct argp_child children[] = { { .argp = &node_parser }, { 0 } };
	static const struct argp parser = {
		.options = options,
		.parser = parse_option,
		.args_doc = "HOST",
		.doc = "Move checked data to or from `anyverbs-lnet serve`. Numbers take K and M.",
		.children = children,
	};
	static struct selftest test = {
		.options.timeout_ms = DEFAULT_TIMEOUT_MS,
		.plan = { .check = CHECK_SIMPLE,
			  .size = LNET_MAX_TRANSFER,
			  .concurrency = 8,
			  .fragments = 1,
			  .corrupt = NO_CORRUPTION },
		.count = 10000,
	};
	uint64_t end;

	argp_parse(&parser, argc, argv, 0, NULL, &test);
	test.node = open_node(&test.options);
	agree_on_plan(&test);
	printf("%s of %u bytes with %s, %u at once, by %s\n", operation_names[test.plan.operation],
	       test.plan.size, peer_format(test.host).text, test.plan.concurrency,
	       lnet_registration(test.node));
	end = run_transfers(&test);
	if (test.failed) {
		printf("%" PRIu64 " of %" PRIu64 " transfers failed\n", test.failed, test.ended);
		die_of_transfer(test.host, test.error);
	}
	test.damaged += converse(&test, NOTE_FINISH, NOTE_REPORT);
	print_summary(&test, end);
	areas_destroy(test.areas);
	lnet_close(test.node);
	if (test.damaged)
		die("%" PRIu64 " of %" PRIu64 " transfers were corrupt", test.damaged, test.ended);
	if (test.plan.check != CHECK_NONE)
		printf("%s check passed\n", check_names[test.plan.check]);
	return EXIT_SUCCESS;
}
