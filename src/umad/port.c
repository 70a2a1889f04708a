/*
 * An open port: its agents, and the responses that wait to be read. The SA answers while
 * umad_send() runs. A port's ID is an eventfd that counts its responses, so a program can poll it.
 * One lock guards all ports.
 */
#include <infiniband/umad_sa.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "control/subnet.h"
#include "umad/umad.h"
#include "util/list.h"
#include "util/local.h"
#include "util/lock.h"

struct port {
	struct list link;
	int id;
	struct ibv_context *context;         /* keeps the process attached to the subnet */
	uint8_t classes[UMAD_CA_MAX_AGENTS]; /* of each agent; 0 if it is free */
	struct list responses;
};

struct response {
	struct list link;
	size_t length;
	ib_user_mad_t header; /* the MAD follows */
};

static struct lock lock;
static bool is_locked_for_fork;
static struct list ports = LIST_EMPTY_AT(ports);

/* Returns 0 with the lock held, or a refusal. */
static int lock_port(int id, struct port **found)
{
	lock_take(&lock);
	list_for_each(struct port, port, &ports, link) {
		if (port->id == id) {
			*found = port;
			return 0;
		}
	}
	lock_release(&lock);
	return refuse(EINVAL, "portid is %d, which umad_open_port did not give", id);
}

static int unlock(int error)
{
	lock_release(&lock);
	return error;
}

static void before_fork(void)
{
	is_locked_for_fork = lock_take_unless_interrupted(&lock);
}

static void after_fork(void)
{
	if (is_locked_for_fork)
		lock_release(&lock);
}

/* After the device is open, so that a fork takes our lock before the device's, as calls do. */
static void prepare_for_fork(void)
{
	pthread_atfork(before_fork, after_fork, after_fork);
}

/* A thread is cancelled only where it waits for a response. */
#define UNCANCELLED(work)                                                                          \
	__extension__({                                                                            \
		int state_, error_;                                                                \
                                                                                                   \
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_);                           \
		error_ = (work);                                                                   \
		pthread_setcancelstate(state_, NULL);                                              \
		error_;                                                                            \
	})

static int open_port(const char *name, int number, int *id)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ibv_context *context;
	int error = adapter_open(name, number, &context);

	if (error)
		return error;
	pthread_once(&once, prepare_for_fork);

	struct port *port = calloc(1, sizeof(*port));

	*id = port ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE) : -1;
	if (*id < 0) {
		error = refuse(errno, "cannot make a port: %s", strerror(errno));
		free(port);
		ibv_close_device(context);
		return error;
	}
	port->id = *id;
	port->context = context;
	list_init(&port->responses);
	lock_take(&lock);
	list_append(&ports, &port->link);
	return unlock(0);
}

EXPORT int umad_open_port(const char *ca_name, int portnum)
{
	int id = -1, result = UMAD_CALL(open_port(ca_name, portnum, &id));

	return result ? result : id;
}

EXPORT int umad_open_smi_port(const char *ca_name, int portnum)
{
	return umad_open_port(ca_name, portnum);
}

static int close_port(int id)
{
	struct port *port;
	int error = lock_port(id, &port);

	if (error)
		return error;
	list_remove(&port->link);
	unlock(0);
	while (!list_is_empty(&port->responses))
		free(container_of(list_pop(&port->responses), struct response, link));
	close_descriptor(&port->id);
	ibv_close_device(port->context);
	free(port);
	return 0;
}

EXPORT int umad_close_port(int portid)
{
	return UMAD_CALL(UNCANCELLED(close_port(portid)));
}

EXPORT int umad_get_fd(int portid)
{
	return portid;
}

/* Tools register several classes and use one, so only sending refuses the others. */
static int add_agent(int id, int class, const void *methods, uint32_t *agent)
{
	static const uint8_t none[16];
	struct port *port;

	if (class < 1 || class > UINT8_MAX)
		return refuse(EINVAL, "mgmt_class is %d, but must be 1 to 255", class);
	if (methods && memcmp(methods, none, sizeof(none)) != 0)
		return refuse(EOPNOTSUPP,
			      "method_mask asks for requests, but only responses arrive");

	int error = lock_port(id, &port);

	if (error)
		return error;
	for (*agent = 0; *agent < UMAD_CA_MAX_AGENTS; ++*agent) {
		if (!port->classes[*agent]) {
			port->classes[*agent] = (uint8_t) class;
			return unlock(0);
		}
	}
	return unlock(refuse(ENOMEM, "the port has its limit of %d agents; unregister one",
			     UMAD_CA_MAX_AGENTS));
}

EXPORT int umad_register(int portid, int mgmt_class, UNUSED int mgmt_version,
			 UNUSED uint8_t rmpp_version, long method_mask[16 / sizeof(long)])
{
	uint32_t agent = 0;
	int result = UMAD_CALL(add_agent(portid, mgmt_class, method_mask, &agent));

	return result ? result : (int)agent;
}

EXPORT int umad_register_oui(int portid, int mgmt_class, uint8_t rmpp_version,
			     UNUSED uint8_t oui[3], long method_mask[16 / sizeof(long)])
{
	return umad_register(portid, mgmt_class, 1, rmpp_version, method_mask);
}

/* This one fails with a positive value. */
EXPORT int umad_register2(int port_fd, struct umad_reg_attr *attr, uint32_t *agent_id)
{
	if (!attr->flags)
		return -UMAD_CALL(
			add_agent(port_fd, attr->mgmt_class, attr->method_mask, agent_id));
	attr->flags = 0;
	return -UMAD_CALL(refuse(EINVAL, "flags must be 0: a table always arrives in one piece"));
}

static int lock_agent(int id, int agent, struct port **port)
{
	int error = lock_port(id, port);

	if (error || (agent >= 0 && agent < UMAD_CA_MAX_AGENTS && (*port)->classes[agent]))
		return error;
	return unlock(refuse(EINVAL, "agentid is %d, which umad_register did not give", agent));
}

static int remove_agent(int id, int agent)
{
	struct port *port;
	int error = lock_agent(id, agent, &port);

	if (error)
		return error;
	port->classes[agent] = 0;
	return unlock(0);
}

EXPORT int umad_unregister(int portid, int agentid)
{
	return UMAD_CALL(remove_agent(portid, agentid));
}

static int read_response(int memory, size_t length, struct response **response)
{
	*response = length < INT_MAX ? calloc(1, sizeof(**response) + length) : NULL;
	if (*response && pread(memory, (*response)->header.data, length, 0) == (ssize_t)length) {
		(*response)->length = length;
		return 0;
	}
	free(*response);
	return refuse(ENOMEM, "cannot take a response of %zu bytes", length);
}

/* A connection that lasts for one request leaves nothing to restate, or to drop after a fork. */
static int ask_administrator(const struct umad_sa_packet *request, struct response **response)
{
	struct control control = { 0 };
	uint64_t length;
	int memory = -1;
	int error = control_open(&control,
				 &(struct control_options){ .epoll = -1, .status_memory = -1 });

	if (!error)
		error = control_call(&control,
				     &(struct control_call){ .type = SUBNET_MAD,
							     .request = request,
							     .request_length = sizeof(*request),
							     .reply = &length,
							     .reply_room = sizeof(length),
							     .take = &memory });
	if (!error)
		error = read_response(memory, length, response);
	close_descriptor(&memory);
	control_close(&control);
	return error;
}

static int check_request(const struct port *port, const ib_user_mad_t *umad, int length)
{
	const struct umad_hdr *header = (const void *)umad->data;
	struct ibv_port_attr attr;

	if (length < (int)offsetof(struct umad_sa_packet, data) ||
	    length > (int)sizeof(struct umad_sa_packet))
		return refuse(EINVAL, "length is %d, but a request takes %zu to %zu bytes", length,
			      offsetof(struct umad_sa_packet, data), sizeof(struct umad_sa_packet));
	if (header->mgmt_class != UMAD_CLASS_SUBN_ADM)
		return refuse(EOPNOTSUPP,
			      "the MAD's class is %#x, but only the SA's (%#x) is served",
			      header->mgmt_class, UMAD_CLASS_SUBN_ADM);
	if (ibv_query_port(port->context, UMAD_PORT, &attr) ||
	    attr.link_layer != IBV_LINK_LAYER_INFINIBAND)
		return refuse(EOPNOTSUPP, "only InfiniBand has an SA; use --device ib");
	if (be16toh(umad->addr.lid) != attr.sm_lid)
		return refuse(EHOSTUNREACH, "the MAD goes to LID %u, but the SA is at LID %u",
			      be16toh(umad->addr.lid), attr.sm_lid);
	return 0;
}

static int send_request(int id, int agent, const ib_user_mad_t *umad, int length, bool is_answered)
{
	struct umad_sa_packet request = { 0 };
	struct response *response;
	struct port *port;
	int error = lock_agent(id, agent, &port);

	if (error)
		return error;
	/* The service may take long to answer, and other calls must not wait for that. */
	error = unlock(check_request(port, umad, length));
	if (!error)
		error = ask_administrator(memcpy(&request, umad->data, (size_t)length), &response);
	if (error)
		return error;
	error = lock_agent(id, agent, &port);
	if (error) {
		free(response);
		return error;
	}
	response->header.agent_id = (uint32_t)agent;
	response->header.length = (uint32_t)(sizeof(*umad) + response->length);
	response->header.addr = umad->addr;
	if (is_answered && eventfd_write(port->id, 1) == 0)
		list_append(&port->responses, &response->link);
	else
		free(response);
	return unlock(0);
}

/* As in the kernel, a request without a timeout awaits no response. */
EXPORT int umad_send(int portid, int agentid, void *umad, int length, int timeout_ms,
		     UNUSED int retries)
{
	return UMAD_CALL(UNCANCELLED(send_request(portid, agentid, umad, length, timeout_ms != 0)));
}

static int await_response(int id, int timeout_ms)
{
	int ready = poll(&(struct pollfd){ id, POLLIN, 0 }, 1, timeout_ms);

	if (ready > 0)
		return 0;
	return ready ? errno : ETIMEDOUT;
}

EXPORT int umad_poll(int portid, int timeout_ms)
{
	return UMAD_CALL(await_response(portid, timeout_ms));
}

/* A response that does not fit stays, and `*length` says what it needs. */
static int take_response(struct port *port, ib_user_mad_t *umad, int *length)
{
	if (list_is_empty(&port->responses))
		return EWOULDBLOCK;

	struct response *response = container_of(port->responses.next, struct response, link);
	int room = *length;
	eventfd_t one;

	*length = (int)response->length;
	if (room < *length)
		return ENOSPC;
	memcpy(umad, &response->header, response->header.length);
	list_pop(&port->responses);
	free(response);
	eventfd_read(port->id, &one);
	return 0;
}

static int receive(int id, ib_user_mad_t *umad, int *length, int timeout_ms)
{
	struct port *port;
	int error = umad && length ? 0 : refuse(EINVAL, "umad or length is NULL");

	if (!error && timeout_ms)
		error = await_response(id, timeout_ms);
	if (!error)
		error = lock_port(id, &port);
	return error ? error : unlock(UNCANCELLED(take_response(port, umad, length)));
}

EXPORT int umad_recv(int portid, void *umad, int *length, int timeout_ms)
{
	int result = UMAD_CALL(receive(portid, umad, length, timeout_ms));

	return result ? result : (int)((ib_user_mad_t *)umad)->agent_id;
}
