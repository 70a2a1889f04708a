#include "rdmacm/session.h"

#include <stdlib.h>

#include "rdmacm/notice.h"
#include "util/local.h"
#include "util/thread.h"
#include "verbs/private.h"

struct session session = { .epoll = -1,
			   .lock = PTHREAD_MUTEX_INITIALIZER,
			   .acknowledged = PTHREAD_COND_INITIALIZER };

static _Thread_local int saved_cancellation;

static void before_fork(void)
{
	pthread_mutex_lock(&session.lock);
}

static void after_fork_in_parent(void)
{
	pthread_mutex_unlock(&session.lock);
}

/* The child's copy of our socket would hide the parent's death from its peers. */
static void after_fork_in_child(void)
{
	control_forget(&session.control);
	close_descriptor(&session.epoll);
	session = (struct session){ .epoll = -1,
				    .generation = session.generation + 1,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .acknowledged = PTHREAD_COND_INITIALIZER };
}

/* Events must reach a channel's descriptor, and a new service us, while the program sleeps. */
static void *hear_service(UNUSED void *argument)
{
	pthread_setname_np(pthread_self(), "anyverbs-cm");
	for (;;) {
		struct epoll_event event;

		if (epoll_wait(session.epoll, &event, 1, -1) < 0 && errno != EINTR)
			return NULL;
		pthread_mutex_lock(&session.lock);
		control_poll(&session.control);
		pthread_mutex_unlock(&session.lock);
	}
}

static int open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	if (!devices)
		return refuse(ENODEV, "there is no device: %s", strerror(errno));
	/* As with the kernel's, a device that is not like InfiniBand has no connection manager. */
	if (!devices[0] || devices[0]->transport_type != IBV_TRANSPORT_IB) {
		ibv_free_device_list(devices);
		return refuse(ENODEV,
			      "this device has no connection manager; use --device roce or ib");
	}
	session.context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	session.pd = session.context ? ibv_alloc_pd(session.context) : NULL;
	if (!session.pd || ibv_query_device(session.context, &session.device) ||
	    ibv_query_port(session.context, SESSION_PORT, &port))
		return refuse(errno, "cannot open the device: %s", strerror(errno));
	anyverbs_keep_pd(session.pd);
	session.is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	session.lid = port.lid;
	session.gid_count = port.gid_tbl_len;
	return 0;
}

static int reach_service(void)
{
	session.epoll = epoll_create1(EPOLL_CLOEXEC);
	if (session.epoll < 0)
		return refuse(errno, "cannot make an epoll set: %s", strerror(errno));
	control_add_user(&session.control, &notice_user);

	int error =
		control_open(&session.control, &(struct control_options){ .epoll = session.epoll,
									  .status_memory = -1 });

	return error ? error : thread_start(NULL, hear_service, NULL);
}

static int open_session(void)
{
	static bool watches_forks;
	int error = open_device();

	list_init(&session.resolving);
	if (!error)
		error = reach_service();
	/* After the engine's, so that a fork takes the two locks in their order. */
	if (!error && !watches_forks)
		watches_forks =
			!pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
	if (!error)
		return 0;
	control_close(&session.control);
	close_descriptor(&session.epoll);
	if (session.pd)
		ibv_dealloc_pd(session.pd);
	if (session.context)
		ibv_close_device(session.context);
	session.pd = NULL;
	session.context = NULL;
	return error;
}

void session_lock(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_cancellation);
	pthread_mutex_lock(&session.lock);
}

void session_unlock(void)
{
	pthread_mutex_unlock(&session.lock);
	pthread_setcancelstate(saved_cancellation, NULL);
}

bool session_enter(const char *call)
{
	int error = call_begin(call);

	if (error) {
		errno = error;
		return false;
	}
	session_lock();
	error = session.context ? 0 : open_session();
	return !error || session_leave(error) == 0;
}

int session_cancellation(void)
{
	return saved_cancellation;
}

void session_exit(int error)
{
	session_unlock();
	call_end(error);
}

static int list_devices(struct ibv_context ***list)
{
	*list = calloc(2, sizeof(struct ibv_context *));
	if (!*list)
		return refuse(ENOMEM, "no memory for the list");
	(*list)[0] = session.context;
	return 0;
}

EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **list = NULL;
	int result = SESSION_CALL(list_devices(&list));

	if (num_devices)
		*num_devices = result == 0;
	return list;
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
