/* Loans on a target with two rails. */
#include "rig/lab.h"

enum {
	BURST = 16,
};

static uint64_t owners(struct rig *rig, const char *counter)
{
	return rig_remote_counter(rig, rig->target, counter);
}

/* Nobody else changes the word meanwhile. Returns its value. */
static uint64_t add_until_on_nic(struct lab_word word, uint64_t value)
{
	uint64_t before = rig_counter(word.ep, "atomic_nic"), fetched[BURST];

	rig_while(rig_counter(word.ep, "atomic_nic") == before) {
		for (size_t i = 0; i < BURST; i++)
			lab_post_add_one(word, &fetched[i]);
		rig_drain(word.ep, BURST);
		lab_expect_each_once(fetched, BURST, value);
		value += BURST;
	}
	return value;
}

static void follow_the_borrower(struct rig *rig)
{
	struct lab_word word = lab_word(rig, 0);
	uint64_t value, bytes;

	if (rig->rank)
		return;
	lab_borrow(word);
	cable_cut(EVERY_HOST, 0);
	rig_await(rig_counter(&rig->ep, "failovers") == 1);
	value = add_until_on_nic(word, 0);
	bytes = cable_bytes(1, 1, CABLE_RDMA);
	rig_equal(lab_fetch(word, FI_SUM, 1), value);
	rig_true(cable_bytes(1, 1, CABLE_RDMA) > bytes);
	rig_equal(owners(rig, "loans"), 2);

	cable_restore(EVERY_HOST, 0);
	rig_await(rig_counter(&rig->ep, "rails_restored") == 1);
	add_until_on_nic(word, value + 1);
	rig_equal(owners(rig, "loans"), 3);
	rig_equal(owners(rig, "recalls") + rig_counter(&rig->ep, "nic_refusals"), 0);
}

RIG_TEST_CASE(loans, one_follows_its_borrower_to_another_rail_and_back, follow_the_borrower,
	      .cables = "ab ab")
RIG_TEST_CASE(loans_long, so_does_one_that_is_never_recalled, follow_the_borrower,
	      .cables = "ab ab", .env = "FI_WEFT_ATOMICS=nic")

/* Both add at once, and keep what they have fetched on the board. */
static void contend(struct rig *rig, size_t adds)
{
	uint64_t fetched[BURST];

	for (size_t done = 0; done < adds; done += BURST) {
		for (size_t i = 0; i < BURST; i++)
			lab_post_add_one(lab_word(rig, 0), &fetched[i]);
		rig_drain(&rig->ep, BURST);
		for (size_t i = 0; i < BURST; i++)
			rig->board[(size_t)rig->rank * adds + done + i] = fetched[i];
	}
}

RIG_TEST_ALL(loans_long, peers_on_two_rails_share_a_word_and_the_busier_one_gets_the_loan,
	     .ranks = 3, .cables = "ab ab ab")
{
	/* Too few for a count. */
	const size_t adds = 12 * BURST;
	struct lab_word word = lab_word(rig, 0);
	bool is_peer = rig->rank != rig->target;
	uint64_t on_nic;

	if (is_peer)
		lab_borrow(word);
	rig_barrier(rig);
	if (rig->rank == 1) {
		cable_cut(1, 0);
		rig_await(rig_counter(&rig->ep, "failovers") == 1);
	}
	rig_barrier(rig);
	on_nic = rig_counter(&rig->ep, "atomic_nic");
	if (is_peer) {
		contend(rig, adds);
		rig_equal(rig_counter(&rig->ep, "atomic_nic") - on_nic, rig->rank ? 0 : adds);
	}
	rig_barrier(rig);
	if (rig->rank == 1) {
		lab_expect_each_once((uint64_t *)rig->board, 2 * adds, 0);
		rig_true(owners(rig, "atomic_loopback") >= adds);
		rig->board[0] = add_until_on_nic(word, 2 * adds);
		rig_equal(owners(rig, "recalls"), 1);
		rig_equal(owners(rig, "loans"), 2);
	}
	rig_barrier(rig);
	if (rig->rank == 0) {
		rig_equal(lab_fetch(word, FI_SUM, 1), rig->board[0]);
		rig_equal(rig_counter(&rig->ep, "atomic_nic") - on_nic, adds);
	}
}

/* Arrays of adds pass the loopback, which does not work without its interface. */
RIG_TEST(loans_long, no_add_is_lost_when_the_interface_of_a_busy_loopback_goes, .cables = "ab ab",
	 .env = "FI_WEFT_ATOMICS=nic")
{
	enum {
		ELEMENTS = 256,
		ARRAYS = 24
	};
	const struct rig_remote *to = rig->remote;
	uint64_t ones[ELEMENTS], sums[ELEMENTS];
	struct rig_ep *ep = &rig->ep;

	for (size_t i = 0; i < ELEMENTS; i++) {
		ones[i] = 1;
		sums[i] = ARRAYS;
	}
	lab_borrow(lab_word(rig, 0));
	for (int i = 0; i < ARRAYS; i++)
		rig_post(ep, fi_atomic(ep->fid, ones, ELEMENTS, NULL, to->addr, to->base, to->key,
				       FI_UINT64, FI_SUM, ones));
	rig_done(ep, ones);
	cable_disable(1, 0);
	rig_drain(ep, ARRAYS - 1);
	rig_expect(rig, to, 0, sums, sizeof(sums));
	rig_true(owners(rig, "atomic_loopback") > ELEMENTS);
	rig_await(rig_counter(ep, "failovers") == 1);
	add_until_on_nic(lab_word(rig, 0), ARRAYS);
}

/* Ranks 0 and 2 are on one host, and both register the memory of rank 2. Rank 1 is the borrower. */
#define TWO_OWNERS .ranks = 3, .cables = "ab ab", .shared_window = true

static struct rig_remote open_own_view(struct rig *rig)
{
	struct rig_region_options options = { sizeof(uint64_t), .memory = rig->remote->memory };

	return rig_remote_open(rig, rig->rank, options);
}

/* The board has the count of all adds, and the sum of what they fetched. Returns whether the NIC took part. */
static bool add_and_note(struct rig *rig, struct lab_word word)
{
	const char *counter = rig->rank == 1 ? "atomic_nic" : "atomic_loopback";
	uint64_t before = rig_counter(&rig->ep, counter), fetched[BURST];

	for (size_t i = 0; i < BURST; i++)
		lab_post_add_one(word, &fetched[i]);
	rig_drain(&rig->ep, BURST);
	for (size_t i = 0; i < BURST; i++) {
		rig->board[0] += 1;
		rig->board[1] += fetched[i];
	}
	return rig_counter(&rig->ep, counter) > before;
}

static void share_through_an_outage(struct rig *rig)
{
	struct rig_remote view = rig->rank ? *rig->remote : open_own_view(rig);
	struct lab_word word = { &rig->ep, &view, 0 };
	bool starts_late = rig->options.arg && !rig->rank;

	rig_while(!starts_late && !add_and_note(rig, word))
		;
	rig_barrier(rig);
	if (!rig->rank)
		cable_disable(0, 0);
	rig_barrier(rig);
	add_and_note(rig, word);
	for (int i = 0; i < 8; i++)
		rig_true(!add_and_note(rig, word));
	rig_barrier(rig);
	if (!rig->rank)
		cable_restore(0, 0);
	rig_while(!add_and_note(rig, word))
		;
	rig_barrier(rig);
	rig_equal(lab_fetch(word, FI_SUM, 0), rig->board[0]);
	rig_equal(rig->board[1], rig->board[0] * (rig->board[0] - 1) / 2);
	rig_barrier(rig);
	if (!rig->rank)
		rig_remote_close(rig, &view);
}

RIG_TEST_CASE(loans_long, the_cpus_of_all_owners_stand_in_for_a_port_that_is_down,
	      share_through_an_outage, TWO_OWNERS, .env = "FI_WEFT_ATOMICS=nic")
RIG_TEST_CASE(loans_long, an_owner_that_starts_without_the_port_uses_it_once_it_is_back,
	      share_through_an_outage, TWO_OWNERS, .env = "FI_WEFT_ATOMICS=nic", .arg = "late")

/* Its borrower's queue pair would work again with the port. */
RIG_TEST_ALL(loans_long, no_cpu_stands_in_while_a_stopped_owner_has_its_loan_out, TWO_OWNERS,
	     .env = "FI_WEFT_ATOMICS=nic FI_WEFT_TIMEOUT=4s")
{
	struct rig_remote view;
	struct lab_word word = { &rig->ep, &view, 0 };
	uint64_t fetched;

	if (rig->rank == 1)
		lab_borrow(lab_word(rig, 0));
	rig_barrier(rig);
	if (rig->rank)
		return;
	view = open_own_view(rig);
	rig_equal(lab_fetch(word, FI_SUM, 1), 0);
	rig_stop(rig, rig->target);
	cable_disable(0, 0);
	lab_post_add_one(word, &fetched);
	rig_failed(&rig->ep, &fetched, FI_EIO);
	rig_resume(rig, rig->target);
	rig_await(owners(rig, "failovers"));
	rig_equal(lab_fetch(word, FI_SUM, 1), 1);
	rig_remote_close(rig, &view);
}
