/* Without FI_MR_ALLOCATED, the pages under an open region may change. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include "rig/group.h"

#define SIZE (512 * KIB)
#define LARGE (300 * KIB)
#define WRITABLE (PROT_READ | PROT_WRITE)

enum change {
	MAP_PRIVATE_OVER,
	MAP_FILE_OVER,
	MOVE_OTHER_PAGES_IN,
	DISCARD,
	TRUNCATE_AND_EXTEND,
	/* These spare the first half. */
	UNMAP,
	FORBID,
	TRUNCATE,
	FORBID_WRITES,
};

struct pages {
	char *memory;
	int fd; /* or -1 */
	enum change change;
};

static void *map(void *where, int fd)
{
	void *memory =
		mmap(where, SIZE, WRITABLE,
		     (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (where ? MAP_FIXED : 0),
		     fd, 0);

	rig_true(memory != MAP_FAILED);
	return memory;
}

static void map_new_file(struct pages *pages)
{
	if (pages->fd >= 0)
		close(pages->fd);
	pages->fd = memfd_create("pages", 0);
	rig_ok(ftruncate(pages->fd, SIZE));
	map(pages->memory, pages->fd);
}

static void apply(struct rig *rig, void *arg)
{
	struct pages *pages = arg;
	char *memory = pages->memory, *half = memory + SIZE / 2;

	switch (pages->change) {
	case MAP_PRIVATE_OVER:
		map(memory, -1);
		break;
	case MAP_FILE_OVER:
		map_new_file(pages);
		break;
	case MOVE_OTHER_PAGES_IN:
		rig_true(mremap(map(NULL, -1), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, memory) ==
			 memory);
		break;
	case DISCARD:
		rig_ok(madvise(memory, SIZE, MADV_DONTNEED));
		break;
	case TRUNCATE_AND_EXTEND:
		rig_ok(ftruncate(pages->fd, 0));
		rig_ok(ftruncate(pages->fd, SIZE));
		break;
	case UNMAP:
		rig_ok(munmap(half, SIZE / 2));
		break;
	case FORBID:
		rig_ok(mprotect(half, SIZE / 2, PROT_NONE));
		break;
	case TRUNCATE:
		rig_ok(ftruncate(pages->fd, SIZE / 2));
		break;
	case FORBID_WRITES:
		rig_ok(mprotect(half, SIZE / 2, PROT_READ));
		break;
	}
}

static void change_here(struct pages *pages, enum change change)
{
	pages->change = change;
	apply(NULL, pages);
}

static void change_there(struct rig *rig, struct pages *pages, enum change change)
{
	rig_note("change %d", change);
	pages->change = change;
	rig_call(rig, rig->target, apply, pages, sizeof(*pages));
}

static struct rig_remote open_on(struct rig *rig, struct pages *pages, enum change first)
{
	change_there(rig, pages, first);
	return rig_remote_open(rig, rig->target,
			       (struct rig_region_options){ SIZE, .memory = pages->memory });
}

/* Each way is checked against the owner's own view, and never against the other way. */
static void check_current(struct rig *rig, const struct rig_remote *region)
{
	static const size_t sizes[] = { WORD, 5000, LARGE };
	static uint64_t seed;
	char *bytes = rig_alloc(LARGE), *result = rig_alloc(LARGE);
	struct word_op word;

	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		rig_fill(bytes, sizes[i], ++seed);
		op_run(&rig->ep, &(struct op){ OP_WRITE, FORM_MSG, region, .size = sizes[i], bytes,
					       .flags = FI_DELIVERY_COMPLETE });
		rig_expect(rig, region, 0, bytes, sizes[i]);
		rig_fill(bytes, sizes[i], ++seed);
		rig_poke(rig, region, 0, bytes, sizes[i]);
		op_run(&rig->ep,
		       &(struct op){ OP_READ, .to = region, .size = sizes[i], .result = result });
		rig_same(result, bytes, sizes[i]);
	}
	rig_poke(rig, region, 0, &seed, WORD);
	op_run(&rig->ep, op_word(&word, OP_FETCH, region, 0, 1));
	rig_equal(word.result, seed);
	rig_equal(peek_word(rig, region, 0), seed + 1);
	free(bytes);
	free(result);
}

static void check_new_pages(struct rig *rig)
{
	static const enum change changes[] = { MAP_FILE_OVER, TRUNCATE_AND_EXTEND, MAP_PRIVATE_OVER,
					       DISCARD,	      MOVE_OTHER_PAGES_IN, MAP_FILE_OVER };
	struct pages pages = { FAR_AWAY, .fd = -1 };
	struct rig_remote region = open_on(rig, &pages, MAP_FILE_OVER);

	check_current(rig, &region);
	for (size_t i = 0; i < RIG_COUNT(changes); i++) {
		change_there(rig, &pages, changes[i]);
		check_current(rig, &region);
	}
	rig_equal(rig_counter(&rig->ep, "rma_nic") + rig_counter(&rig->ep, "atomic_nic"), 0);
	rig_equal(rig_counter(&rig->ep, "windows_mapped"), 0);
	rig_equal(rig_counter(&rig->ep, "single_copies") > 0, rig->single_copy);
	rig_remote_close(rig, &region);
}

RIG_TEST(remapping, brings_the_new_pages_into_reach, .ep.remaps = true)
{
	check_new_pages(rig);
}

RIG_TEST(remapping, does_so_under_mr_scalable, .ep.mr_mode = FI_MR_SCALABLE)
{
	check_new_pages(rig);
}

static void access_past_the_half(struct rig *rig, const struct rig_remote *region, bool readable)
{
	char *bytes = rig_alloc(LARGE);
	struct op read = { OP_READ, .to = region, .size = LARGE, .result = bytes };
	struct word_op word;

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		op_word(&word, kind, region, SIZE / 2, 1);
		if (readable && kind == OP_READ)
			op_run(&rig->ep, &word.op);
		else
			op_fails(&rig->ep, &word.op, FI_EFAULT);
	}
	op_fails(&rig->ep, &(struct op){ OP_WRITE, .to = region, .size = LARGE, bytes }, FI_EFAULT);
	if (readable)
		op_run(&rig->ep, &read);
	else
		op_fails(&rig->ep, &read, FI_EFAULT);
	free(bytes);
}

RIG_TEST(remapping, leaves_holes_that_fail_only_their_accesses, .ep.remaps = true)
{
	struct pages pages = { FAR_AWAY, .fd = -1 };
	struct rig_remote region = open_on(rig, &pages, MAP_PRIVATE_OVER);

	for (enum change change = UNMAP; change <= FORBID_WRITES; change++) {
		check_current(rig, &region);
		change_there(rig, &pages, MAP_FILE_OVER);
		change_there(rig, &pages, change);
		access_past_the_half(rig, &region, change == FORBID_WRITES);
		op_works(&rig->ep, &region);
		change_there(rig, &pages, MAP_PRIVATE_OVER);
	}
	rig_equal(rig_counter(&rig->ep, "peers_lost") + rig_counter(&rig->ep, "reconnects"), 0);
	rig_remote_close(rig, &region);
}

/* The second rank adds with its own instructions, for as long as the first does through weft. */
RIG_TEST_ALL(remapping, private_memory_as_shared_loses_no_update, .ranks = 2, .ep.remaps = true,
	     .ep.window_size = SIZE)
{
	enum {
		ROUNDS = 3000,
		WORDS = 256
	};
	enum {
		DESCRIPTOR,
		OWN_ROUNDS,
		DONE
	};
	uint64_t *sums = (uint64_t *)rig->ep.window.memory, ones[WORDS];
	struct op add = { OP_ATOMIC, .to = &rig->ep.peer[0], .size = sizeof(ones),
			  ones,	     .datatype = FI_UINT64,  .op = FI_SUM };
	struct pages pages = { rig->ep.window.memory, .fd = -1 };
	char path[64];

	if (rig->rank == 0) {
		op_works(&rig->ep, add.to);
		map_new_file(&pages);
		rig->board[DESCRIPTOR] = (uint64_t)pages.fd;
	}
	rig_barrier(rig);
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", rig_pid(rig, 0),
		 (int)rig->board[DESCRIPTOR]);
	map(sums, open(path, O_RDWR));
	rig_wait_for("the adds through weft", rig->rank != 0 && !rig->board[DONE]) {
		for (size_t i = 0; i < WORDS; i++)
			__sync_fetch_and_add(&sums[i], 1);
		rig->board[OWN_ROUNDS]++;
	}
	for (size_t i = 0; i < WORDS; i++)
		ones[i] = 1;
	rig_await(rig->board[OWN_ROUNDS]);
	for (int round = 0; rig->rank == 0 && round < ROUNDS; round++)
		op_run(&rig->ep, &add);
	rig->board[DONE] = true;
	rig_barrier(rig);
	for (size_t i = 0; i < WORDS; i++)
		rig_equal(sums[i], ROUNDS + rig->board[OWN_ROUNDS]);
}

static void *register_here(struct rig_ep *ep, struct pages *pages, struct rig_region *region)
{
	change_here(pages, MAP_PRIVATE_OVER);
	rig_region_open(region, ep,
			(struct rig_region_options){ SIZE, FI_READ | FI_WRITE | FI_SEND | FI_RECV,
						     .memory = pages->memory });
	return fi_mr_desc(region->mr);
}

RIG_TEST(remapping, a_local_buffer_has_accesses_use_the_new_pages, .ep.remaps = true)
{
	struct pages pages = { FAR_AWAY, .fd = -1 };
	struct rig_region local;
	struct op op = { .form = FORM_MSG,
			 rig->remote,
			 .size = LARGE,
			 pages.memory,
			 .result = pages.memory,
			 register_here(&rig->ep, &pages, &local),
			 .flags = FI_DELIVERY_COMPLETE };

	for (op.kind = OP_WRITE; op.kind <= OP_READ; op.kind++) {
		change_here(&pages, MAP_PRIVATE_OVER);
		rig_fill(pages.memory, LARGE, 1 + op.kind);
		op_run(&rig->ep, &op);
		rig_expect(rig, rig->remote, 0, pages.memory, LARGE);
	}
	rig_region_close(&local);
}

RIG_TEST(remapping, a_hole_in_a_local_buffer_has_its_access_refused, .ep.remaps = true)
{
	struct pages pages = { FAR_AWAY, .fd = -1 };
	char *hole = pages.memory + SIZE / 2;
	struct rig_region local;
	void *desc = register_here(&rig->ep, &pages, &local);

	op_works(&rig->ep, rig->remote);
	change_here(&pages, UNMAP);
	for (int i = 0; i < OP_KINDS * FORM_INJECT; i++) {
		struct op op = { i % OP_KINDS, i / OP_KINDS,
				 rig->remote,  .size = WORD,
				 hole,	       hole,
				 hole,	       desc,
				 FI_UINT64,    i % OP_KINDS == OP_COMPARE ? FI_CSWAP : FI_SUM };

		rig_note("kind %d in form %d", op.kind, op.form);
		rig_equal(op_call(&rig->ep, &op), -FI_EFAULT);
	}
	op_works(&rig->ep, rig->remote);
	rig_region_close(&local);
}

static struct msg *post(struct rig_ep *ep, bool sends, char *bytes, size_t size, void *desc)
{
	struct msg *msg = msg_new_blank((struct msg){ 0 });

	if (sends)
		group_post(fi_tsend(ep->fid, bytes, size, desc, group.sender->to.addr, 0, msg));
	else
		group_post(fi_trecv(ep->fid, bytes, size, desc, FI_ADDR_UNSPEC, 0, 0, msg));
	return msg;
}

RIG_TEST(remapping, a_send_buffer_sends_the_new_pages_and_no_hole, .senders = 1, .ep.remaps = true)
{
	struct rig_ep *ep = group.sender->ep;
	struct pages pages = { FAR_AWAY, .fd = -1 };
	struct rig_region local;
	void *desc = register_here(ep, &pages, &local);
	struct msg *receive = RECEIVE(.size = LARGE), *send;

	change_here(&pages, MAP_PRIVATE_OVER);
	rig_fill(pages.memory, LARGE, 1);
	send = post(ep, true, pages.memory, LARGE, desc);
	msg_done(receive);
	msg_done(send);
	rig_same(receive->bytes, pages.memory, LARGE);

	change_here(&pages, UNMAP);
	for (size_t size = WORD; size < SIZE / 2; size *= 128)
		rig_equal(fi_tsend(ep->fid, pages.memory + SIZE / 2 - 1, size, desc,
				   group.sender->to.addr, 0, NULL),
			  -FI_EFAULT);
	rig_region_close(&local);
}

RIG_TEST(remapping, a_posted_receive_fills_the_new_pages_or_fails_at_a_hole, .senders = 1,
	 .ep.remaps = true)
{
	struct pages pages = { FAR_AWAY, .fd = -1 };
	char *bytes = pages.memory + SIZE / 2 - 1;
	struct rig_region local;
	void *desc = register_here(group.receiver, &pages, &local);

	for (size_t size = WORD; size < SIZE / 2; size *= 128) {
		for (int hole = 0; hole < 2; hole++) {
			struct msg *receive = post(group.receiver, false, bytes, size, desc), *send;

			change_here(&pages, hole ? UNMAP : MAP_PRIVATE_OVER);
			send = SEND(.size = size);
			msg_failed(receive, hole ? FI_EFAULT : 0);
			msg_done(send);
			if (!hole)
				rig_same(bytes, send->bytes, size);
		}
	}
	rig_equal(receiver_count("peers_lost"), 0);
	rig_region_close(&local);
}
