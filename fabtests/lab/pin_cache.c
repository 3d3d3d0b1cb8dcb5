/* The registration cache as a program sees it. unit/pin_stale.c has the races. */
#include <sys/mman.h>
#include <sys/wait.h>
#include "rig/census.h"
#include "rig/lab.h"
#include "rig/page_changes.h"

#define SIZE PAGES_BUFFER

/* Any page fault makes a miss, so a test waits for its hits, and a transfer allocates nothing. */
static struct rig_ep sender, receiver;
static fi_addr_t to_receiver;

static void open_ends(void)
{
	rig_ep_open(&sender, &(struct rig_ep_options){ .caps = FI_TAGGED, .window_size = 4096 });
	rig_ep_open(&receiver, &(struct rig_ep_options){
				       .caps = FI_TAGGED, .window_size = 4096, .domain = 1 });
	to_receiver = rig_insert(&sender, receiver.name);
}

static void close_ends(void)
{
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
}

static uint64_t count(const char *name)
{
	return rig_counter(&sender, name) + rig_counter(&receiver, name);
}

/* Returns whether both ends had a hit. */
static bool transfer(char *from, char *to)
{
	uint64_t hits = count("pin_hits");

	rig_post(&receiver, fi_trecv(receiver.fid, to, SIZE, NULL, FI_ADDR_UNSPEC, 0, 0, to));
	rig_post(&sender, fi_tsend(sender.fid, from, SIZE, NULL, to_receiver, 0, from));
	rig_done(&receiver, to);
	rig_done(&sender, from);
	rig_same(to, from, SIZE);
	return count("pin_hits") == hits + 2;
}

static bool transfer_news(char *from, char *to)
{
	static int news = 16;

	memset(from, ++news % 200 + 16, SIZE);
	return transfer(from, to);
}

RIG_TEST(pin_cache, a_reused_buffer_is_neither_registered_again_nor_copied, ALONE)
{
	char *from = pages_map(), *to = pages_map();
	uint64_t pins = 0, by_nic = 0;

	open_ends();
	for (int in_a_row = 0; in_a_row < 8;) {
		rig_await(in_a_row || transfer_news(from, to));
		if (!in_a_row) {
			pins = count("transient_pins");
			by_nic = rig_counter(&receiver, "rendezvous_nic");
		}
		in_a_row = transfer_news(from, to) ? in_a_row + 1 : 0;
	}
	rig_equal(count("transient_pins"), pins);
	rig_equal(rig_counter(&receiver, "rendezvous_nic"), by_nic + 8);
	close_ends();
}

RIG_TEST(pin_cache, the_new_pages_are_sent_and_filled_after_any_change, ALONE)
{
	open_ends();
	for (const struct page_change *change = page_changes; change->name; change++) {
		char *from = pages_map(), *to = pages_map();
		bool replaced;

		rig_await(transfer_news(from, to));
		replaced = change->apply(from) && change->apply(to) && change->replaces;
		rig_check(!(transfer_news(from, to) && replaced), "a hit after %s", change->name);
		pages_unmap(from);
		pages_unmap(to);
	}
	close_ends();
}

RIG_TEST(pin_cache, a_buffer_that_was_sent_untouched_is_sent_as_written, ALONE)
{
	char *from = pages_map(), *to = pages_map();

	open_ends();
	rig_await(transfer(from, to));
	rig_await(transfer_news(from, to));
	close_ends();
}

static void limit_to_16_mib(struct rig *rig)
{
	lab_limit_locked_memory(16 << 20);
}

RIG_TEST(pin_cache, gives_way_to_regions, ALONE, .prepare = limit_to_16_mib)
{
	static struct rig_region regions[64];
	char *from = pages_map(), *to = pages_map();
	size_t opened = 0;
	long others;

	open_ends();
	rig_await(transfer_news(from, to));
	others = interposer_alive(INTERPOSER_MRS) - 2;
	while (!count("regions_unpinned"))
		rig_region_open(&regions[opened++], &receiver,
				(struct rig_region_options){ .size = 512 << 10 });
	/* What is left are the regions that could be pinned. */
	rig_equal(interposer_alive(INTERPOSER_MRS), others + (long)opened - 1);
	while (opened)
		rig_region_close(&regions[--opened]);
	close_ends();
}

static bool child_can_read(const char *buffer)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(write(memfd_create("copy", 0), buffer, SIZE) != SIZE);
	return waitpid(child, &status, 0) == child && !status;
}

RIG_TEST(pin_cache, hides_nothing_from_a_child_under_ibv_fork_init, ALONE,
	 .env = "RDMAV_FORK_SAFE=1")
{
	char *from = pages_map(), *to = pages_map();

	open_ends();
	for (int i = 0; i < 4; i++) {
		transfer_news(from, to);
		rig_true(child_can_read(from) && child_can_read(to));
	}
	close_ends();
}

static void transfer_until_hit(char *from, char *to)
{
	open_ends();
	rig_await(transfer_news(from, to));
	close_ends();
}

RIG_TEST(pin_cache, leaves_nothing_after_the_last_domain, ALONE)
{
	struct census before;
	long alive[INTERPOSER_OBJECT_KINDS];
	char *from = pages_map(), *to = pages_map();

	transfer_until_hit(from, to);
	lab_read_objects(alive);
	before = census_take();
	transfer_until_hit(from, to);
	lab_expect_objects(alive);
	census_compare(&before, 0);
}
