#include "lnet/core/nid.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/explain.h"

static const char network_name[] = "o2ib";

static bool parse_network(const char *text, unsigned long *number)
{
	char *end;

	if (strncasecmp(text, network_name, strlen(network_name)) != 0)
		return false;
	text += strlen(network_name);
	*number = strtoul(text, &end, 10);
	return !*text || (isdigit((unsigned char)*text) && !*end && *number <= UINT16_MAX);
}

static int resolve(const char *host, uint32_t *address)
{
	struct addrinfo *found;
	int error = getaddrinfo(host, NULL, &(struct addrinfo){ .ai_family = AF_INET }, &found);

	if (error)
		return refuse(ENXIO, "\"%s\" has no IPv4 address: %s", host, gai_strerror(error));
	*address = ntohl(((const struct sockaddr_in *)(void *)found->ai_addr)->sin_addr.s_addr);
	freeaddrinfo(found);
	return 0;
}

EXPORT int lnet_nid_parse(const char *text, lnet_nid_t *nid)
{
	const char *at = strchrnul(text, '@');
	unsigned long network = 0;
	char host[NI_MAXHOST];
	uint32_t address;
	int error;

	if (at == text || at - text >= NI_MAXHOST || (*at && !parse_network(at + 1, &network)))
		return refuse(EINVAL, "\"%s\" is not HOST, HOST@o2ib or HOST@o2ibN", text);
	snprintf(host, sizeof(host), "%.*s", (int)(at - text), text);
	error = resolve(host, &address);
	if (!error)
		*nid = (lnet_nid_t)NETWORK_O2IB << 48 | (lnet_nid_t)network << 32 | address;
	return error;
}

EXPORT char *lnet_nid_format(lnet_nid_t nid, char text[LNET_NID_TEXT_SIZE])
{
	struct in_addr address = { htonl(nid_address(nid)) };
	char dotted[INET_ADDRSTRLEN];

	inet_ntop(AF_INET, &address, dotted, sizeof(dotted));
	if (nid == NID_LOOPBACK)
		snprintf(text, LNET_NID_TEXT_SIZE, "0@lo");
	else if (nid_is_o2ib(nid)) /* a precision of 0 prints nothing for network 0 */
		snprintf(text, LNET_NID_TEXT_SIZE, "%s@%s%.0u", dotted, network_name,
			 (uint16_t)(nid >> 32));
	else
		snprintf(text, LNET_NID_TEXT_SIZE, "%#" PRIx64, nid);
	return text;
}

struct nid_text nid_format(lnet_nid_t nid)
{
	struct nid_text result;

	lnet_nid_format(nid, result.text);
	return result;
}
