/* Finds the libraries as NCCL does: by dlopen() and dlvsym(), with nothing linked. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "support/unit.h"
#include "util/compiler.h"

#define FIND(library, name, version) ((__typeof__(&(name)))find(library, #name, version))

static void *open_library(const char *name)
{
	void *library = dlopen(name, RTLD_NOW);

	if (!library)
		fail_msg("%s", dlerror());
	return library;
}

static void *find(void *library, const char *name, const char *version)
{
	void *symbol = dlvsym(library, name, version);

	if (!symbol)
		fail_msg("%s", dlerror());
	return symbol;
}

static struct ibv_device *first_device(void *verbs)
{
	static struct ibv_device **list;
	int count = 0;

	if (list)
		FIND(verbs, ibv_free_device_list, "IBVERBS_1.1")(list);
	list = FIND(verbs, ibv_get_device_list, "IBVERBS_1.1")(&count);
	assert_int_equal(count, 1);
	return list[0];
}

TEST(both_names_lead_to_one_library)
{
	assert_ptr_equal(find(open_library("libibverbs.so"), "ibv_open_device", "IBVERBS_1.1"),
			 find(open_library("libibverbs.so.1"), "ibv_open_device", "IBVERBS_1.1"));
}

TEST(every_symbol_is_there_at_its_version)
{
	static const char *const basic[] = {
		"ibv_get_device_list", "ibv_free_device_list", "ibv_get_device_name",
		"ibv_open_device",     "ibv_close_device",     "ibv_get_async_event",
		"ibv_ack_async_event", "ibv_query_device",     "ibv_query_port",
		"ibv_query_gid",       "ibv_query_qp",         "ibv_alloc_pd",
		"ibv_dealloc_pd",      "ibv_reg_mr",           "ibv_dereg_mr",
		"ibv_create_cq",       "ibv_destroy_cq",       "ibv_create_qp",
		"ibv_modify_qp",       "ibv_destroy_qp",       "ibv_fork_init",
		"ibv_event_type_str",
	};
	void *verbs = open_library("libibverbs.so");

	for (size_t i = 0; i < ARRAY_SIZE(basic); i++)
		find(verbs, basic[i], "IBVERBS_1.1");
	find(verbs, "ibv_reg_mr_iova2", "IBVERBS_1.8");
	find(verbs, "ibv_query_ece", "IBVERBS_1.10");
	find(verbs, "ibv_set_ece", "IBVERBS_1.10");
	find(verbs, "ibv_query_port_speed", "IBVERBS_1.16");
}

TEST(the_device_opens_and_answers_the_probes)
{
	void *verbs = open_library("libibverbs.so");
	struct ibv_device *device = first_device(verbs);
	struct ibv_context *context = FIND(verbs, ibv_open_device, "IBVERBS_1.1")(device);
	struct ibv_port_attr port;
	struct ibv_pd *pd;

	assert_string_equal(device->name, "any_roce0");
	assert_non_null(context);
	assert_int_equal(verbs_get_ctx(context)->query_port(context, 1, &port, sizeof(port)), 0);
	assert_int_equal(port.state, IBV_PORT_ACTIVE);

	pd = FIND(verbs, ibv_alloc_pd, "IBVERBS_1.1")(context);
	assert_non_null(pd);
	/* NCCL takes EBADF to mean that the device has dma-buf regions. */
	assert_null(FIND(verbs, ibv_reg_dmabuf_mr, "IBVERBS_1.12")(pd, 0, 0, 0, -1, 0));
	assert_int_equal(errno, EBADF);
	assert_int_equal(FIND(verbs, ibv_dealloc_pd, "IBVERBS_1.1")(pd), 0);
	assert_int_equal(FIND(verbs, ibv_close_device, "IBVERBS_1.1")(context), 0);
}

TEST(the_vendors_library_disowns_the_device)
{
	struct ibv_device *device = first_device(open_library("libibverbs.so"));
	void *mlx5 = open_library("libmlx5.so");
	bool (*is_supported)(struct ibv_device *) = find(mlx5, "mlx5dv_is_supported", "MLX5_1.8");
	void *(*open_device)(struct ibv_device *, void *) =
		find(mlx5, "mlx5dv_open_device", "MLX5_1.7");

	assert_false(is_supported(device));
	errno = 0;
	assert_null(open_device(device, NULL));
	assert_int_equal(errno, EOPNOTSUPP);
	find(mlx5, "mlx5dv_reg_dmabuf_mr", "MLX5_1.25");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_names_lead_to_one_library),
		cmocka_unit_test(every_symbol_is_there_at_its_version),
		cmocka_unit_test(the_device_opens_and_answers_the_probes),
		cmocka_unit_test(the_vendors_library_disowns_the_device),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
