/* Memory regions of every kind. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/newer.h"

#define PAGE ((size_t)getpagesize())
#define EXPECT_NULL(call, error)                                                                   \
	do {                                                                                       \
		assert_null(call);                                                                 \
		assert_int_equal(errno, error);                                                    \
	} while (0)

static struct side *a, *b;

static void connect_both(void)
{
	a = SIDE();
	b = SIDE();
	connect_sides(a, b);
	fill(a->buffer, a->size, 1);
}

/* Between the start of a's buffer and `address` in `mr`. */
static enum ibv_wc_status reach(enum ibv_wr_opcode opcode, const struct ibv_mr *mr,
				uint64_t address, uint32_t length)
{
	assert_non_null(mr);
	a->peer.rkey = mr->rkey;
	a->peer.address = address;
	return perform(a, opcode, 0, length).status;
}

static uint8_t *map_pages(size_t count, int protection)
{
	void *pages = mmap(NULL, count * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_true(pages != MAP_FAILED);
	return pages;
}

TEST(registration_refuses_what_a_card_refuses)
{
	struct ibv_pd *pd = SIDE()->pd;
	uint8_t *pages = map_pages(2, PROT_READ);

	munmap(pages + PAGE, PAGE);
	assert_non_null(ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_REMOTE_READ));
	EXPECT_NULL(ibv_reg_mr(pd, pages, PAGE + 1, 0), EFAULT);
	EXPECT_NULL(ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	EXPECT_NULL(ibv_reg_mr(pd, NULL, PAGE, 0), EFAULT);
	EXPECT_NULL(ibv_reg_mr(pd, pages, 0, 0), EINVAL);
	EXPECT_NULL(ibv_reg_mr(pd, pages, SIZE_MAX, 0), EINVAL);
	EXPECT_NULL(ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	EXPECT_NULL(ibv_reg_mr(pd, pages, PAGE, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	EXPECT_NULL(ibv_reg_mr(pd, pages, PAGE, 1 << 19), EINVAL);
	EXPECT_NULL(ibv_reg_mr_iova(pd, pages, PAGE, 8, 0), EINVAL);
}

TEST(a_region_is_addressed_by_its_iova_or_from_zero)
{
	connect_both();

	struct ibv_mr *moved = ibv_reg_mr_iova(b->pd, b->buffer + 8, 100, 0x70008, FIXTURE_ACCESS);
	struct ibv_mr *zero =
		ibv_reg_mr(b->pd, b->buffer + 200, 100, FIXTURE_ACCESS | IBV_ACCESS_ZERO_BASED);

	assert_int_equal(reach(IBV_WR_RDMA_WRITE, moved, 0x70008 + 10, 90), IBV_WC_SUCCESS);
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, zero, 10, 90), IBV_WC_SUCCESS);
	assert_true(is_filled(b->buffer + 18, 90, 1) && is_filled(b->buffer + 210, 90, 1));
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, moved, (uintptr_t)b->buffer + 8, 1),
			 IBV_WC_REM_ACCESS_ERR);
}

TEST(registering_again_changes_the_memory_the_rights_or_the_domain)
{
	static const int changes[] = { IBV_REREG_MR_CHANGE_TRANSLATION, IBV_REREG_MR_CHANGE_ACCESS,
				       IBV_REREG_MR_CHANGE_PD };

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		int access = changes[i] == IBV_REREG_MR_CHANGE_ACCESS ? IBV_ACCESS_REMOTE_READ : 0;

		connect_both();
		assert_int_equal(ibv_rereg_mr(b->mr, changes[i], ibv_alloc_pd(b->context),
					      b->buffer + PAGE, PAGE, access),
				 0);
		if (changes[i] != IBV_REREG_MR_CHANGE_PD)
			assert_int_equal(
				reach(IBV_WR_RDMA_READ, b->mr, (uintptr_t)b->buffer + PAGE, 8),
				IBV_WC_SUCCESS);
		assert_int_equal(reach(IBV_WR_RDMA_WRITE, b->mr, (uintptr_t)b->buffer, 8),
				 IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(a_refused_change_leaves_the_region_as_it_was)
{
	connect_both();
	assert_int_equal(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
				      map_pages(1, PROT_NONE), PAGE, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 8).status, IBV_WC_SUCCESS);
}

TEST(a_null_region_gives_zeroes_swallows_writes_and_is_only_local)
{
	connect_both();

	struct ibv_mr *source = ibv_alloc_null_mr(a->pd), *sink = ibv_alloc_null_mr(b->pd);
	struct ibv_mr *real = a->mr;

	fill(b->buffer, b->size, 2);
	a->mr = source;
	assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 100).status, IBV_WC_SUCCESS);
	a->mr = real;
	b->mr = sink;
	post_receive(b, 0, 100);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, 100).status, IBV_WC_SUCCESS);
	assert_true(is_zero(b->buffer, 100));
	assert_int_equal(ibv_rereg_mr(sink, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, b->buffer, 8, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(reach(IBV_WR_RDMA_READ, sink, 0, 8), IBV_WC_REM_ACCESS_ERR);
}

TEST(an_on_demand_region_follows_the_mappings)
{
	for (int implicit = 0; implicit < 2; implicit++) {
		connect_both();

		uint8_t *page = map_pages(1, PROT_NONE);
		struct ibv_mr *mr =
			ibv_reg_mr(b->pd, implicit ? NULL : page, implicit ? SIZE_MAX : PAGE,
				   FIXTURE_ACCESS | IBV_ACCESS_ON_DEMAND);

		assert_ptr_equal(mmap(page, PAGE, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 page);
		assert_int_equal(reach(IBV_WR_RDMA_WRITE, mr, (uintptr_t)page + 8, 99), 0);
		assert_int_equal(reach(IBV_WR_ATOMIC_FETCH_AND_ADD, mr, (uintptr_t)page, 8), 0);
		assert_true(*(uint64_t *)page == 1 && is_filled(page + 8, 99, 1));
		munmap(page, PAGE);
		assert_int_equal(reach(IBV_WR_RDMA_READ, mr, (uintptr_t)page, 8),
				 IBV_WC_REM_ACCESS_ERR);
	}
}

static int advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, const struct ibv_mr *mr,
		  size_t length)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, length, mr->lkey };

	return ibv_advise_mr(pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);
}

static bool is_resident(void *page)
{
	unsigned char bits;

	assert_int_equal(mincore(page, 1, &bits), 0);
	return bits & 1;
}

TEST(advice_faults_pages_in_and_checks_its_keys)
{
	struct side *side = SIDE();
	uint8_t *pages = map_pages(2, PROT_READ | PROT_WRITE);
	struct ibv_mr *read_only = ibv_reg_mr(side->pd, pages, PAGE, IBV_ACCESS_ON_DEMAND);
	struct ibv_mr *mr = ibv_reg_mr(side->pd, pages, 2 * PAGE,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
	enum ibv_advise_mr_advice write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	madvise(pages, 2 * PAGE, MADV_NOHUGEPAGE);
	assert_int_equal(advise(side->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, mr, PAGE), 0);
	assert_false(is_resident(pages));
	assert_int_equal(advise(side->pd, write, mr, PAGE), 0);
	assert_true(is_resident(pages));
	munmap(pages + PAGE, PAGE);
	assert_int_equal(advise(side->pd, write, mr, 2 * PAGE), EFAULT);
	assert_int_equal(advise(side->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, read_only, PAGE + 1),
			 EFAULT);
	assert_int_equal(advise(side->pd, write, read_only, PAGE), EPERM);
	assert_int_equal(advise(ibv_alloc_pd(side->context), write, mr, PAGE), EPERM);
	assert_int_equal(advise(side->pd, write, side->mr, PAGE), EINVAL);
	assert_int_equal(advise(side->pd, write, &(struct ibv_mr){ 0 }, PAGE), ENOENT);
	assert_int_equal(advise(side->pd, 9, mr, PAGE), EOPNOTSUPP);
}

TEST(a_dma_buf_region_is_the_file_and_outlasts_its_descriptor)
{
	int file = memfd_create("dma-buf", MFD_CLOEXEC);

	connect_both();
	assert_int_equal(ftruncate(file, 3 * PAGE), 0);

	uint8_t *view = mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, file, 0);
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(b->pd, PAGE + 8, PAGE, 8, file, FIXTURE_ACCESS);

	EXPECT_NULL(ibv_reg_dmabuf_mr(b->pd, PAGE, 2 * PAGE + 1, 0, file, 0), EINVAL);
	EXPECT_NULL(ibv_reg_dmabuf_mr(b->pd, 8, PAGE, 0, file, 0), EINVAL);
	EXPECT_NULL(ibv_reg_dmabuf_mr(b->pd, 0, PAGE, 0, file, IBV_ACCESS_ON_DEMAND), EINVAL);
	EXPECT_NULL(ibv_reg_dmabuf_mr(b->pd, 0, 0, 0, -1, 0), EBADF);
	close(file);
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, mr, 8, PAGE), IBV_WC_SUCCESS);
	assert_true(is_zero(view, PAGE + 8) && is_filled(view + PAGE + 8, PAGE, 1));
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, mr, 9, PAGE), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

TEST(device_memory_is_copied_registered_and_exported)
{
	unsigned access = FIXTURE_ACCESS | IBV_ACCESS_ZERO_BASED;
	uint8_t copy[100];

	connect_both();

	struct ibv_dm *dm = ibv_alloc_dm(b->context, &(struct ibv_alloc_dm_attr){ .length = 200 });
	struct ibv_mr *mr = ibv_reg_dm_mr(b->pd, dm, 100, 100, access);
	int file = NEWER(ibv_dm_export_dmabuf_fd, "IBVERBS_1.16")(dm);

	EXPECT_NULL(ibv_reg_dm_mr(b->pd, dm, 100, 101, access), EINVAL);
	EXPECT_NULL(ibv_reg_dm_mr(b->pd, dm, 0, 100, FIXTURE_ACCESS), EINVAL);
	assert_int_equal(ibv_memcpy_to_dm(dm, 104, copy, 100), EFAULT);
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, mr, 0, 100), IBV_WC_SUCCESS);
	assert_int_equal(ibv_memcpy_from_dm(copy, dm, 100, 100), 0);
	assert_true(is_filled(copy, 100, 1));
	fill(copy, 100, 2);
	assert_int_equal(ibv_memcpy_to_dm(dm, 0, copy, 100), 0);
	assert_int_equal(
		reach(IBV_WR_RDMA_READ, ibv_reg_dmabuf_mr(b->pd, 0, 100, 0, file, access), 0, 100),
		IBV_WC_SUCCESS);
	assert_true(is_filled(a->buffer, 100, 2));
	close(file);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_free_dm(dm), 0);
}

static struct ibv_mr *register_ex(struct mr_request wanted)
{
	return NEWER(ibv_reg_mr_ex, "IBVERBS_1.15")(b->pd, (struct ibv_mr_init_attr *)&wanted);
}

TEST(a_buffer_from_the_library_is_registered_in_its_own_domain)
{
	__typeof__(&ibv_reg_buf_mr) register_buffer = NEWER(ibv_reg_buf_mr, "IBVERBS_1.17");
	struct ibv_buf *buffer;

	connect_both();

	uint8_t *start = NEWER(ibv_alloc_buf, "IBVERBS_1.17")(b->pd, 100, &buffer);
	struct ibv_mr *mr = register_buffer(b->pd, buffer, start + 10, 90, FIXTURE_ACCESS);

	EXPECT_NULL(register_buffer(b->pd, buffer, start + 10, 91, 0), EINVAL);
	EXPECT_NULL(register_buffer(ibv_alloc_pd(b->context), buffer, start, 1, 0), EINVAL);
	assert_int_equal(NEWER(ibv_export_buf_dmabuf_fd, "IBVERBS_1.18")(buffer), -1);
	assert_int_equal(errno, ENODATA);
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, mr, (uintptr_t)start + 10, 90), IBV_WC_SUCCESS);
	assert_true(is_filled(start + 10, 90, 1));
	assert_int_equal(ibv_dereg_mr(mr), 0);
	NEWER(ibv_free_buf, "IBVERBS_1.17")(buffer);
}

TEST(the_extended_registration_takes_memory_or_a_file)
{
	connect_both();

	struct mr_request wanted = { .length = 8,
				     .access = FIXTURE_ACCESS,
				     .addr = b->buffer,
				     .iova = 1 << 20,
				     .fd = memfd_create("dma-buf", MFD_CLOEXEC) };
	uint8_t copy[8];

	EXPECT_NULL(register_ex(wanted), EINVAL);
	wanted.comp_mask = MR_REQUEST_ADDR | MR_REQUEST_FD;
	EXPECT_NULL(register_ex(wanted), EINVAL);
	wanted.comp_mask = MR_REQUEST_ADDR | MR_REQUEST_DMAH;
	EXPECT_NULL(register_ex(wanted), EOPNOTSUPP);
	wanted.comp_mask = MR_REQUEST_ADDR | MR_REQUEST_IOVA;
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, register_ex(wanted), 1 << 20, 8), 0);
	wanted.comp_mask = MR_REQUEST_FD | MR_REQUEST_FD_OFFSET | MR_REQUEST_IOVA;
	assert_int_equal(ftruncate(wanted.fd, 8), 0);
	assert_int_equal(reach(IBV_WR_RDMA_WRITE, register_ex(wanted), 1 << 20, 8), 0);
	assert_int_equal(read(wanted.fd, copy, 8), 8);
	assert_true(is_filled(b->buffer, 8, 1) && is_filled(copy, 8, 1));
	close(wanted.fd);
}

static void *lend(UNUSED struct ibv_pd *pd, void *loans, size_t size, size_t alignment,
		  UNUSED uint64_t type)
{
	++*(int *)loans;
	return aligned_alloc(alignment, round_up(size, alignment));
}

static void take_back(UNUSED struct ibv_pd *pd, void *loans, void *bytes, UNUSED uint64_t type)
{
	--*(int *)loans;
	free(bytes);
}

TEST(a_parent_domain_shares_keys_with_its_domain_and_lends_the_queues_their_memory)
{
	int loans = 0;

	a = SIDE(.lacks_qp = true);

	struct ibv_parent_domain_init_attr attr = {
		.pd = a->pd,
		.td = ibv_alloc_td(a->context, &(struct ibv_td_init_attr){ 0 }),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = lend,
		.free = take_back,
		.pd_context = &loans,
	};
	struct ibv_pd *parent = ibv_alloc_parent_domain(a->context, &attr);
	struct ibv_qp_init_attr init = {
		.send_cq = a->cq, .recv_cq = a->cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	a->qp = ibv_create_qp(parent, &init);
	assert_int_equal(loans, 2);
	side_connect(a, side_contact(a));
	assert_int_equal(perform(a, IBV_WR_RDMA_READ, 0, 8).status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	assert_int_equal(ibv_dealloc_td(attr.td), EBUSY);
	assert_int_equal(ibv_destroy_qp(a->qp), 0);
	assert_int_equal(loans, 0);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	assert_int_equal(ibv_dealloc_td(attr.td), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(registration_refuses_what_a_card_refuses),
		DEVICE_TEST(a_region_is_addressed_by_its_iova_or_from_zero),
		DEVICE_TEST(registering_again_changes_the_memory_the_rights_or_the_domain),
		DEVICE_TEST(a_refused_change_leaves_the_region_as_it_was),
		DEVICE_TEST(a_null_region_gives_zeroes_swallows_writes_and_is_only_local),
		DEVICE_TEST(an_on_demand_region_follows_the_mappings),
		DEVICE_TEST(advice_faults_pages_in_and_checks_its_keys),
		DEVICE_TEST(a_dma_buf_region_is_the_file_and_outlasts_its_descriptor),
		DEVICE_TEST(device_memory_is_copied_registered_and_exported),
		DEVICE_TEST(a_buffer_from_the_library_is_registered_in_its_own_domain),
		DEVICE_TEST(the_extended_registration_takes_memory_or_a_file),
		DEVICE_TEST(
			a_parent_domain_shares_keys_with_its_domain_and_lends_the_queues_their_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
