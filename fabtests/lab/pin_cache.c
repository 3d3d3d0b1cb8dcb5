/* The registration cache as a program sees it. unit/pin_stale.c has the races. */
#include <sys/mman.h>
#include <sys/wait.h>
#include "rig/census.h"
#include "rig/group.h"
#include "rig/lab.h"
#include "rig/page_changes.h"

#define SIZE PAGES_BUFFER

/* Returns whether both ends had a hit. */
static bool transfer(char *from, char *to)
{
	uint64_t sent = sender_count("pin_hits"), received = receiver_count("pin_hits");
	struct msg *receive = RECEIVE(.size = SIZE, .bytes = to);
	struct msg *send = SEND(.size = SIZE, .bytes = from);

	msg_done(receive);
	msg_done(send);
	rig_same(to, from, SIZE);
	return sender_count("pin_hits") > sent && receiver_count("pin_hits") > received;
}

static bool transfer_news(char *from, char *to)
{
	static int news = 16;

	memset(from, ++news % 200 + 16, SIZE);
	return transfer(from, to);
}

RIG_TEST(pin_cache, a_reused_buffer_is_neither_registered_again_nor_copied, .senders = 1)
{
	char *from = pages_map(), *to = pages_map();
	uint64_t misses, by_nic;

	rig_await(transfer_news(from, to));
	misses = sender_count("pin_misses") + receiver_count("pin_misses");
	by_nic = receiver_count("rendezvous_nic");
	for (int i = 0; i < 5; i++)
		rig_true(transfer_news(from, to));
	rig_equal(sender_count("pin_misses") + receiver_count("pin_misses"), misses);
	rig_equal(receiver_count("rendezvous_nic"), by_nic + 5);
}

RIG_TEST(pin_cache, the_new_pages_are_sent_and_filled_after_any_change, .senders = 1)
{
	for (const struct page_change *change = page_changes; change->name; change++) {
		char *from = pages_map(), *to = pages_map();
		bool replaced;

		rig_await(transfer_news(from, to));
		replaced = change->apply(from) && change->apply(to) && change->replaces;
		rig_check(!(transfer_news(from, to) && replaced), "a hit after %s", change->name);
		pages_unmap(from);
		pages_unmap(to);
	}
}

RIG_TEST(pin_cache, a_buffer_that_was_sent_untouched_is_sent_as_written, .senders = 1)
{
	char *from = pages_map(), *to = pages_map();

	rig_await(transfer(from, to));
	rig_true(transfer_news(from, to));
}

static void limit_to_16_mib(struct rig *rig)
{
	lab_limit_locked_memory(16 << 20);
}

RIG_TEST(pin_cache, gives_way_to_regions, .senders = 1, .prepare = limit_to_16_mib)
{
	static struct rig_region regions[64];
	char *from = pages_map(), *to = pages_map();
	size_t count = 0;

	rig_await(transfer_news(from, to));
	while (!receiver_count("regions_unpinned"))
		rig_region_open(&regions[count++], group.receiver,
				(struct rig_region_options){ .size = 512 << 10 });
	while (count)
		rig_region_close(&regions[--count]);
	rig_true(!transfer_news(from, to));
}

static bool child_can_read(const char *buffer)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(write(memfd_create("copy", 0), buffer, SIZE) != SIZE);
	return waitpid(child, &status, 0) == child && !status;
}

RIG_TEST(pin_cache, hides_nothing_from_a_child_under_ibv_fork_init, .senders = 1,
	 .env = "RDMAV_FORK_SAFE=1")
{
	char *from = pages_map(), *to = pages_map();

	for (int i = 0; i < 4; i++) {
		transfer_news(from, to);
		rig_true(child_can_read(from) && child_can_read(to));
	}
}

static void write_until_hit(char *buffer)
{
	struct rig_ep near, far;
	struct rig_remote window;

	rig_ep_open(&near, &(struct rig_ep_options){ .window_size = 4096 });
	rig_ep_open(&far, &(struct rig_ep_options){ .window_size = SIZE, .domain = 1 });
	window = rig_insert_ep(&near, &far);
	rig_while(!rig_counter(&near, "pin_hits")) {
		lab_post_write((struct lab_word){ &near, &window, 0 }, buffer, SIZE, 0);
		rig_done(&near, buffer);
	}
	rig_ep_close(&near);
	rig_ep_close(&far);
}

RIG_TEST(pin_cache, leaves_nothing_after_the_last_domain, ALONE)
{
	struct census before;
	long alive[INTERPOSER_OBJECT_KINDS];
	char *buffer = pages_map();

	write_until_hit(buffer);
	lab_read_objects(alive);
	before = census_take();
	write_until_hit(buffer);
	lab_expect_objects(alive);
	census_compare(&before, 0);
}
