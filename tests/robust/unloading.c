/* Loads the libraries, uses them and unloads them, many times, once with the device left open. */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include "../../examples/connect.h"

#define CALL(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void use_once(int closes)
{
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW), *cm = dlopen("librdmacm.so.1", RTLD_NOW);

	CHECK(verbs && cm);

	struct ibv_device **devices = CALL(verbs, ibv_get_device_list)(NULL);
	struct ibv_context *context = devices ? CALL(verbs, ibv_open_device)(devices[0]) : NULL;
	struct rdma_event_channel *channel = CALL(cm, rdma_create_event_channel)();

	CHECK(context && channel);
	CALL(cm, rdma_destroy_event_channel)(channel);
	CALL(verbs, ibv_free_device_list)(devices);
	CHECK(!closes || CALL(verbs, ibv_close_device)(context) == 0);
	CHECK(dlclose(cm) == 0 && dlclose(verbs) == 0);
}

int main(void)
{
	int status;

	for (int round = 0; round < 300; round++)
		use_once(round);
	/* This runs the libraries' fork handlers. */
	if (fork() == 0)
		return 0;
	CHECK(wait(&status) > 0 && status == 0);
	return 0;
}
