/*
 * What is on the NIC, or names a NIC, when a queue pair dies. A silenced cable decides what has
 * arrived by then. The target then overwrites that, so a repeat would show.
 */
#include "rig/lab.h"
#include "rig/peers.h"

/* Offsets in the window. */
enum {
	INJECTED = 0,
	WRITTEN = 8,
	DELIVERED = 16,
	ADDED = 24,
	FETCHED = 32,
	LOST = 64, /* the same again, for requests that do not arrive */
	NARROW = 128,
	BULK = 64 << 10,
};

enum {
	CONSUMED = 1000,
	BULK_SIZE = (896 << 10) + 3,
	SEVERAL_PACKETS = 9000,
};

/* The test ends the queue pair, however slowly it runs. */
static void outlast_silence(struct rig *rig)
{
	setenv("FI_WEFT_TIMEOUT", "2min", 1);
}

#define ONE_RAIL .cables = "a a", .prepare = outlast_silence
#define TWO_RAILS .cables = "ab ab", .prepare = outlast_silence
#define RAIL_AND_TCP .cables = "a0 a0", .prepare = outlast_silence

static void lose_answers(void)
{
	cable_silence(0, 0, CABLE_IN);
}

static void lose_all(void)
{
	cable_silence(0, 0, CABLE_BOTH);
}

/* With one rail the connection is mended, and with more it fails over. */
static void end_queue_pair(void)
{
	if (cables_ports(0) > 1) {
		cable_cut(EVERY_HOST, 0);
		return;
	}
	rig_equal(interposer_break_peers(), 1);
	cable_restore(0, 0);
}

struct requests {
	uint64_t written, delivered, added, fetched, read, loaded;
};

static void post_each_kind(struct rig *rig, size_t at, struct requests *requests)
{
	const struct rig_remote *to = rig->remote;
	uint64_t base = to->base + at, one = 1;
	struct rig_ep *ep = &rig->ep;

	*requests = (struct requests){ .written = 1, .delivered = 1, .added = 1 };
	rig_post(ep,
		 fi_inject_write(ep->fid, &one, sizeof(one), to->addr, base + INJECTED, to->key));
	rig_post(ep, fi_inject_atomic(ep->fid, &one, 1, to->addr, base + ADDED, to->key, FI_UINT64,
				      FI_SUM));
	/* An injected buffer is the caller's again. */
	*(volatile uint64_t *)&one = 77;
	lab_post_write(lab_word(rig, at + WRITTEN), &requests->written, sizeof(uint64_t), 0);
	lab_post_read(lab_word(rig, NARROW), &requests->read, sizeof(uint64_t));
	lab_post_write(lab_word(rig, at + DELIVERED), &requests->delivered, sizeof(uint64_t),
		       FI_DELIVERY_COMPLETE);
	rig_post(ep, fi_atomic(ep->fid, &requests->added, 1, NULL, to->addr, base + ADDED, to->key,
			       FI_UINT64, FI_SUM, &requests->added));
	lab_post_fetch(lab_word(rig, NARROW), FI_UINT64, FI_ATOMIC_READ, 1, &one,
		       &requests->loaded);
	lab_post_add_one(lab_word(rig, at + FETCHED), &requests->fetched);
}

/* Takes that many entries. Returns how many were FI_EIO, each of which must have said so. */
static int count_errors(struct rig_ep *ep, int entries, const char *said, const void **last)
{
	int errors = 0;

	while (entries--) {
		struct fi_cq_err_entry entry = rig_next(ep);
		char text[256];

		if (!entry.err)
			continue;
		fi_cq_strerror(ep->cq, entry.prov_errno, entry.err_data, text, sizeof(text));
		rig_check(entry.err == FI_EIO && strstr(text, said), "an operation failed: %s",
			  text);
		*last = entry.op_context;
		errors++;
	}
	return errors;
}

static void break_under_each_kind(struct rig *rig, struct requests *arrived, struct requests *lost)
{
	const uint64_t consumed[] = { CONSUMED, CONSUMED, CONSUMED }, value = 5;

	rig_poke(rig, rig->remote, NARROW, &value, sizeof(value));
	lab_borrow(lab_word(rig, 0));
	lose_answers();
	post_each_kind(rig, 0, arrived);
	rig_await(peek_word(rig, rig->remote, FETCHED));
	rig_poke(rig, rig->remote, 0, consumed, sizeof(consumed));
	lose_all();
	post_each_kind(rig, LOST, lost);
	rig_equal(rig_counter(&rig->ep, "rma_nic") + rig_counter(&rig->ep, "atomic_nic"), 2 + 16);
	end_queue_pair();
}

static const uint64_t after_arrived[] = { CONSUMED, CONSUMED, CONSUMED, 2, 1 };

static void apply_each_kind_once(struct rig *rig)
{
	const uint64_t after_lost[] = { 1, 1, 1, 2, 1 };
	struct requests arrived, lost;
	const void *failed = NULL;

	if (rig->rank)
		return;
	break_under_each_kind(rig, &arrived, &lost);
	rig_equal(count_errors(&rig->ep, 12, "was applied", &failed), 1);
	rig_true(failed == &arrived.fetched);
	rig_true(arrived.read == 5 && arrived.loaded == 5 && lost.read == 5 && lost.loaded == 5);
	rig_equal(lost.fetched, 0);
	rig_expect(rig, rig->remote, 0, after_arrived, sizeof(after_arrived));
	rig_expect(rig, rig->remote, LOST, after_lost, sizeof(after_lost));
	rig_equal(rig_counter(&rig->ep, "nic_confirmed"), 7);
	rig_equal(rig_counter(&rig->ep, "nic_resent"), 9);
	rig_equal(rig_counter(&rig->ep, "nic_refusals") + rig_counter(&rig->ep, "peers_lost"), 0);
}

RIG_TEST_CASE(once_long, each_kind_of_request_survives_a_mending, apply_each_kind_once, ONE_RAIL)
RIG_TEST_CASE(once, each_kind_of_request_survives_a_failover, apply_each_kind_once, TWO_RAILS)
RIG_TEST_CASE(once, each_kind_of_request_survives_a_move_to_tcp, apply_each_kind_once, RAIL_AND_TCP)

/* The first two have arrived. The write that does not fit the send queue has only begun. */
RIG_TEST(once, what_is_in_doubt_is_not_cancelled, ONE_RAIL)
{
	const uint64_t expected[] = { 0, 1, 1, 0, 0 };
	uint64_t written = 1, delivered = 1;
	char *large = rig_alloc(2 * MIB);
	struct rig_ep *ep = &rig->ep;
	struct rig_remote region;
	struct lab_word word = { ep, &region, 0 };
	void *contexts[] = { &written, &delivered, large };

	region = rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 2 * MIB });
	lab_borrow(word);
	lab_borrow(lab_word(rig, 0));
	rig_fill(large, 2 * MIB, 1);
	lose_answers();
	lab_post_write(lab_word(rig, WRITTEN), &written, sizeof(written), 0);
	lab_post_write(lab_word(rig, DELIVERED), &delivered, sizeof(delivered),
		       FI_DELIVERY_COMPLETE);
	interposer_refuse_registrations(true);
	lab_post_write(word, large, 2 * MIB, 0);
	rig_await(peek_word(rig, &region, 0));
	rig_stop(rig, rig->target);
	end_queue_pair();
	rig_await(rig_counter(ep, "qp_active") == 0);
	for (int round = 0; round < 3; round++) {
		for (size_t i = 0; i < RIG_COUNT(contexts); i++)
			rig_ok(fi_cancel(&ep->fid->fid, contexts[i]));
		expect_silence(ep, 0.1);
	}
	rig_resume(rig, rig->target);
	rig_drain(ep, RIG_COUNT(contexts));
	op_flush(ep, rig->remote);
	rig_expect(rig, rig->remote, 0, expected, sizeof(expected));
	rig_expect(rig, &region, 0, large, 2 * MIB);
	rig_true(rig_counter(ep, "nic_confirmed") >= 2 && rig_counter(ep, "nic_resent"));
	rig_remote_close(rig, &region);
	free(large);
}

RIG_TEST(once_long, nothing_is_repeated_on_the_word_of_a_device_whose_psn_stands_still, ONE_RAIL,
	 .env = "WEFT_LAB_DRIVER=irdma")
{
	const uint64_t untouched[5] = { 0 };
	struct requests arrived, lost;
	const void *failed;

	break_under_each_kind(rig, &arrived, &lost);
	/* The injects have entries too, and only what reads succeeds. */
	rig_equal(count_errors(&rig->ep, 16, "may or may not", &failed), 12);
	rig_true(arrived.read == 5 && arrived.loaded == 5 && lost.read == 5 && lost.loaded == 5);
	rig_expect(rig, rig->remote, 0, after_arrived, sizeof(after_arrived));
	rig_expect(rig, rig->remote, LOST, untouched, sizeof(untouched));
}

/* Soft-RoCE stops after 128 packets that have no answer. */
static size_t await_stall(struct rig *rig)
{
	size_t arrived = 0, before;
	char *seen = rig_alloc(BULK_SIZE);

	do {
		before = arrived;
		usleep(100000);
		rig_peek(rig, rig->remote, BULK, seen, BULK_SIZE);
		arrived = strnlen(seen, BULK_SIZE) / 256 * 256;
		rig_idle();
	} while (!arrived || arrived != before);
	free(seen);
	return arrived;
}

/* A message and a read come first, whose packets count too. */
static void send_the_rest(struct rig *rig)
{
	static uint32_t narrow[SEVERAL_PACKETS / sizeof(uint32_t)];
	static char read[SEVERAL_PACKETS];
	const struct rig_remote *to = rig->remote;
	struct rig_ep *ep = &rig->ep;
	char *bytes = ep->window.memory, *expected;
	size_t arrived;

	if (rig->rank)
		return;
	expected = rig_alloc(BULK_SIZE);
	for (size_t i = 0; i < BULK_SIZE; i++)
		expected[i] = bytes[i] = (char)(1 + i % 251);
	lab_borrow(lab_word(rig, 0));
	lose_answers();
	rig_post(ep, fi_atomic(ep->fid, narrow, RIG_COUNT(narrow), NULL, to->addr, to->base,
			       to->key, FI_UINT32, FI_SUM, narrow));
	lab_post_read(lab_word(rig, 0), read, sizeof(read));
	rig_post(ep, fi_write(ep->fid, bytes, BULK_SIZE,
			      rig->options.arg ? NULL : fi_mr_desc(ep->window.mr), to->addr,
			      to->base + BULK, to->key, bytes));
	arrived = await_stall(rig);
	rig_true(arrived < BULK_SIZE - 256);
	rig_poke(rig, to, BULK, memset(expected, 0, arrived), arrived);
	end_queue_pair();
	rig_drain(ep, 3);
	rig_expect(rig, to, BULK, expected, BULK_SIZE);
	rig_true(rig_counter(ep, "nic_resent") >= 2);
	free(expected);
}

static void lower_one_mtu(struct rig *rig)
{
	outlast_silence(rig);
	if (rig->rank)
		cable_ip(1, 0, "link set mtu 800");
}

RIG_TEST_CASE(once, only_the_rest_of_a_write_is_sent, send_the_rest, RAIL_AND_TCP)
RIG_TEST_CASE(once_long, the_rest_goes_by_the_smaller_mtu_and_may_lie_in_many_requests,
	      send_the_rest, .cables = "a a", .prepare = lower_one_mtu, .arg = "no descriptor",
	      .env = "WEFT_LAB_REGISTRATION_US=20000")

/* The last ones are posted while nobody knows yet what has become of the first. */
static void keep_the_order(struct rig *rig)
{
	uint64_t values[12], seen[RIG_COUNT(values)];
	struct lab_word word = lab_word(rig, 0);

	if (rig->rank)
		return;
	lab_borrow(word);
	for (size_t i = 0; i < RIG_COUNT(values); i++) {
		if (i == 0)
			lose_all();
		if (i == 8)
			end_queue_pair();
		values[i] = i + 1;
		lab_post_write(word, &values[i], sizeof(*values), 0);
		lab_post_read(word, &seen[i], sizeof(*seen));
	}
	rig_drain(&rig->ep, 2 * RIG_COUNT(values));
	rig_same(seen, values, sizeof(values));
	rig_equal(rig_counter(&rig->ep, "nic_resent"), 16);
}

#define ORDERED .ep.order = (FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_RAR)

RIG_TEST_CASE(once_long, what_is_sent_again_keeps_its_order, keep_the_order, TWO_RAILS, ORDERED)

/* The target has made this side a borrower, and that has ended with the queue pair. */
static void ignore_a_late_rkey(struct rig *rig)
{
	struct lab_word word = lab_word(rig, 0);
	uint32_t narrow;
	uint64_t fetched;

	if (rig->rank)
		return;
	lab_post_add_one32(lab_word(rig, NARROW), &narrow);
	rig_done(&rig->ep, &narrow);
	lose_answers();
	lab_post_add_one(word, &fetched);
	rig_await(rig_remote_counter(rig, rig->target, "loans") == 1);
	end_queue_pair();
	rig_done(&rig->ep, &fetched);
	rig_equal(lab_fetch(word, FI_SUM, 1), 1);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
	rig_while(!rig_counter(&rig->ep, "atomic_nic"))
		lab_fetch(word, FI_SUM, 0);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), 2);
	rig_equal(lab_read(word), 2);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 0);
}

RIG_TEST_CASE(once_long, an_rkey_that_is_sent_again_gives_no_loan, ignore_a_late_rkey, TWO_RAILS)

static void close_a_region_meanwhile(struct rig *rig)
{
	uint64_t arrived = 1, lost = 2;
	struct rig_remote region;
	struct lab_word word = { &rig->ep, &region, 0 };

	if (rig->rank)
		return;
	region = rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 4096 });
	lab_borrow(word);
	lose_answers();
	lab_post_write(word, &arrived, sizeof(arrived), FI_DELIVERY_COMPLETE);
	rig_await(peek_word(rig, &region, 0));
	lose_all();
	lab_post_write(word, &lost, sizeof(lost), FI_DELIVERY_COMPLETE);
	rig_remote_close(rig, &region);
	end_queue_pair();
	rig_done(&rig->ep, &arrived);
	rig_failed(&rig->ep, &lost, FI_EKEYREJECTED);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 0);
}

RIG_TEST_CASE(once_long, a_region_may_close_meanwhile, close_a_region_meanwhile, TWO_RAILS)

/* The receiver's NIC is reading the first message when the rail dies, and has the RTS of the second. */
static void receive_from_the_old_rail(struct rig *rig)
{
	enum {
		SIZE = 100 << 10
	};
	struct rig_ep *ep = &rig->ep;
	char *first = ep->window.memory, *second = first + SIZE, *expected = rig_alloc(2 * SIZE);
	void *desc = fi_mr_desc(ep->window.mr);

	rig_fill(expected, 2 * SIZE, 1);
	if (rig->rank) {
		memcpy(first, expected, 2 * SIZE);
		for (uint64_t tag = 0; tag < 2; tag++)
			rig_post(ep, fi_tsend(ep->fid, first + tag * SIZE, SIZE, desc,
					      ep->peer[0].addr, tag, rig));
		rig_drain(ep, 2);
	} else {
		rig_await(rig_counter(ep, "unexpected") == 2);
		lose_answers();
		rig_post(ep, fi_trecv(ep->fid, first, SIZE, desc, FI_ADDR_UNSPEC, 0, 0, first));
		rig_equal(rig_counter(ep, "rendezvous_nic"), 1);
		end_queue_pair();
		rig_done(ep, first);
		rig_post(ep, fi_trecv(ep->fid, second, SIZE, desc, FI_ADDR_UNSPEC, 1, 0, second));
		rig_done(ep, second);
		rig_same(first, expected, 2 * SIZE);
		rig_equal(rig_counter(ep, "rendezvous_message"), 2);
		rig_equal(rig_counter(ep, "nic_refusals"), 0);
	}
	free(expected);
}

RIG_TEST_CASE(once, no_window_of_the_old_rail_is_read, receive_from_the_old_rail, TWO_RAILS,
	      .ep.caps = ALL_CLASSES)
RIG_TEST_CASE(once_long, no_pin_of_the_old_rail_is_read, receive_from_the_old_rail, TWO_RAILS,
	      .ep.caps = ALL_CLASSES, .env = "WEFT_LAB_WINDOWS=none")
