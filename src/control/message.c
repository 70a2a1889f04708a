#include "control/message.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "util/local.h"
#include "util/version.h"

#define DATAGRAM_ROOM (sizeof(struct control_header) + CONTROL_MAX_BODY)

_Static_assert(offsetof(struct control_message, body) == sizeof(struct control_header),
	       "a message is received in place");

struct control_greeting control_greeting(void)
{
	return (struct control_greeting){ .protocol = ANYVERBS_PROTOCOL,
					  .package = ANYVERBS_VERSION,
					  .pid = getpid() };
}

int control_write(int socket, const struct control_header *header, const void *body, int descriptor)
{
	char datagram[DATAGRAM_ROOM];

	memcpy(datagram, header, sizeof(*header));
	if (header->length)
		memcpy(datagram + sizeof(*header), body, header->length);
	if (local_send(socket, datagram, sizeof(*header) + header->length, &descriptor,
		       descriptor >= 0) == 0)
		return 0;
	return errno == ECONNRESET || errno == ENOTCONN ? EPIPE : errno;
}

int control_read(int socket, struct control_message *message)
{
	ssize_t length = local_receive(socket, message, DATAGRAM_ROOM, &message->descriptor, 1);

	if (length <= 0)
		return length == 0 || errno == ECONNRESET ? EPIPE : errno;
	if ((size_t)length >= sizeof(message->header) &&
	    (size_t)length == sizeof(message->header) + message->header.length)
		return 0;
	close_descriptor(&message->descriptor);
	return EPROTO;
}
