#include "rdmacm/session.h"

#include <poll.h>
#include <stdlib.h>

#include "rdmacm/notice.h"
#include "util/local.h"
#include "util/thread.h"
#include "verbs/private.h"

struct session session = { .epoll = -1,
			   .lock = PTHREAD_MUTEX_INITIALIZER,
			   .acknowledged = PTHREAD_COND_INITIALIZER };

static _Thread_local int saved_cancellation;

/* Its objects stay in memory, since the program may still point to them. */
static void end_generation(void)
{
	control_forget(&session.control);
	table_clear(&session.ids);
	list_init(&session.resolving);
	session.context = NULL;
	session.pd = NULL;
	session.xrcd = NULL;
	session.epoll = -1;
	session.is_asking = false;
	session.spare_ports = (struct spare_ports){ 0 };
	session.random = (struct random_pool){ 0 };
	session.generation++;
}

static void check_descriptors(void)
{
	if (!control_is_lost(&session.control))
		return;
	explain("the program has closed librdmacm's descriptors, which ends all its ids and event "
		"channels: close descriptors before the first call");
	end_generation();
	session.closed_before = session.generation;
}

static void before_fork(void)
{
	session_lock();
}

static void after_fork_in_parent(void)
{
	session_unlock();
}

/* The child's copy of our socket would hide the parent's death from its peers. */
static void after_fork_in_child(void)
{
	close_descriptor(&session.epoll);
	end_generation();
	session.acknowledged = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	session_unlock();
}

/* Events must reach a channel's descriptor, and a new service us, while the program sleeps. */
static void *hear_service(void *argument)
{
	unsigned generation = (uintptr_t)argument;

	pthread_setname_np(pthread_self(), "anyverbs-cm");
	session_lock();
	while (session.generation == generation) {
		struct pollfd epoll = { session.epoll, POLLIN, 0 };

		session_unlock();
		/* Unlike epoll_wait(), it takes nothing from a set that has become the program's.
		 */
		poll(&epoll, 1, -1);
		session_lock();
		if (session.generation == generation)
			control_poll(&session.control);
	}
	session_unlock();
	return NULL;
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

	if (error)
		return error;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return thread_start(NULL, hear_service, (void *)(uintptr_t)session.generation);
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
	check_descriptors();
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

int session_require(unsigned generation, const char *object)
{
	if (generation < session.closed_before)
		return refuse(EBADF,
			      "the %s ended when the program closed librdmacm's descriptors; make "
			      "another",
			      object);
	if (generation != session.generation)
		return refuse(EACCES, "the %s belongs to the parent process; make one after fork()",
			      object);
	return 0;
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
