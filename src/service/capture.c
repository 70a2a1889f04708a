#include "service/capture.h"

#include <errno.h>
#include <stdlib.h>

#include "link/capture.h"
#include "service/mad.h"
#include "util/settings.h"

/* A program's death is followed by its disconnections, which belong in its capture. */
#define LINGER (500 * MILLISECOND)

struct shared_capture {
	struct list link;
	struct capture *capture;
	unsigned device, users;
	struct alarm end;
};

static struct list captures = LIST_EMPTY_AT(captures);

static void end(struct alarm *alarm)
{
	struct shared_capture *shared = container_of(alarm, struct shared_capture, end);

	list_remove(&shared->link);
	capture_destroy(shared->capture);
	free(shared);
}

/* Takes over `capture`. */
static struct shared_capture *share(struct capture *capture, unsigned device)
{
	list_for_each(struct shared_capture, shared, &captures, link) {
		if (shared->capture->identity == capture->identity && shared->device == device) {
			capture_destroy(capture);
			return shared;
		}
	}

	struct shared_capture *shared = malloc(sizeof(*shared));

	if (!shared) {
		capture_destroy(capture);
		return NULL;
	}
	*shared = (struct shared_capture){ .capture = capture, .device = device, .end.ring = end };
	list_append(&captures, &shared->link);
	return shared;
}

void captures_add(struct request *request)
{
	struct client *client = request->client;
	unsigned device = client->greeting.device;
	struct capture *capture = capture_create(request->descriptor, device == DEVICE_IB);
	struct shared_capture *shared = capture ? share(capture, device) : NULL;

	request->descriptor = -1;
	if (!shared) {
		request_refuse(request, EINVAL, "the service cannot use the capture's file");
		return;
	}
	captures_release(client);
	client->data[FAMILY_STATUS] = shared;
	shared->users++;
	alarm_set(&shared->end, NEVER);
}

void captures_release(struct client *client)
{
	struct shared_capture *shared = client->data[FAMILY_STATUS];

	if (shared && --shared->users == 0)
		alarm_set(&shared->end, clock_now() + LINGER);
}

void captures_record_mad(unsigned device, const struct route *route, const void *mad)
{
	if (list_is_empty(&captures))
		return;

	struct burst burst = mad_burst();

	list_for_each(struct shared_capture, shared, &captures, link)
		if (shared->device == device)
			capture_burst(shared->capture, route, &burst, mad, false);
}
