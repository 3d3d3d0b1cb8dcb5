/* The registration cache as a program sees it. unit/pin_stale.c has the races. */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include "rig/census.h"
#include "rig/lab.h"
#include "rig/page_changes.h"

#define SIZE PAGES_BUFFER

/* A page fault can make a miss, so a test waits for its hits, and a transfer allocates nothing. */
static struct rig_ep sender, receiver;
static fi_addr_t to_receiver;

/* As for most users. The VM's tests run as root. */
static void hide_frames(struct rig *rig)
{
	pages_hide_frames();
}

#define BY_FAULTS .prepare = hide_frames, .env = "FI_WEFT_PIN_PROOF=faults"
#define UNPRIVILEGED ALONE, BY_FAULTS

static void open_ends_with(struct rig_ep_options options)
{
	options.caps = FI_TAGGED | FI_RMA;
	options.window_size = options.window_size ?: SIZE;
	rig_ep_open(&sender, &options);
	options.domain = 1;
	rig_ep_open(&receiver, &options);
	to_receiver = rig_insert(&sender, receiver.name);
}

static void open_ends(void)
{
	open_ends_with((struct rig_ep_options){ 0 });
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

static void send_message(char *from, char *to, size_t size)
{
	rig_post(&receiver, fi_trecv(receiver.fid, to, size, NULL, FI_ADDR_UNSPEC, 0, 0, to));
	rig_post(&sender, fi_tsend(sender.fid, from, size, NULL, to_receiver, 0, from));
	rig_done(&receiver, to);
	rig_done(&sender, from);
	rig_same(to, from, size);
}

/* Returns whether both ends had a hit. */
static bool transfer(char *from, char *to)
{
	uint64_t hits = count("pin_hits");

	send_message(from, to, SIZE);
	return count("pin_hits") == hits + 2;
}

static bool transfer_news(char *from, char *to)
{
	static int news = 16;

	memset(from, ++news % 200 + 16, SIZE);
	return transfer(from, to);
}

RIG_TEST(pin_cache, a_reused_buffer_is_neither_registered_again_nor_copied, UNPRIVILEGED)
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

RIG_TEST(pin_cache, the_new_pages_are_sent_and_filled_after_any_change, UNPRIVILEGED)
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

static void outlast_faults(struct rig *rig)
{
	char *from = pages_map(), *to = pages_map();
	uint64_t sent, received;

	open_ends();
	rig_await(transfer_news(from, to));
	sent = rig_counter(&sender, "pin_hits");
	received = rig_counter(&receiver, "pin_hits");
	pages_fault();
	transfer_news(from, to);
	rig_equal(rig_counter(&sender, "pin_hits") - sent, !rig->options.prepare);
	rig_equal(rig_counter(&receiver, "pin_hits") - received, 1);
	close_ends();
}

RIG_TEST_CASE(pin_cache, a_page_fault_ends_no_pin_of_a_receive, outlast_faults, UNPRIVILEGED)
RIG_TEST_CASE(pin_cache, a_page_fault_ends_no_pin_where_frames_show, outlast_faults, ALONE)

/* In the second rank. Linux counts the page faults as that one's. */
static void fill_from_outside(struct rig *rig, void *address)
{
	static char bytes[SIZE];
	static int news;

	memset(bytes, ++news, SIZE);
	rig_equal(process_vm_writev(rig_pid(rig, 0), &(struct iovec){ bytes, SIZE }, 1,
				    &(struct iovec){ *(char **)address, SIZE }, 1, 0),
		  SIZE);
}

static void change_unseen(struct rig *rig, char *buffer)
{
	pages_attach_and_regrow(buffer);
	rig_call(rig, 1, fill_from_outside, &buffer, sizeof(buffer));
}

#define WITH_OUTSIDER .ranks = 2, .bare = true

/* The first rounds of these two have faults of their own. */
RIG_TEST(pin_cache, frames_show_new_pages_that_another_process_faulted_in, WITH_OUTSIDER)
{
	char *from = pages_map(), *to = pages_map();

	open_ends();
	for (int i = 0; i < 3; i++) {
		rig_await(transfer_news(from, to));
		change_unseen(rig, from);
		rig_true(!transfer(from, to));
	}
	close_ends();
}

RIG_TEST(pin_cache, stamps_show_new_pages_that_another_process_faulted_in, WITH_OUTSIDER, BY_FAULTS)
{
	char *from = pages_map(), *to = pages_map();

	open_ends();
	for (int i = 0; i < 3; i++) {
		uint64_t repeats;

		rig_await(transfer_news(from, to));
		repeats = rig_counter(&receiver, "rendezvous_message");
		change_unseen(rig, to);
		rig_true(!transfer_news(from, to));
		rig_equal(rig_counter(&receiver, "rendezvous_message"), repeats + 1);
	}
	close_ends();
}

/* Returns whether it was a hit. */
static bool access_window(char *buffer, size_t size, bool write)
{
	struct rig_remote window = rig_region_describe(&receiver.window);
	uint64_t hits = count("pin_hits");
	static uint64_t seed;

	rig_fill(write ? buffer : window.memory, size, ++seed);
	if (write)
		rig_post(&sender, fi_write(sender.fid, buffer, size, NULL, to_receiver, window.base,
					   window.key, buffer));
	else
		rig_post(&sender, fi_read(sender.fid, buffer, size, NULL, to_receiver, window.base,
					  window.key, buffer));
	rig_done(&sender, buffer);
	rig_same(buffer, window.memory, size);
	return count("pin_hits") > hits;
}

RIG_TEST(pin_cache, by_default_only_what_has_an_exact_proof_hits, WITH_OUTSIDER,
	 .prepare = hide_frames)
{
	char *from = pages_map(), *to = pages_map();

	open_ends();
	for (int i = 0; i < 3; i++) {
		for (int j = 0; j < 4; j++)
			transfer_news(from, to);
		change_unseen(rig, from);
		transfer(from, to);
		rig_true(!access_window(from, SIZE, true));
	}
	rig_equal(rig_counter(&sender, "pin_hits"), 0);
	rig_await(access_window(to, SIZE, false));
	rig_true(!access_window(to, SIZE, true));
	close_ends();
}

/* The buffer's first and last page have no room for a stamp. */
static void read_after_a_silent_change(struct rig *rig)
{
	const size_t page = (size_t)getpagesize(), size = SIZE - 2 * page + 6;
	char *pages = pages_map(), *to = pages + page - 3;
	uint64_t repeats;

	open_ends_with(rig->options.ep);
	rig_await(access_window(to, size, false));
	repeats = count("rma_message");
	pages_attach_and_regrow(pages);
	memset(pages, 0, SIZE);
	rig_true(!access_window(to, size, false));
	rig_equal(count("rma_message") - repeats, !rig->options.ep.order);
	rig_await(access_window(to, size, false));
	close_ends();
}

RIG_TEST_CASE(pin_cache, a_read_whose_stamps_are_left_is_repeated, read_after_a_silent_change,
	      UNPRIVILEGED)
RIG_TEST_CASE(pin_cache, a_read_that_others_must_follow_is_not, read_after_a_silent_change,
	      UNPRIVILEGED, .ep.order = FI_ORDER_RMA_WAR)

RIG_TEST(pin_cache, no_send_hits_where_a_neighbour_may_fault_in_new_pages, UNPRIVILEGED)
{
	char *from = pages_map(), *to = pages_map();
	static struct rig_ep owner, neighbour;

	open_ends();
	setenv("FI_WEFT_LINKS", "shm", 1);
	rig_ep_open(&owner, &(struct rig_ep_options){
				    .remaps = true, .window_memory = from, .window_size = SIZE });
	lab_open(&neighbour, 0);
	lab_read((struct lab_word){
		&neighbour, (struct rig_remote[]){ rig_insert_ep(&neighbour, &owner) }, 0 });
	rig_equal(rig_counter(&owner, "peers_shm"), 1);
	for (int i = 0; i < 6; i++)
		transfer_news(from, to);
	rig_equal(rig_counter(&sender, "pin_hits"), 0);
	rig_ep_close(&owner);
	rig_await(transfer_news(from, to));
	rig_ep_close(&neighbour);
	close_ends();
}

/* Each device gets a first trial of a pin, and without a cache no pin is kept. */
static void move_in_pieces(struct rig *rig)
{
	static char from[(2 << 20) + 1], to[sizeof(from)];
	const char *operation = rig->options.arg;
	bool sends = !strcmp(operation, "send");

	open_ends_with((struct rig_ep_options){ .window_size = sizeof(from),
						.op_flags = FI_DELIVERY_COMPLETE });
	rig_fill(from, sizeof(from), 1);
	if (sends)
		send_message(from, to, sizeof(from));
	else
		access_window(from, sizeof(from), !strcmp(operation, "write"));
	rig_equal(rig_counter(sends ? &receiver : &sender, "transient_pins"), 2);
	rig_equal(count(sends ? "rendezvous_nic" : "rma_nic"), 1);
	close_ends();
}

#define NO_CACHE ALONE, .env = "FI_WEFT_PIN_CACHE=0"

RIG_TEST_CASE(pieces, of_a_fresh_buffer_are_written, move_in_pieces, NO_CACHE, .arg = "write")
RIG_TEST_CASE(pieces, of_a_fresh_buffer_are_read_into, move_in_pieces, NO_CACHE, .arg = "read")
RIG_TEST_CASE(pieces, of_a_fresh_buffer_receive_a_message, move_in_pieces, NO_CACHE, .arg = "send")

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
