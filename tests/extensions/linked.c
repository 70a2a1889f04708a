/* Uses libibverbs, librdmacm and libefa together, however each is linked. */
#include <errno.h>
#include <infiniband/efadv.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);
	struct ibv_device_attr device;
	struct efadv_device_attr efa;

	if (!contexts || ibv_query_device(contexts[0], &device) ||
	    efadv_query_device(contexts[0], &efa, sizeof(efa)) != EOPNOTSUPP) {
		perror("the device");
		return 1;
	}
	printf("%s of release %s\n", ibv_get_device_name(contexts[0]->device), device.fw_ver);
	rdma_free_devices(contexts);
	return 0;
}
