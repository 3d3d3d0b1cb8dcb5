/* Mapping a neighbour's windows leaves the program's own locks and mappings alone. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include "rig/stall.h"

#define VIEWS_MAX 4096
#define REGIONS_MAX (VIEWS_MAX + 50)
#define POOL_SIZE (REGIONS_MAX * (2 * MIB))

enum board {
	DESCRIPTOR
};

static void use_pool(struct rig *rig)
{
	int fd;

	if (rig->rank != rig->target)
		return;
	fd = memfd_create("pool", MFD_CLOEXEC);
	rig_ok(ftruncate(fd, POOL_SIZE));
	rig->options.ep.window_memory =
		mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	rig_true(rig->options.ep.window_memory != MAP_FAILED);
	rig->board[DESCRIPTOR] = fd;
}

static void expect_locked(struct rig *rig, void *arg)
{
	struct flock lock = { .l_type = F_WRLCK };

	rig_ok(fcntl((int)rig->board[DESCRIPTOR], F_GETLK, &lock));
	rig_equal(lock.l_type, F_WRLCK);
}

RIG_TEST(views, leave_the_programs_lock_on_the_file, .prepare = use_pool)
{
	struct flock lock = { .l_type = F_WRLCK };
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", rig_pid(rig, rig->target),
		 (int)rig->board[DESCRIPTOR]);
	fd = open(path, O_RDWR | O_CLOEXEC);
	rig_ok(fcntl(fd, F_SETLK, &lock));
	expect_mapped(&rig->ep, rig->remote, true);
	rig_call(rig, rig->target, expect_locked, NULL, 0);
	rig_ep_close(&rig->ep);
	rig_call(rig, rig->target, expect_locked, NULL, 0);
	close(fd);
}

static struct pool {
	size_t count, stride;
	struct rig_remote remotes[REGIONS_MAX];
} pool;
static struct rig_region regions[REGIONS_MAX];

static void open_regions(struct rig *rig, void *arg)
{
	struct pool *wanted = arg;

	for (uint64_t i = 0; i < wanted->count; i++) {
		char *memory = rig->ep.window.memory + i * wanted->stride;

		memcpy(memory, &i, WORD);
		rig_region_open(&regions[i], &rig->ep,
				(struct rig_region_options){ WORD, .memory = memory });
		wanted->remotes[i] = rig_region_describe(&regions[i]);
	}
}

static void close_regions(struct rig *rig, void *arg)
{
	for (size_t i = 0; i < *(size_t *)arg; i++)
		rig_region_close(&regions[i]);
}

static void read_regions(struct rig *rig, size_t count, size_t stride, size_t mapped, size_t views)
{
	static struct word_op words[100];

	pool = (struct pool){ .count = count, .stride = stride };
	rig_call(rig, rig->target, open_regions, &pool, sizeof(pool));
	for (size_t done = 0; done < 2 * count;) {
		size_t batch = 0;

		for (; batch < RIG_COUNT(words) && done + batch < 2 * count; batch++) {
			struct rig_remote *to = &pool.remotes[(done + batch) % count];

			to->addr = rig->remote->addr;
			op_post(&rig->ep, op_word(&words[batch], OP_READ, to, 0, 0));
		}
		rig_drain(&rig->ep, batch);
		for (size_t i = 0; i < batch; i++)
			rig_equal(words[i].result, done++ % count);
	}
	rig_equal(rig_counter(&rig->ep, "rma_direct"), mapped);
	rig_equal(count_mappings("memfd:pool"), views);
	rig_ep_close(&rig->ep);
	rig_equal(count_mappings("memfd:pool"), 0);
	rig_call(rig, rig->target, close_regions, &count, sizeof(count));
}

RIG_TEST(views, are_shared_by_the_regions_of_a_pool, .prepare = use_pool)
{
	read_regions(rig, 1024, 4 * KIB, 1024, 2);
}

RIG_TEST(views, stop_at_a_small_part_of_the_mappings_that_a_process_may_have, .prepare = use_pool)
{
	read_regions(rig, REGIONS_MAX, 2 * MIB, VIEWS_MAX, VIEWS_MAX);
}

static void lease_file(struct rig *rig)
{
	char path[] = "/tmp/weft-lease-XXXXXX";
	int fd;

	if (rig->rank != rig->target)
		return;
	fd = mkstemp(path);
	rig_ok(unlink(path));
	rig_ok(ftruncate(fd, RIG_WINDOW_SIZE));
	rig_ok(fcntl(fd, F_SETLEASE, F_WRLCK));
	rig->options.ep.window_memory =
		mmap(NULL, RIG_WINDOW_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

/* SIGIO would end the owner. */
RIG_TEST(views, leave_the_owners_lease_on_the_file, .prepare = lease_file)
{
	expect_mapped(&rig->ep, rig->remote, false);
	op_works(&rig->ep, rig->remote);
}
