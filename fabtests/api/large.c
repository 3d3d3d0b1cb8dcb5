/*
 * A message past 4 GiB, in little memory, and a great many counters. On rc the message
 * takes five minutes, so it is run there by hand, with WEFT_TEST_PATIENCE=600.
 */
#include <sys/mman.h>
#include <rdma/fi_trigger.h>
#include "rig/group.h"

/* No divisor of 4 GiB, so an offset that wraps there lands on other bytes. */
#define TILE ((size_t)3 << 20)
#define TILES (((size_t)4 << 30) / TILE + 2)
#define SIZE (TILES * TILE)

/* The first tile, the one that spans 4 GiB and the last have pages of their own. */
static const size_t distinct[] = { 0, TILES - 2, TILES - 1 };

static char *map_tiles(void)
{
	char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("tile", MFD_CLOEXEC);

	rig_true(memory != MAP_FAILED && fd >= 0);
	rig_ok(ftruncate(fd, TILE));
	for (size_t i = distinct[0] + 1; i < distinct[1]; i++)
		rig_true(mmap(memory + i * TILE, TILE, PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
	close(fd);
	return memory;
}

RIG_TEST(msg_large, a_message_past_4_gib_arrives, .senders = 1, .timeout = 900)
{
	char *source = map_tiles(), *target = map_tiles();
	struct msg *sent, *posted;

	rig_fill(source + TILE, TILE, RIG_COUNT(distinct));
	for (size_t i = 0; i < RIG_COUNT(distinct); i++)
		rig_fill(source + distinct[i] * TILE, TILE, i);

	sent = SEND(.size = SIZE, .bytes = source);
	group_flush(0);
	msg_found(RECEIVE(.flags = FI_PEEK), sent);
	posted = RECEIVE(.size = SIZE, .bytes = target);
	rig_equal(msg_done(posted).cq.len, SIZE);
	msg_done(sent);
	rig_same(target, source, 2 * TILE);
	rig_same(target + distinct[1] * TILE, source + distinct[1] * TILE, 2 * TILE);

	/* The length that truncation loses is past 4 GiB too. */
	sent = SEND(.size = SIZE, .bytes = source);
	msg_expect(RECEIVE(.size = 100), sent);
	msg_done(sent);
	rig_ok(munmap(source, SIZE));
	rig_ok(munmap(target, SIZE));
}

RIG_TEST(counters_large, that_counted_deferred_work_are_freed, .ranks = 1,
	 .ep.caps = FI_MSG | FI_TRIGGER)
{
	struct fid_cntr *start = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fi_op_msg op = { rig->ep.fid, { .addr = FI_ADDR_UNSPEC, .context = &op }, 0 };
	size_t before = heap_used();

	for (int i = 0; i < 200000; i++) {
		struct fid_cntr *done = cntr_open(&rig->ep, FI_WAIT_NONE);
		struct fi_deferred_work work = { .triggering_cntr = start,
						 .completion_cntr = done,
						 .op_type = FI_OP_RECV,
						 .op.msg = &op };

		rig_ok(fi_control(&rig->ep.domain->fid, FI_QUEUE_WORK, &work));
		rig_ok(fi_cancel(&rig->ep.fid->fid, &op));
		rig_failed(&rig->ep, &op, FI_ECANCELED);
		rig_equal(fi_cntr_readerr(done), 1);
		close_fid(done);
	}
	rig_check(heap_used() < before + MIB, "%zu bytes stay", heap_used() - before);
	close_fid(start);
}
