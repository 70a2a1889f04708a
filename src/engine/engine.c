/* The engine's life: it starts with the first context, stops with the last, and survives fork(). */
#include "engine/engine.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "util/local.h"

/* For the lock: a thread that holds it may be stuck in a signal handler. */
#define EXIT_PATIENCE (2 * SECOND)

/* Guards `running`, and comes before the engine lock. */
static pthread_mutex_t life_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static struct engine *running;
/* A signal handler that forks may be holding either lock already. */
static bool fork_took_life_lock, fork_took_engine_lock;

int engine_refuse_handler(void)
{
	return refuse(EDEADLK, "a signal handler called this inside another verb: let the handler "
			       "set a flag instead");
}

/* An epoll set knows its members by both their numbers and their files. */
static int register_kick(const struct engine *engine, int operation)
{
	return epoll_ctl(engine->epoll, operation, engine->kick, &(struct epoll_event){ 0 });
}

bool engine_has_descriptors(const struct engine *engine)
{
	int saved = errno;
	/* A later engine may have been given the same numbers. */
	bool has_them = !engine->is_abandoned && register_kick(engine, EPOLL_CTL_MOD) == 0;

	errno = saved;
	return has_them;
}

bool engine_check_descriptors(struct engine *engine)
{
	if (engine->is_abandoned || engine_has_descriptors(engine))
		return !engine->is_abandoned;
	explain("the program has closed the device's descriptors, which ends all its QPs: close "
		"descriptors before opening the device");
	/* From here on it is as unusable as a forked child's copy. */
	engine->is_abandoned = true;
	engine->is_stopping = engine->device.inherited = true;
	list_for_each(struct context, context, &engine->device.contexts, link)
		context->events.descriptor = -1;
	return false;
}

/* Takes the life lock, and forgets an engine that has been abandoned. */
static int lock_life(void)
{
	if (pthread_mutex_lock(&life_lock))
		return engine_refuse_handler();
	if (!running)
		return 0;
	if (!lock_take_unless_interrupted(&running->lock)) {
		pthread_mutex_unlock(&life_lock);
		return engine_refuse_handler();
	}

	bool is_usable = engine_check_descriptors(running);

	lock_release(&running->lock);
	if (!is_usable)
		running = NULL;
	return 0;
}

static void close_own_descriptors(struct engine *engine)
{
	close_descriptor(&engine->epoll);
	close_descriptor(&engine->kick);
	close_descriptor(&engine->watchdog);
	close_descriptor(&engine->board_descriptor);
}

static void before_fork(void)
{
	fork_took_life_lock = !pthread_mutex_lock(&life_lock);
	fork_took_engine_lock =
		fork_took_life_lock && running && lock_take_unless_interrupted(&running->lock);
}

static void after_fork_in_parent(void)
{
	if (running && fork_took_engine_lock)
		lock_release(&running->lock);
	if (fork_took_life_lock)
		pthread_mutex_unlock(&life_lock);
}

/* A child that kept the sockets would hide its parent's death, and hold on to its QP numbers. */
static void after_fork_in_child(void)
{
	if (fork_took_life_lock && running && engine_check_descriptors(running)) {
		running->device.inherited = true;
		leases_drop(&running->leases);
		rings_drop(&running->rings);
		network_drop(running);
		debugging_drop(running);
		subnet_member_forget(&running->subnet);
		control_forget(&running->service);
		close_own_descriptors(running);
	}
	if (running && fork_took_engine_lock)
		lock_release(&running->lock);
	running = NULL;
	/* Its owner had another thread ID. So this fails, but it tells ThreadSanitizer. */
	if (fork_took_life_lock)
		pthread_mutex_unlock(&life_lock);
	life_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
}

/*
 * A program may exit without closing the device, as soon as it sees a WRITE land. The thread that
 * placed it must get to send the ACK, and ACKs that the network link is holding must leave.
 */
static __attribute__((destructor)) void flush_at_exit(void)
{
	/* exit() may have been called by a signal handler, inside a call that holds a lock. */
	if (pthread_mutex_trylock(&life_lock))
		return;
	if (running && !lock_is_interrupted(&running->lock) && engine_has_descriptors(running) &&
	    lock_wait(&running->lock, clock_now() + EXIT_PATIENCE)) {
		debugging_see_exit(running);
		engine_hurry(running);
		engine_unlock(running);
	}
	pthread_mutex_unlock(&life_lock);
}

static void handle_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void release(struct engine *engine)
{
	int saved = errno;

	multicast_finish(engine);
	network_close(engine);
	subnet_member_close(&engine->subnet);
	control_close(&engine->service);
	if (engine->leases.rings) {
		leases_finish(&engine->leases);
		rings_finish(&engine->rings);
	}
	hops_forget(&engine->hops);
	debugging_finish(engine);
	transport_finish(&engine->transport);
	device_finish(&engine->device);
	if (engine->device.board)
		munmap(engine->device.board, sizeof(struct board));
	close_own_descriptors(engine);
	free(engine);
	errno = saved;
}

static int set_up(struct engine *engine)
{
	struct board *board = local_memory_create("anyverbs-board", sizeof(*board), false,
						  &engine->board_descriptor);
	struct model model;

	if (!board)
		return refuse(
			errno,
			"cannot map %zu MiB of sparse shared memory: %s; see ulimit -v, -f and -n",
			sizeof(*board) >> 20, strerror(errno));
	model_init(&model, settings()->device);

	int error = device_init(&engine->device, &model, board);

	if (error)
		return error;
	transport_init(&engine->transport, &engine->device);
	copy_calibrate(engine->transport.scratch, sizeof(engine->transport.scratch));
	engine->transport.find_path = engine_find_path;
	engine->transport.srd_seed = random_mix(settings()->seed);
	engine->transport.srd_overtaking = UINT32_MAX / 100 * settings()->srd_reorder;
	engine->epoll = epoll_create1(EPOLL_CLOEXEC);
	engine->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	engine->watchdog = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (engine->epoll < 0 || engine->kick < 0 || engine->watchdog < 0 ||
	    register_kick(engine, EPOLL_CTL_ADD) ||
	    rings_init(&engine->rings, &engine->transport.sink, engine->epoll, board,
		       engine->board_descriptor, model.fabric))
		return refuse(errno, "cannot make the device's descriptors: %s", strerror(errno));
	leases_init(&engine->leases, &engine->rings, model.qp_numbers, model.attr.orig_attr.max_qp);
	multicast_init(engine);
	hops_init(engine);
	error = control_open(&engine->service, &(struct control_options){
						       .epoll = engine->epoll,
						       .status_memory = engine->board_descriptor });
	if (!error)
		error = engine_join_subnet(engine);
	if (!error)
		error = network_open(engine);
	if (!error)
		error = debugging_start(engine);
	return error ? error : engine_start_thread(engine);
}

static struct engine *start(void)
{
	struct engine *engine = aligned_alloc(alignof(struct engine), sizeof(*engine));

	if (!engine)
		return refuse_null(ENOMEM, "out of memory for the device");
	memset(engine, 0, sizeof(*engine));
	engine->epoll = engine->kick = engine->watchdog = engine->board_descriptor = -1;
	if (set_up(engine) == 0)
		return engine;
	release(engine);
	return NULL;
}

/* Unlocks the running engine, and stops it if no context is left. */
static void unlock_or_stop(void)
{
	bool is_unused = list_is_empty(&running->device.contexts);

	running->is_stopping = is_unused;
	if (is_unused)
		engine_kick(running);
	engine_unlock(running);
	if (!is_unused)
		return;
	pthread_join(running->thread, NULL);
	release(running);
	running = NULL;
}

static int attach(struct context *context)
{
	/* Another thread may have adopted an inherited context first. */
	if (context->device && !context->device->inherited)
		return 0;
	if (!running)
		running = start();
	if (!running)
		return errno;
	engine_lock(running);

	int error = context_attach(context, &running->device);

	context->port_cap_flags = running->device.port.attr.port_cap_flags;
	context->link_layer = running->device.port.attr.link_layer;
	unlock_or_stop();
	return error;
}

int engine_attach(struct context *context)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, handle_forks);

	int error = lock_life();

	if (error)
		return error;
	error = attach(context);
	pthread_mutex_unlock(&life_lock);
	return error;
}

int engine_detach(struct context *context)
{
	int error = lock_life();

	if (error)
		return error;
	if (!running || context->device->inherited) {
		close_descriptor(&context->events.descriptor);
	} else {
		engine_lock(running);
		debugging_see_closing(running, context);
		engine_destroy_all(context);
		context_detach(context);
		unlock_or_stop();
	}
	pthread_mutex_unlock(&life_lock);
	return 0;
}
