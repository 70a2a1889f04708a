/* anyverbs top: the difference between each snapshot and the one before, busiest QP first. */
#include <curses.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/columns.h"
#include "cli/command.h"
#include "cli/snapshot.h"
#include "util/clock.h"

struct options {
	double interval; /* seconds */
	long count;      /* of frames; 0 for no end */
};

/* The counters at the previous snapshot, by process or QP. */
struct history {
	json_t *before, *now;
	uint64_t taken_at;
	double seconds;
};

static const char *const rated[] = { "sent_messages",  "sent_bytes", "received_messages",
				     "received_bytes", "retries",    "rnr_waits" };

static const struct column process_columns[] = {
	{ "PID", "pid", COLUMN_NUMBER, NULL },
	{ "PROGRAM", "name", COLUMN_TEXT, NULL },
	{ "DEVICE", "device", COLUMN_TEXT, NULL },
	{ "QPS", "qp_count", COLUMN_NUMBER, NULL },
	{ "TX MSG/s", "rates.sent_messages", COLUMN_SCALED, NULL },
	{ "TX B/s", "rates.sent_bytes", COLUMN_SCALED, NULL },
	{ "RX MSG/s", "rates.received_messages", COLUMN_SCALED, NULL },
	{ "RX B/s", "rates.received_bytes", COLUMN_SCALED, NULL },
	{ "ERRORS", "counters.errors", COLUMN_SCALED, NULL },
	{ 0 },
};

static const struct column qp_columns[] = {
	{ "PID", "pid", COLUMN_NUMBER, NULL },
	{ "QP", "number", COLUMN_HEX, NULL },
	{ "TYPE", "type", COLUMN_TEXT, NULL },
	{ "STATE", "state", COLUMN_TEXT, NULL },
	{ "SQ", "sends", COLUMN_NUMBER, NULL },
	{ "RQ", "receives", COLUMN_NUMBER, NULL },
	{ "TX B/s", "rates.sent_bytes", COLUMN_SCALED, NULL },
	{ "RX B/s", "rates.received_bytes", COLUMN_SCALED, NULL },
	{ "RETRY/s", "rates.retries", COLUMN_SCALED, NULL },
	{ "RNR/s", "rates.rnr_waits", COLUMN_SCALED, NULL },
	{ "PEER", "peer.qp", COLUMN_HEX, NULL },
	{ "TX MSG/s", "rates.sent_messages", COLUMN_SCALED, NULL },
	{ "RX MSG/s", "rates.received_messages", COLUMN_SCALED, NULL },
	{ 0 },
};

/* A row that has not been seen before has no rates yet. */
static void add_rates(struct history *history, json_t *row)
{
	json_t *counters = json_object_get(row, "counters"), *rates = json_object();
	char *key =
		text_format("%lld/%lld", column_number(row, "pid"), column_number(row, "number"));
	const json_t *before = json_object_get(history->before, key);

	for (size_t i = 0; before && i < ARRAY_SIZE(rated); i++) {
		long long change =
			column_number(counters, rated[i]) - column_number(before, rated[i]);

		json_object_set_new(rates, rated[i],
				    json_real(change > 0 ? (double)change / history->seconds : 0));
	}
	json_object_set_new(row, "rates", rates);
	json_object_set(history->now, key, counters);
	free(key);
}

static double traffic(const json_t *row)
{
	return json_number_value(column_value(row, "rates.sent_bytes")) +
	       json_number_value(column_value(row, "rates.received_bytes"));
}

static int compare_rows(const void *a, const void *b)
{
	const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;

	if (traffic(first) != traffic(second))
		return traffic(first) > traffic(second) ? -1 : 1;
	if (column_number(first, "pid") != column_number(second, "pid"))
		return (int)(column_number(first, "pid") - column_number(second, "pid"));
	return (int)(column_number(first, "number") - column_number(second, "number"));
}

/* Returns how many lines it printed. */
static size_t print_busiest(FILE *out, const struct column *columns, json_t *rows, size_t most)
{
	size_t count = json_array_size(rows);
	json_t **sorted = calloc(count + 1, sizeof(json_t *)), *busiest = json_array();

	if (!sorted)
		die("out of memory");
	for (size_t i = 0; i < count; i++)
		sorted[i] = json_array_get(rows, i);
	qsort(sorted, count, sizeof(json_t *), compare_rows);
	for (size_t i = 0; i < min_u64(count, most); i++)
		json_array_append(busiest, sorted[i]);
	fputc('\n', out);
	columns_print(out, "", columns, busiest);
	json_decref(busiest);
	free(sorted);
	return min_u64(count, most) + 2;
}

/* Takes a snapshot, and returns text of about `height` lines at most, which the caller frees. */
static char *next_frame(struct history *history, size_t height)
{
	json_t *status = snapshot_take(false), *qps = json_array(), *process, *qp;
	json_t *processes = json_object_get(status, "processes");
	uint64_t now = clock_now();
	size_t index, place, size;
	char *text;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		die("out of memory");
	json_decref(history->before);
	*history = (struct history){ history->now, json_object(), now,
				     (double)(now - history->taken_at) / SECOND };
	json_array_foreach(processes, index, process) {
		json_t *own = json_object_get(process, "qps");

		json_object_set_new(process, "qp_count",
				    json_integer((json_int_t)json_array_size(own)));
		add_rates(history, process);
		json_array_foreach(own, place, qp) {
			json_object_set(qp, "pid", json_object_get(process, "pid"));
			add_rates(history, qp);
			json_array_append(qps, qp);
		}
	}
	fprintf(out, "Programs: %zu   QPs: %zu   Connection endpoints: %zu\n",
		json_array_size(processes), json_array_size(qps),
		json_array_size(json_object_get(status, "connections")));
	print_busiest(out, qp_columns, qps,
		      height - min_u64(height,
				       print_busiest(out, process_columns, processes, height / 3)));
	fclose(out);
	json_decref(qps);
	json_decref(status);
	return text;
}

/* Half of a number would mislead, so a line is cut between its cells. */
static int fitting_length(const char *line)
{
	int length = (int)strnlen(line, COLS);

	while (length && line[length] && strncmp(line + length, "  ", 2) != 0)
		length--;
	return length;
}

/* A table's headings follow an empty line. */
static void draw(char *text)
{
	bool is_heading = false;

	erase();
	for (int row = 0; text && row < LINES; row++) {
		const char *line = strsep(&text, "\n");

		mvaddnstr(row, 0, line, fitting_length(line));
		if (is_heading && *line)
			mvchgat(row, 0, -1, A_REVERSE, 0, NULL);
		is_heading = !*line;
	}
	if (COLS >= 72)
		mvaddstr(0, COLS - 8, "q quits");
	refresh();
}

static void restore_terminal(void)
{
	if (!isendwin())
		endwin();
}

static void show_live(const struct options *options, struct history *history)
{
	setlocale(LC_CTYPE, "");
	initscr();
	atexit(restore_terminal);
	cbreak();
	noecho();
	curs_set(0);
	timeout((int)(options->interval * 1000));
	for (long frame = 0; !options->count || frame <= options->count; frame++) {
		char *text = next_frame(history, LINES);

		draw(text);
		free(text);
		if (getch() == 'q')
			return;
	}
}

static void print_frames(const struct options *options, struct history *history)
{
	struct timespec pause = clock_to_timespec((uint64_t)(options->interval * SECOND));

	free(next_frame(history, 0));
	for (long frame = 0; !options->count || frame < options->count; frame++) {
		nanosleep(&pause, NULL);

		char *text = next_frame(history, SIZE_MAX);

		printf("%s%s", frame ? "\n" : "", text);
		free(text);
		if (fflush(stdout))
			return;
	}
}

static error_t parse(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	char *end;

	if (key == 'i') {
		options->interval = strtod(argument, &end);
		if (*end || !(options->interval >= 0.01 && options->interval <= 3600))
			argp_error(state, "--interval must be from 0.01 to 3600 seconds");
	} else if (key == 'n') {
		options->count = strtol(argument, &end, 10);
		if (*end || options->count < 1)
			argp_error(state, "--count must be a whole number from 1");
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

int command_top(int argc, char **argv)
{
	const struct argp parser = {
		.options =
			(const struct argp_option[]){
				{ .name = "interval",
				  .key = 'i',
				  .arg = "SECONDS",
				  .doc = "How often to look (1)" },
				{ .name = "count",
				  .key = 'n',
				  .arg = "N",
				  .doc = "Stop after N intervals" },
				{ 0 },
			},
		.parser = parse,
		.doc = "Show the live rates of each program and QP. Outside a terminal, print one "
		       "report for each interval.",
	};
	struct options options = { .interval = 1 };
	struct history history = { 0 };

	argp_parse(&parser, argc, argv, 0, NULL, &options);
	if (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))
		show_live(&options, &history);
	else
		print_frames(&options, &history);
	json_decref(history.before);
	json_decref(history.now);
	return EXIT_SUCCESS;
}
