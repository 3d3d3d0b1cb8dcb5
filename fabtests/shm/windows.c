/* Regions in shared memory, which a neighbour maps and uses with no help from their owner. */
#include <complex.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include "rig/pairs.h"
#include "rig/stall.h"

#define LARGE_WINDOW .ep.window_size = PAIRS_WINDOW_SIZE

enum board {
	DESCRIPTOR
};

static void *map_file(int fd)
{
	void *memory = mmap(NULL, PAIRS_WINDOW_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static void *map_new_file(int *fd)
{
	*fd = memfd_create("window", MFD_CLOEXEC);
	return *fd < 0 || ftruncate(*fd, PAIRS_WINDOW_SIZE) ? NULL : map_file(*fd);
}

static void use_open_file(struct rig *rig)
{
	int fd;

	if (rig->rank != rig->target)
		return;
	rig->options.ep.window_memory = map_new_file(&fd);
	rig_true(rig->options.ep.window_memory);
	rig->board[DESCRIPTOR] = fd;
}

static void use_closed_file(struct rig *rig)
{
	use_open_file(rig);
	if (rig->rank == rig->target)
		rig_ok(close((int)rig->board[DESCRIPTOR]));
}

static void check_rma(struct rig *rig)
{
	static const size_t sizes[] = { 1, INJECT_SIZE, 9000, 300 * KIB };
	char *bytes = rig_alloc(300 * KIB), *back = rig_alloc(300 * KIB);
	struct op op = { .to = rig->remote, .offset = 4093, .source = bytes, .result = back };

	op.pieces = IOV_LIMIT;
	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		op.size = sizes[i];
		for (op.form = 0; op.form < FORM_INJECT; op.form++) {
			rig_fill(bytes, op.size, i * OP_FORMS + op.form);
			for (op.kind = OP_WRITE; op.kind <= OP_READ; op.kind++)
				op_run(&rig->ep, &op);
			rig_same(back, bytes, op.size);
			rig_expect(rig, rig->remote, op.offset, bytes, op.size);
		}
	}
	free(back);
	free(bytes);
}

static uint64_t messages(const struct rig_ep *ep)
{
	return rig_counter(ep, "rma_message") + rig_counter(ep, "atomic_message");
}

/* The view is this rank's own mapping of the window, through which the results are checked. */
static void work_on_stopped_target(struct rig *rig, char *view)
{
	uint64_t before = messages(&rig->ep);

	rig->remote->rank = rig->rank;
	rig->remote->memory = view;
	rig_stop(rig, rig->target);
	check_rma(rig);
	pairs_try_small(rig);
	rig_equal(messages(&rig->ep), before);
	rig_equal(rig_counter(&rig->ep, "single_copies"), 0);
	rig_true(rig_counter(&rig->ep, "atomic_direct") >= PAIRS_DEFINED);
	rig_resume(rig, rig->target);
}

RIG_TEST(windows, in_an_open_file_need_no_target, LARGE_WINDOW, .prepare = use_open_file)
{
	char path[64], *view;
	int fd;

	expect_mapped(&rig->ep, rig->remote, true);
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", rig_pid(rig, rig->target),
		 (int)rig->board[DESCRIPTOR]);
	fd = open(path, O_RDWR | O_CLOEXEC);
	view = map_file(fd);
	rig_true(view);
	close(fd);
	work_on_stopped_target(rig, view);
}

static void use_open_file_on_an_old_kernel(struct rig *rig)
{
	rig_forbid_mapping_query();
	use_open_file(rig);
}

RIG_TEST(windows, are_found_on_an_old_kernel, LARGE_WINDOW,
	 .prepare = use_open_file_on_an_old_kernel)
{
	expect_mapped(&rig->ep, rig->remote, true);
}

static void work_on_inherited_pages(struct rig *rig)
{
	expect_mapped(&rig->ep, rig->remote, true);
	work_on_stopped_target(rig, rig->remote->memory);
}

RIG_TEST(windows, in_inherited_anonymous_pages_need_no_target, LARGE_WINDOW, .shared_window = true)
{
	work_on_inherited_pages(rig);
}

Test(windows, in_an_inherited_closed_file_need_no_target)
{
	int fd;
	struct rig_options options = { LARGE_WINDOW, .ep.window_memory = map_new_file(&fd) };

	cr_assert_not_null(options.ep.window_memory);
	close(fd);
	rig_run_initiator(&options, work_on_inherited_pages);
}

RIG_TEST(windows, that_cannot_be_mapped_are_served_by_messages, LARGE_WINDOW,
	 .prepare = use_closed_file)
{
	expect_mapped(&rig->ep, rig->remote, false);
	pairs_try_small(rig);
	rig_equal(rig_counter(&rig->ep, "atomic_direct"), 0);
	rig_true(rig_counter(&rig->ep, "atomic_message") >= PAIRS_DEFINED);
}

static void check_refused(struct rig *rig, enum op_kind kind, const struct rig_remote *to,
			  size_t offset)
{
	struct word_op word;

	rig_note("kind %d, offset %zu", kind, offset);
	op_post(&rig->ep, op_word(&word, kind, to, offset, 1));
	rig_true(rig_next(&rig->ep).err);
}

/* The regions lie inside a page, so all that is refused is mapped. */
RIG_TEST(windows, still_check_keys_bounds_and_rights, .shared_window = true)
{
	static const uint64_t rights[] = { FI_REMOTE_READ | FI_REMOTE_WRITE, FI_REMOTE_READ,
					   FI_REMOTE_WRITE };
	static const char zeros[4 * KIB];

	for (size_t i = 0; i < RIG_COUNT(rights); i++) {
		struct rig_region_options options = { KIB, rights[i],
						      .memory = rig->remote->memory + KIB };
		struct rig_remote to = rig_remote_open(rig, rig->target, options), wrong = to;
		enum op_kind allowed = rights[i] & FI_REMOTE_READ ? OP_READ : OP_WRITE;
		struct word_op word;
		uint64_t direct, mapped = rig_counter(&rig->ep, "windows_mapped");

		rig_while(rig_counter(&rig->ep, "windows_mapped") == mapped)
			op_run(&rig->ep, op_word(&word, allowed, &to, 0, 0));
		direct = rig_counter(&rig->ep, "rma_direct");
		op_run(&rig->ep, op_word(&word, allowed, &to, KIB - WORD, 0));
		rig_equal(rig_counter(&rig->ep, "rma_direct"), direct + 1);

		wrong.key += 1000;
		for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
			uint64_t needs =
				(kind == OP_READ ? 0 : FI_REMOTE_WRITE) |
				(kind == OP_WRITE || kind == OP_ATOMIC ? 0 : FI_REMOTE_READ);

			if (needs & ~rights[i])
				check_refused(rig, kind, &to, 0);
			check_refused(rig, kind, &wrong, 0);
			check_refused(rig, kind, &to, KIB);
			check_refused(rig, kind, &to, KIB - WORD + 1);
			check_refused(rig, kind, &to, -WORD);
		}
		rig_same(rig->remote->memory, zeros, sizeof(zeros));
		rig_remote_close(rig, &to);
	}
}

enum {
	ROUNDS = 2000,
	ELEMENTS = 32
};

/* Arrays, so that the ranks spend their time on the elements. */
struct sums {
	uint64_t words[ELEMENTS];
	long double complex wide[ELEMENTS];
	char gap[3];
	char misaligned[ELEMENTS * WORD];
};

static void add_ones(struct rig *rig, const struct rig_remote *to, struct sums *ones)
{
	struct op op = { OP_ATOMIC,
			 .to = to,
			 .size = sizeof(ones->words),
			 ones->words,
			 .datatype = FI_UINT64,
			 .op = FI_SUM };

	op_run(&rig->ep, &op);
	op.offset = offsetof(struct sums, misaligned);
	op_run(&rig->ep, &op);
	op.offset = offsetof(struct sums, wide);
	op.size = sizeof(ones->wide);
	op.source = ones->wide;
	op.datatype = FI_LONG_DOUBLE_COMPLEX;
	op_run(&rig->ep, &op);
}

/* Each rank goes by turns through its own registration and through the next rank's. */
RIG_TEST_ALL(windows, that_several_processes_register_lose_no_update, .ranks = 3, .bare = true,
	     .shared_window = true, .ep.op_flags = FI_DELIVERY_COMPLETE)
{
	struct rig_ep_options options = rig->options.ep;
	const struct rig_remote *next = &rig->ep.peer[(rig->rank + 1) % rig->ranks];
	const uint64_t total = (uint64_t)rig->ranks * ROUNDS;
	struct sums ones, *sums;

	options.window_memory = (char *)options.window_memory - rig->rank * options.window_size;
	sums = options.window_memory;
	for (size_t i = 0; i < ELEMENTS; i++) {
		ones.words[i] = 1;
		ones.wide[i] = 1 + 2 * I;
	}
	rig_ep_open(&rig->ep, &options);
	rig_connect(rig, &rig->ep);
	expect_mapped(&rig->ep, next, true);
	rig_barrier(rig);
	for (int round = 0; round < ROUNDS; round++)
		add_ones(rig, round % 2 ? next : &rig->ep.peer[rig->rank], &ones);
	rig_barrier(rig);

	rig_equal(rig_counter(&rig->ep, "atomic_direct"), 3 * ROUNDS);
	for (size_t i = 0; i < ELEMENTS; i++) {
		rig_equal(sums->words[i], total);
		rig_same(sums->misaligned + i * WORD, &total, WORD);
		rig_true(sums->wide[i] == total * ones.wide[i]);
	}
}

/* The arrays start and end inside a 16-byte part, and each fetched value must be handed out once. */
RIG_TEST_ALL(windows, lose_no_update_of_an_array, .ranks = 3, .shared_window = true)
{
	enum {
		COUNT = 1001,
		AT = 4
	};
	const uint64_t total = (uint64_t)rig->ranks * ROUNDS;
	uint32_t ones[COUNT], fetched[COUNT];
	struct rig_remote *to = rig->remote;
	uint64_t sum = 0;

	for (size_t i = 0; i < COUNT; i++)
		ones[i] = 1;
	rig_barrier(rig);
	for (int round = 0; round < ROUNDS; round++) {
		rig_post(&rig->ep,
			 fi_fetch_atomic(rig->ep.fid, ones, COUNT, NULL, fetched, NULL, to->addr,
					 to->base + AT, to->key, FI_UINT32, FI_SUM, fetched));
		rig_done(&rig->ep, fetched);
		for (size_t i = 0; i < COUNT; i++)
			sum += fetched[i];
	}
	rig->board[0] += sum;
	rig_barrier(rig);

	rig_true(rig_counter(&rig->ep, "atomic_direct") >= ROUNDS - 1);
	rig_equal(rig->board[0], COUNT * total * (total - 1) / 2);
	for (size_t i = 0; i < COUNT; i++)
		ones[i] = (uint32_t)total;
	if (rig->rank == rig->target)
		rig_same(rig->ep.window.memory + AT, ones, sizeof(ones));
}
