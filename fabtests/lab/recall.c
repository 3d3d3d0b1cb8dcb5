/* When a loan is recalled, and when it comes back. The contention tests check what must not be lost. */
#include <signal.h>
#include "rig/lab.h"

enum {
	ELEMENTS = 1000,
	/* The work that starts the first count. */
	PATIENCE = 256,
	/* More than that, and than the threshold for a new loan after the first recall. */
	ENOUGH = 300,
	/* Both sides poll for each sum, so a recall's messages keep step with them. */
	SUMS_AT_MOST = 12,
	BYSTANDER = 1,
};

static uint64_t owners(struct rig *rig, const char *counter)
{
	return rig_remote_counter(rig, rig->target, counter);
}

static void sum(struct lab_word word)
{
	static uint64_t ones[ELEMENTS], results[ELEMENTS];

	for (size_t i = 0; i < ELEMENTS; i++)
		ones[i] = 1;
	lab_post_fetch(word, FI_UINT64, FI_SUM, ELEMENTS, ones, results);
	rig_done(word.ep, results);
}

static void add(struct lab_word word, size_t count)
{
	uint64_t results[20];

	for (size_t done = 0; done < count; done += RIG_COUNT(results)) {
		for (size_t i = 0; i < RIG_COUNT(results); i++)
			lab_post_add_one(word, &results[i]);
		rig_drain(word.ep, RIG_COUNT(results));
	}
}

/* These two return how many it took. */
static uint64_t sum_until_recalled(struct rig *rig, struct lab_word word)
{
	uint64_t sums = 0;

	for (uint64_t before = owners(rig, "recalls"); owners(rig, "recalls") == before; sums++) {
		rig_true(sums < SUMS_AT_MOST);
		sum(word);
	}
	return sums;
}

static uint64_t add_until_on(struct lab_word word, const char *path)
{
	uint64_t adds = 0, before = rig_counter(word.ep, path);

	rig_note("%s", path);
	rig_wait_for("an add on that path", rig_counter(word.ep, path) == before) {
		lab_fetch(word, FI_SUM, 1);
		adds++;
	}
	return adds;
}

static void add_as_owner(struct rig *rig, void *offset)
{
	add(lab_word(rig, *(size_t *)offset), ENOUGH);
}

static void have_owner_add(struct rig *rig, size_t offset)
{
	rig_call(rig, rig->target, add_as_owner, &offset, sizeof(offset));
}

static void expect_held(struct rig *rig)
{
	uint64_t looped = owners(rig, "atomic_loopback");

	sum(lab_word(rig, 0));
	have_owner_add(rig, 0);
	rig_equal(owners(rig, "atomic_loopback"), looped);
}

RIG_TEST(recall, arrays_bring_it_about_and_single_adds_undo_it)
{
	struct lab_word word = lab_word(rig, 0);
	uint64_t total = 4 * ENOUGH, fenced, adds;

	lab_borrow(word);
	add(word, total);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 1 + total);
	fenced = interposer_peer_counts().fenced;
	total += sum_until_recalled(rig, word);
	/* The loan's return. */
	rig_equal(interposer_peer_counts().fenced, fenced + 1);
	expect_held(rig);
	total += 1 + ENOUGH;

	adds = add_until_on(word, "atomic_nic");
	rig_true(adds > 2 && adds < ENOUGH);
	rig_equal(lab_fetch(word, FI_ATOMIC_READ, 0), total + adds);
	rig_equal(owners(rig, "loans"), 2);
	rig_equal(owners(rig, "recalls"), 1);
}

RIG_TEST_ALL(recall, the_owners_atomics_bring_it_about_while_the_borrower_sleeps)
{
	struct lab_word word = lab_word(rig, 0);
	uint64_t looped;

	if (rig->rank == 0)
		lab_borrow(word);
	rig_barrier(rig);
	if (rig->rank == rig->target) {
		rig_while(!rig_counter(&rig->ep, "recalls"))
			lab_fetch(word, FI_SUM, 1);
		looped = rig_counter(&rig->ep, "atomic_loopback");
		add(word, ENOUGH);
		rig_equal(rig_counter(&rig->ep, "atomic_loopback"), looped);
	}
	rig_barrier_asleep(rig);
}

static void inject_one(struct lab_word word)
{
	static const uint64_t one = 1;

	rig_post(word.ep, fi_inject_atomic(word.ep->fid, &one, 1, word.region->addr,
					   word.region->base, word.region->key, FI_UINT64, FI_SUM));
}

/* It holds the owner lock nearly all the time, so the service thread would seldom get it. */
RIG_TEST_ALL(recall, an_owner_that_only_injects_brings_it_about_by_itself)
{
	struct lab_word word = lab_word(rig, 0);
	uint64_t sends, total = PATIENCE;

	if (rig->rank == 0)
		lab_borrow(word);
	rig_barrier(rig);
	if (rig->rank == rig->target) {
		/* Connects it to itself. */
		lab_fetch(word, FI_SUM, 0);
		sends = interposer_peer_counts().sends;
		for (int i = 0; i < PATIENCE; i++)
			inject_one(word);
		rig_true(interposer_peer_counts().sends > sends);
		rig_while(!rig_counter(&rig->ep, "recalls")) {
			inject_one(word);
			total++;
		}
		rig_equal(lab_fetch(word, FI_ATOMIC_READ, 0), total);
	}
	rig_barrier(rig);
}

RIG_TEST(recall, a_borrower_that_does_more_than_the_loopback_keeps_the_loan)
{
	struct lab_word word = lab_word(rig, 0);
	uint64_t sends;

	lab_borrow(word);
	sends = interposer_peer_counts().sends;
	for (int round = 0; round < 3; round++) {
		add(word, 2 * ENOUGH);
		have_owner_add(rig, 0);
	}
	add(word, ENOUGH);
	/* It has answered a count. */
	rig_true(interposer_peer_counts().sends > sends);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), 1);
	rig_equal(owners(rig, "recalls"), 0);
}

/* Each run of adds would pass the first two thresholds for a new loan. */
RIG_TEST(recall, a_mixed_load_settles)
{
	struct lab_word word = lab_word(rig, 0);

	lab_borrow(word);
	for (int round = 0; round < 8; round++) {
		add(word, 2 * ENOUGH);
		for (int i = 0; i < 4; i++)
			sum(word);
	}
	rig_true(owners(rig, "recalls") >= 2);
	rig_true(owners(rig, "loans") <= 5);
}

static void lend_again_when_away(struct rig *rig)
{
	if (rig->rank == 0) {
		lab_borrow(lab_word(rig, 0));
		sum_until_recalled(rig, lab_word(rig, 0));
	}
	rig_barrier(rig);
	rig_barrier_asleep(rig);
	if (rig->rank == 0)
		rig_true(add_until_on(lab_word(rig, 0), "atomic_nic") < ENOUGH / 4);
	rig_barrier_asleep(rig);
}

RIG_TEST_ALL(recall, an_owner_that_is_away_lends_again_under_manual_progress)
{
	lend_again_when_away(rig);
}

RIG_TEST_CASE(recall, an_owner_that_is_away_lends_again_under_automatic_progress,
	      lend_again_when_away, .ep.progress = FI_PROGRESS_AUTO)

RIG_TEST(recall, never_happens_under_the_nic_setting, .env = "FI_WEFT_ATOMICS=nic")
{
	struct lab_word word = lab_word(rig, 0);

	lab_borrow(word);
	for (int i = 0; i < 6; i++)
		sum(word);
	rig_equal(add_until_on(word, "atomic_nic"), 1);
	rig_equal(owners(rig, "atomic_loopback"), 1 + 6 * ELEMENTS);
	rig_equal(owners(rig, "recalls"), 0);
}

RIG_TEST(recall, takes_back_every_region_that_covers_the_word)
{
	struct rig_region_options options = { .memory = rig->remote->memory, .size = 16 << 10 };
	struct rig_remote inner = rig_remote_open(rig, rig->target, options);

	lab_borrow(lab_word(rig, 0));
	lab_borrow((struct lab_word){ &rig->ep, &inner, 0 });
	for (int sums = 0; owners(rig, "recalls") < 2; sums++) {
		rig_true(sums < 2 * SUMS_AT_MOST);
		sum(lab_word(rig, 0));
	}
	expect_held(rig);
	rig_remote_close(rig, &inner);
}

RIG_TEST(recall, needs_no_answer_from_a_broken_queue_pair)
{
	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	have_owner_add(rig, 0);
	rig_equal(interposer_break_peers(), 1);
	interposer_hold_completions(false);
	rig_await(rig_counter(&rig->ep, "reconnects"));
	rig_equal(lab_read(lab_word(rig, 0)), ENOUGH);
	expect_held(rig);
}

RIG_TEST(recall, a_late_answer_does_not_count_for_the_keys_next_region)
{
	struct rig_region_options options = { .memory = rig->remote->memory, .key = 77 };
	struct rig_remote region = rig_remote_open(rig, rig->target, options);
	struct lab_word word = { &rig->ep, &region, 0 };

	lab_borrow(word);
	interposer_hold_completions(true);
	have_owner_add(rig, 0);
	rig_remote_close(rig, &region);
	region = rig_remote_open(rig, rig->target, options);
	interposer_hold_completions(false);

	rig_equal(lab_fetch(lab_word(rig, 0), FI_BOR, 0), ENOUGH);
	lab_borrow(word);
	rig_equal(owners(rig, "recalls"), 0);
	sum_until_recalled(rig, word);
	rig_equal(owners(rig, "peers_lost"), 0);
	rig_remote_close(rig, &region);
}

static void borrow_there(struct rig *rig, void *unused)
{
	lab_borrow(lab_word(rig, 0));
}

static void count_sends(struct rig *rig, void *sends)
{
	*(uint64_t *)sends = interposer_peer_counts().sends;
}

static uint64_t bystanders_sends(struct rig *rig)
{
	uint64_t sends = 0;

	rig_call(rig, BYSTANDER, count_sends, &sends, sizeof(sends));
	return sends;
}

static void borrow_with_bystander(struct rig *rig)
{
	rig_call(rig, BYSTANDER, borrow_there, NULL, 0);
	lab_borrow(lab_word(rig, 0));
}

RIG_TEST(recall, a_stopped_borrower_costs_the_others_no_loan, .ranks = 3)
{
	struct lab_word word = lab_word(rig, 0);

	borrow_with_bystander(rig);
	rig_stop(rig, BYSTANDER);
	for (int i = 0; i < 4; i++)
		sum(word);
	rig_equal(add_until_on(word, "atomic_nic"), 1);
	rig_equal(owners(rig, "recalls"), 0);

	rig_resume(rig, BYSTANDER);
	rig_await(owners(rig, "recalls"));
	expect_held(rig);
}

RIG_TEST(recall, is_called_off_for_those_who_wait_on_a_stopped_borrower, .ranks = 3)
{
	struct lab_word word = lab_word(rig, 0);
	uint64_t sends, total = ENOUGH;

	borrow_with_bystander(rig);
	sends = bystanders_sends(rig);
	/* The bystander answers the count, and stops before this rank's answer brings the recall. */
	interposer_hold_completions(true);
	have_owner_add(rig, 0);
	rig_while(bystanders_sends(rig) == sends)
		;
	rig_stop(rig, BYSTANDER);
	sends = interposer_peer_counts().fenced;
	interposer_hold_completions(false);
	rig_await(interposer_peer_counts().fenced != sends);

	total += add_until_on(word, "atomic_nic");
	rig_true(total > ENOUGH + 2 && total < 2 * ENOUGH);
	rig_resume(rig, BYSTANDER);
	rig_equal(lab_fetch(word, FI_ATOMIC_READ, 0), total);
	rig_equal(owners(rig, "loans"), 1);
	rig_equal(owners(rig, "recalls"), 0);
}

RIG_TEST(recall, goes_on_without_a_dead_borrower, .ranks = 3, .env = SHORT_TIMEOUT)
{
	borrow_with_bystander(rig);
	rig_kill(rig, BYSTANDER);
	sum(lab_word(rig, 0));
	rig_await(owners(rig, "recalls"));
	rig_equal(owners(rig, "peers_lost"), 1);
	expect_held(rig);
}

RIG_TEST(recall, is_not_needed_once_the_last_borrower_has_closed, .ranks = 3)
{
	rig_call(rig, BYSTANDER, borrow_there, NULL, 0);
	rig_remote_ep_close(rig, BYSTANDER);
	rig_await(owners(rig, "peers_lost"));
	expect_held(rig);
	rig_equal(owners(rig, "recalls"), 0);
}
