/* Memory regions. */
#include <sys/mman.h>
#include "rig/rig.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

RIG_TEST(regions, take_the_callers_key_once, .ranks = 1)
{
	static const uint64_t keys[] = { 0, 7, UINT64_C(1) << 32 | 7, UINT64_MAX - 1 };
	struct fid_domain *domain = rig->ep.domain;
	uint64_t words[RIG_COUNT(keys)] = { 0 };
	struct fid_mr *mrs[RIG_COUNT(keys)];
	struct fid_mr *duplicate;

	rig_equal(rig->ep.info->domain_attr->mr_mode, FI_MR_ALLOCATED);
	for (size_t i = 0; i < RIG_COUNT(keys); i++) {
		rig_ok(fi_mr_reg(domain, &words[i], WORD, REMOTE_ACCESS, 0, keys[i], 0, &mrs[i],
				 &words[i]));
		rig_equal(fi_mr_key(mrs[i]), keys[i]);
		rig_true(mrs[i]->fid.context == &words[i]);
		rig_equal(fi_mr_reg(domain, words, WORD, REMOTE_ACCESS, 0, keys[i], 0, &duplicate,
				    NULL),
			  -FI_ENOKEY);
	}
	for (size_t i = 0; i < RIG_COUNT(keys); i++) {
		struct rig_remote to = { .addr = rig->remote->addr, .key = keys[i] };
		struct word_op word;

		op_run(&rig->ep, op_word(&word, OP_FETCH, &to, 0, i + 1));
		rig_equal(words[i], i + 1);
		close_fid(mrs[i]);
	}
}

RIG_TEST(regions, register_by_vector_and_by_attribute, .ranks = 1)
{
	uint64_t words[2] = { 0 };
	const struct iovec iov[] = { { &words[0], WORD }, { &words[1], WORD } };
	struct fi_mr_attr attr = { &iov[1], 1, REMOTE_ACCESS, .requested_key = 2 };
	struct rig_remote to = { .addr = rig->remote->addr };
	struct fid_domain *domain = rig->ep.domain;
	struct fid_mr *mrs[2];
	struct word_op word;

	rig_equal(fi_mr_regv(domain, iov, 2, REMOTE_ACCESS, 0, 1, 0, &mrs[0], NULL), -FI_EINVAL);
	rig_equal(fi_mr_regattr(domain, &attr, UINT64_C(1) << 40, &mrs[1]), -FI_EBADFLAGS);
	rig_ok(fi_mr_regv(domain, iov, 1, REMOTE_ACCESS, 0, 1, 0, &mrs[0], NULL));
	rig_ok(fi_mr_regattr(domain, &attr, 0, &mrs[1]));
	for (to.key = 1; to.key <= 2; to.key++) {
		op_run(&rig->ep, op_word(&word, OP_FETCH, &to, 0, to.key));
		rig_equal(words[to.key - 1], to.key);
		rig_ok(fi_close(&mrs[to.key - 1]->fid));
	}
}

/* A region that starts and ends within a page, on no word boundary. */
static void check_addressing(struct rig *rig)
{
	const size_t start = 4099;
	struct rig_region_options options = { 5000, .memory = rig->remote->memory + start };
	struct rig_remote region = rig_remote_open(rig, rig->target, options);
	const size_t offsets[] = { 0, 13, region.size - WORD };
	struct word_op word;

	for (size_t i = 0; i < RIG_COUNT(offsets); i++) {
		op_run(&rig->ep, op_word(&word, OP_WRITE, &region, offsets[i], 100 + i));
		op_flush(&rig->ep, &region);
		/* At offset 13 the word is aligned in memory, though not in the region. */
		for (uint64_t adds = 0; adds < 2; adds++) {
			op_run(&rig->ep, op_word(&word, OP_FETCH, &region, offsets[i], 1));
			rig_equal(word.result, 100 + i + adds);
		}
		rig_equal(peek_word(rig, rig->remote, start + offsets[i]), 102 + i);
	}
	op_fails(&rig->ep, op_word(&word, OP_WRITE, &region, (size_t)-1, 1), FI_EACCES);
	op_fails(&rig->ep, op_word(&word, OP_WRITE, &region, region.size - WORD + 1, 1), FI_EACCES);
	rig_remote_close(rig, &region);
}

RIG_TEST(regions, are_addressed_by_offset)
{
	rig_equal(rig->remote->base, 0);
	check_addressing(rig);
}

RIG_TEST(regions, are_addressed_by_virtual_address_under_mr_basic, .ep.mr_mode = FI_MR_BASIC)
{
	rig_equal(rig->ep.info->domain_attr->mr_mode, FI_MR_BASIC);
	rig_equal(rig->remote->base, (uintptr_t)rig->remote->memory);
	check_addressing(rig);
}

RIG_TEST(regions, never_get_the_same_key_twice_from_the_provider,
	 .ep.mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_LOCAL)
{
	struct rig_region_options options = { .size = 4 * KIB, .key = 1 };
	uint64_t keys[8];

	rig_true(rig->ep.info->domain_attr->mr_mode & FI_MR_PROV_KEY);
	rig_true(!(rig->ep.info->domain_attr->mr_mode & FI_MR_LOCAL));
	for (size_t i = 0; i < RIG_COUNT(keys); i++) {
		struct rig_remote region = rig_remote_open(rig, rig->target, options);

		keys[i] = region.key;
		for (size_t earlier = 0; earlier < i; earlier++)
			rig_true(keys[earlier] != keys[i]);
		op_works(&rig->ep, &region);
		rig_remote_close(rig, &region);
	}
}

/* The initiator does not poll between the close and its next access, so it has had no notice. */
RIG_TEST(regions, with_a_key_reused_at_once_get_the_next_access)
{
	struct word_op word;

	for (size_t round = 0; round < 2 * (size_t)OP_KINDS; round++) {
		const size_t start = round * 8 * KIB;
		struct rig_region_options options = { 4 * KIB + round * WORD, .key = 5,
						      .memory = rig->remote->memory + start };
		struct rig_remote region = rig_remote_open(rig, rig->target, options);
		/* In odd rounds, a word beyond the bounds that the key had before. */
		const size_t offset = round % 2 ? region.size - WORD : WORD;
		const uint64_t mark = 1000 + round;

		rig_note("round %zu", round);
		rig_poke(rig, &region, offset, &mark, WORD);
		op_word(&word, round % OP_KINDS, &region, offset, 1);
		word.compare = mark;
		op_run(&rig->ep, &word.op);
		op_works(&rig->ep, &region);

		if (word.op.kind != OP_WRITE && word.op.kind != OP_ATOMIC)
			rig_equal(word.result, mark);
		rig_equal(peek_word(rig, &region, offset),
			  ((uint64_t[]){ 1, mark, mark + 1, mark + 1, 1 })[word.op.kind]);
		rig_remote_close(rig, &region);
	}
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

static void register_everything(struct rig *rig, void *arg)
{
	rig_ok(fi_mr_reg(rig->ep.domain, NULL, SIZE_MAX, REMOTE_ACCESS, 0, 1, 0, arg, NULL));
}

static void close_region(struct rig *rig, void *arg)
{
	struct fid_mr **mr = arg;

	rig_ok(fi_close(&(*mr)->fid));
}

static void check_faults(struct rig *rig, const struct rig_remote *to, size_t offset)
{
	struct word_op word;

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		rig_note("kind %d at offset %zu", kind, offset);
		op_fails(&rig->ep, op_word(&word, kind, to, offset, 1), FI_EFAULT);
	}
}

RIG_TEST(regions, may_cover_the_whole_address_space)
{
	struct rig_remote all = { rig->remote->addr, (uintptr_t)rig->remote->memory, .key = 1 };
	char *bytes = rig_alloc(300 * KIB);
	struct op write = { OP_WRITE, FORM_SINGLE, &all, .size = 300 * KIB, .source = bytes };
	struct fid_mr *mr = NULL;

	rig_call(rig, rig->target, register_everything, &mr, sizeof(void *));
	rig_fill(bytes, write.size, 1);
	op_run(&rig->ep, &write);
	op_works(&rig->ep, &all);
	rig_expect(rig, rig->remote, 0, bytes, write.size);
	rig_equal(rig_counter(&rig->ep, "rma_nic") + rig_counter(&rig->ep, "atomic_nic"), 0);
	if (rig->link == RIG_RC)
		rig_equal(rig_remote_counter(rig, rig->target, "regions_unpinned"), 1);

	/* Nothing maps the first page. */
	all.base = 0;
	check_faults(rig, &all, 64);
	op_works(&rig->ep, rig->remote);
	rig_call(rig, rig->target, close_region, &mr, sizeof(void *));
	free(bytes);
}

static char *map_pages(void *where, size_t count, int flags)
{
	char *pages = mmap(where, count * getpagesize(), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	rig_true(pages != MAP_FAILED);
	return pages;
}

static void map_around_a_hole(struct rig *rig, void *arg)
{
	char **pages = arg;

	*pages = map_pages(FAR_AWAY, 3, 0);
	rig_ok(munmap(*pages + getpagesize(), getpagesize()));
}

static void fill_the_hole(struct rig *rig, void *arg)
{
	char **pages = arg;

	map_pages(*pages + getpagesize(), 1, MAP_FIXED_NOREPLACE);
}

static void check_a_hole(struct rig *rig)
{
	const size_t page = getpagesize();
	struct rig_region_options options = { .size = 3 * page };
	struct rig_remote region;
	struct word_op word;

	rig_call(rig, rig->target, map_around_a_hole, &options.memory, sizeof(options.memory));
	region = rig_remote_open(rig, rig->target, options);
	op_works(&rig->ep, &region);
	check_faults(rig, &region, page);
	check_faults(rig, &region, 2 * page - 4);
	op_run(&rig->ep, op_word(&word, OP_FETCH, &region, 2 * page, 5));
	rig_equal(peek_word(rig, &region, 2 * page), 5);

	rig_call(rig, rig->target, fill_the_hole, &options.memory, sizeof(options.memory));
	op_run(&rig->ep, op_word(&word, OP_FETCH, &region, page, 6));
	rig_equal(peek_word(rig, &region, page), 6);
	rig_remote_close(rig, &region);
}

RIG_TEST(regions, may_hold_pages_that_are_mapped_later)
{
	check_a_hole(rig);
}

static void imitate_an_old_kernel(struct rig *rig)
{
	rig_forbid_mapping_query();
}

RIG_TEST(regions, have_their_holes_found_on_an_old_kernel, .prepare = imitate_an_old_kernel)
{
	check_a_hole(rig);
}

RIG_TEST(regions, may_be_read_only_memory)
{
	static const uint64_t constant = 0x0123456789abcdef;
	struct rig_region_options options = { WORD, FI_REMOTE_READ, .memory = (void *)&constant };
	struct rig_remote region = rig_remote_open(rig, rig->target, options);
	struct word_op word;

	for (int i = 0; i < 4; i++) {
		op_word(&word, i % 2 ? OP_FETCH : OP_READ, &region, 0, 0)->op = FI_ATOMIC_READ;
		op_run(&rig->ep, &word.op);
		rig_equal(word.result, constant);
	}
	rig_remote_close(rig, &region);
}

RIG_TEST(regions, cannot_be_for_a_single_use, .ranks = 1)
{
	const uint64_t single_use = UINT64_C(1) << 41;
	struct fid_mr *mr;

	rig_equal(fi_mr_reg(rig->ep.domain, rig, WORD, REMOTE_ACCESS, 0, 1, single_use, &mr, NULL),
		  -FI_EBADFLAGS);
}

RIG_TEST(regions, are_host_memory_whatever_their_iface_says, .ranks = 1)
{
	uint64_t memory = 0;
	struct fi_mr_attr attr = { &(struct iovec){ &memory, WORD }, 1, REMOTE_ACCESS,
				   .iface = FI_HMEM_CUDA };
	struct fid_mr *mr;

	rig_ok(fi_mr_regattr(rig->ep.domain, &attr, 0, &mr));
	op_works(&rig->ep, &(struct rig_remote){ .addr = rig->remote->addr });
	close_fid(mr);
}

/* The struct fi_mr_attr of API 2.0, which the headers may not have. */
union part_attr {
	struct fi_mr_attr attr;
	struct {
		char through_device[offsetof(struct fi_mr_attr, device) + WORD];
		void *hmem_data;
		size_t page_size;
		struct fid_mr *base_mr;
		size_t sub_mr_cnt;
	};
};

RIG_TEST(regions, do_not_close_under_their_parts, .ranks = 1)
{
	struct rig_region *base = &rig->ep.window;
	struct iovec iov = { base->memory + base->size - WORD, 2 * WORD };
	union part_attr part = { .attr = { &iov, 1, .access = REMOTE_ACCESS } };
	struct fid_mr *mr;

	rig->ep.fabric->api_version = FI_VERSION(2, 0);
	part.base_mr = base->mr;
	rig_equal(fi_mr_regattr(rig->ep.domain, &part.attr, 0, &mr), -FI_EINVAL);
	iov.iov_len = WORD;
	rig_ok(fi_mr_regattr(rig->ep.domain, &part.attr, 0, &mr));
	rig_equal(fi_close(&base->mr->fid), -FI_EBUSY);
	op_works(&rig->ep, &(struct rig_remote){ .addr = rig->remote->addr });
	op_works(&rig->ep, rig->remote);
	close_fid(mr);
}
