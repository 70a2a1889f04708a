#include "util/thread.h"

#include <signal.h>
#include <string.h>

#include "util/explain.h"

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, callers;
	pthread_t started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &callers);

	int error = pthread_create(thread ? thread : &started, NULL, run, argument);

	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	if (error)
		return refuse(error, "cannot start a thread: %s", strerror(error));
	if (!thread)
		pthread_detach(started);
	return 0;
}
