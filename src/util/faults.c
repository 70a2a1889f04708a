#include "util/faults.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "util/clock.h"
#include "util/random.h"
#include "util/settings.h"

_Atomic unsigned faults_kinds, faults_condition;
uint64_t faults_port_up_at = NEVER;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fault_rules active;
static uint64_t deadlines[MAX_FAULT_RULES];
/* The counts are ours even while they are shown, because a forked child has no board. */
static struct fault_report counts, *shown;

static bool is_timed(const struct fault_rule *rule)
{
	return (rule->kind == FAULT_PORT || rule->kind == FAULT_FATAL) && !rule->nth;
}

/* The rules from `first` on are new. */
static void take_effect(size_t first)
{
	unsigned kinds = 0;

	for (size_t i = 0; i < active.count; i++) {
		const struct fault_rule *rule = &active.rules[i];

		kinds |= FAULT_BIT(rule->kind);
		if (i < first)
			continue;
		deadlines[i] = is_timed(rule) ? clock_now() + rule->after : NEVER;
		counts.rules[i].matched = counts.rules[i].fired = 0;
		memcpy(counts.rules[i].text, rule->text, sizeof(rule->text));
	}
	counts.count = active.count;
	faults_kinds = kinds;
	if (shown)
		memcpy(shown->rules, counts.rules, sizeof(counts.rules));
	if (shown)
		shown->count = counts.count;
}

static void continue_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	shown = NULL;
}

static void load(void)
{
	pthread_atfork(NULL, NULL, continue_in_child);
	if (!settings()->faults.count)
		return;
	active = settings()->faults;
	take_effect(0);
}

void faults_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
}

bool faults_add(const char *text)
{
	pthread_mutex_lock(&lock);

	size_t first = active.count;
	bool is_valid = !fault_rules_parse(&active, text);

	if (!is_valid)
		active.count = first;
	take_effect(first);
	pthread_mutex_unlock(&lock);
	return is_valid;
}

void faults_clear(void)
{
	pthread_mutex_lock(&lock);
	active.count = 0;
	take_effect(0);
	pthread_mutex_unlock(&lock);
}

void faults_report_to(struct fault_report *report)
{
	pthread_mutex_lock(&lock);
	shown = report;
	if (shown && counts.count)
		*shown = counts;
	pthread_mutex_unlock(&lock);
}

static bool matches(const struct fault_rule *rule, const struct fault_event *event)
{
	return !is_timed(rule) && (!rule->call || strcmp(rule->call, event->call) == 0) &&
	       (!rule->qp || rule->qp == event->qp) &&
	       (!rule->qp_serial || rule->qp_serial == event->qp_serial) &&
	       (!rule->opcode || rule->opcode == event->opcode);
}

static bool decide(size_t index, const struct fault_event *event)
{
	const struct fault_rule *rule = &active.rules[index];
	uint64_t ordinal = counts.rules[index].matched + 1;
	uint64_t state = random_mix(random_mix(settings()->seed) + index) ^ random_mix(ordinal);

	if (rule->kind == FAULT_MEMLOCK)
		return event->bytes > rule->bytes;
	return (!rule->nth || rule->nth == ordinal) && random_chance(&state, rule->chance);
}

static void count(size_t index, bool fires)
{
	counts.rules[index].matched++;
	counts.rules[index].fired += fires;
	if (!shown)
		return;
	shown->rules[index].matched = counts.rules[index].matched;
	shown->rules[index].fired = counts.rules[index].fired;
}

bool faults_fire(enum fault_kind kind, const struct fault_event *event, struct fault_rule *fired)
{
	bool has_fired = false;

	if (!(faults_kinds & FAULT_BIT(kind)))
		return false;
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < active.count; i++) {
		if (active.rules[i].kind != kind || !matches(&active.rules[i], event))
			continue;

		bool fires = decide(i, event);

		count(i, fires);
		if (fires && !has_fired)
			*fired = active.rules[i];
		has_fired |= fires;
	}
	pthread_mutex_unlock(&lock);
	return has_fired;
}

/* A signal handler that interrupted this could not tell, and would wait for our lock. */
bool faults_fire_for_call(const char *call, struct fault_rule *fired)
{
	sigset_t all, callers;

	if (!(faults_kinds & FAULT_BIT(FAULT_CALL)))
		return false;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &callers);

	bool has_fired = faults_fire(FAULT_CALL, &(struct fault_event){ .call = call }, fired);

	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	return has_fired;
}

bool faults_fire_due(uint64_t now, struct fault_rule *fired, uint64_t *next)
{
	size_t earliest = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = 1; i < active.count; i++)
		if (deadlines[i] < deadlines[earliest])
			earliest = i;
	*next = active.count ? deadlines[earliest] : NEVER;

	bool is_due = *next <= now;

	if (is_due) {
		*fired = active.rules[earliest];
		deadlines[earliest] = NEVER;
		count(earliest, true);
	}
	pthread_mutex_unlock(&lock);
	return is_due;
}
