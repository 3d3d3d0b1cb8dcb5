/*
 * Every kind of initiator adds to one word at once. Soft-RoCE's atomics are not atomic with the
 * CPU's, so one test switches the loopback off, and passes only once it has seen an update lost.
 */
#include <sched.h>
#include <sys/mman.h>
#include "rig/lab.h"

enum role {
	NIC_PEER,
	EMULATING_PEER,
	TCP_PEER,
	OWNER,
	ROLES
};
enum board {
	ADDED,
	ROUNDS_ENDED,
	LOST,
	LOOPED_ARRAYS, /* in a row; 0 while the memory is held */
};

enum {
	BATCH = 16,
	OWNER_BATCH = 256,
	NIC_BATCHES_A_ROUND = 32,
	SAFE_ROUNDS = 10,
	POLICY_ROUNDS = 3,
	/* A loss shows within a few rounds. */
	BROKEN_ROUNDS_AT_MOST = 200,
};

/* Far above any total, and flipped an even number of times by each batch. */
#define FLAG (UINT64_C(1) << 62)

static void choose_links(struct rig *rig)
{
	if (rig->rank == TCP_PEER)
		setenv("FI_WEFT_LINKS", "self,tcp", 1);
	if (rig->rank == OWNER)
		setenv("FI_WEFT_LINKS", "self,rc,tcp", 1);
}

static void choose_links_and_never_recall(struct rig *rig)
{
	choose_links(rig);
	setenv("FI_WEFT_ATOMICS", "nic", 1);
}

/* Told that its NIC is coherent, weft lets the CPU work beside it. Soft-RoCE is not. */
static void choose_links_and_lie(struct rig *rig)
{
	choose_links(rig);
	setenv("WEFT_LAB_ATOMIC_CAP", "glob", 1);
}

static void run_batch(struct rig *rig)
{
	static const uint64_t array[2] = { 1, 0 }, flag = FLAG;
	struct lab_word word = lab_word(rig, 0);
	uint64_t results[BATCH][2], added = 0;

	for (int i = 0; i < BATCH; i++) {
		if (rig->rank == EMULATING_PEER && i % 2) {
			lab_post_fetch(word, FI_UINT64, FI_BXOR, 1, &flag, results[i]);
			continue;
		}
		lab_post_fetch(word, FI_UINT64, FI_SUM, rig->rank == EMULATING_PEER ? 2 : 1, array,
			       results[i]);
		added++;
	}
	rig_drain(&rig->ep, BATCH);
	rig->board[ADDED] += added;
}

/* An update is lost only if it falls within one of the NIC's, so the owner does little else. */
static void run_owner_batch(struct rig *rig)
{
	const struct rig_remote *to = rig->remote;
	const uint64_t one = 1;

	for (int i = 0; i < OWNER_BATCH; i++)
		rig_post(&rig->ep, fi_inject_atomic(rig->ep.fid, &one, 1, to->addr, to->base,
						    to->key, FI_UINT64, FI_SUM));
	rig->board[ADDED] += OWNER_BATCH;
	fi_cq_read(rig->ep.cq, NULL, 0);
}

static void give_the_owner_its_own_cpu(const struct rig *rig)
{
	cpu_set_t cpu;

	CPU_ZERO(&cpu);
	CPU_SET(rig->rank == OWNER, &cpu);
	rig_ok(sched_setaffinity(0, sizeof(cpu), &cpu));
}

/*
 * QEMU checks each store to a page that holds translated code. That stretches the gap between
 * Soft-RoCE's load and its store, so the race shows even when the host runs one guest CPU at a time.
 */
static void slow_stores_to(char *page)
{
	enum {
		PAGE = 4096,
		X86_RET = 0xc3
	};
	char *code = page + PAGE / 2;

	rig_ok(mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
	*code = (char)X86_RET;
	((void (*)(void))code)();
}

/* The others keep going for as long as the NIC's peer does. */
static void run_round(struct rig *rig, uint64_t round)
{
	if (rig->rank == NIC_PEER) {
		for (int i = 0; i < NIC_BATCHES_A_ROUND; i++)
			run_batch(rig);
		rig->board[ROUNDS_ENDED]++;
	} else {
		do {
			if (rig->rank == OWNER)
				run_owner_batch(rig);
			else
				run_batch(rig);
		} while (rig->board[ROUNDS_ENDED] == round);
	}
	rig_barrier(rig);
	if (rig->rank == OWNER)
		rig->board[LOST] = rig->board[ADDED] - *(uint64_t *)rig->ep.window.memory;
	rig_barrier(rig);
}

static void check_paths(struct rig *rig)
{
	static const char *const path[ROLES] = { "atomic_nic", "atomic_message", "atomic_message",
						 "atomic_direct" };
	static const char *const link[ROLES] = { "peers_rc", "peers_rc", "peers_tcp", "peers_rc" };

	rig_true(rig_counter(&rig->ep, path[rig->rank]) >= BATCH);
	rig_true(rig_counter(&rig->ep, link[rig->rank]) > 0);
	if (rig->rank == NIC_PEER)
		rig_equal(rig_counter(&rig->ep, "atomic_message"), 1);
	else
		rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
}

/* Returns what the word falls short by, at the first round that it does. */
static uint64_t contend(struct rig *rig, uint64_t rounds, bool lent)
{
	give_the_owner_its_own_cpu(rig);
	if (rig->rank == OWNER)
		slow_stores_to(rig->ep.window.memory);
	if (rig->rank == NIC_PEER && lent)
		lab_borrow(lab_word(rig, 0));
	rig_barrier(rig);
	for (uint64_t round = 0; round < rounds && !rig->board[LOST]; round++) {
		rig_note("round %d", (int)round);
		run_round(rig, round);
	}
	return rig->board[LOST];
}

RIG_TEST_ALL(contention, no_update_is_lost, .ranks = ROLES,
	     .prepare = choose_links_and_never_recall)
{
	rig_equal(contend(rig, SAFE_ROUNDS, true), 0);
	check_paths(rig);
	if (rig->rank == OWNER)
		rig_true(rig_counter(&rig->ep, "atomic_loopback") >=
			 (2 * BATCH + OWNER_BATCH) * SAFE_ROUNDS);
}

RIG_TEST_ALL(contention, updates_are_lost_without_the_loopback, .ranks = ROLES,
	     .prepare = choose_links_and_lie, .timeout = 400)
{
	rig_true(contend(rig, BROKEN_ROUNDS_AT_MOST, true) != 0);
	check_paths(rig);
	rig_equal(rig_counter(&rig->ep, "atomic_loopback"), 0);
}

enum {
	CHANGES = 30,
	REOPENED_KEY = 70,
	STEADY_KEY,
	/* The words before the page's code. */
	OWNERS_WORDS = 128,
};

/* Adds one to the word, in an array. Returns whether it was lent. */
static bool add_array(struct rig *rig, struct lab_word word)
{
	static const uint64_t array[OWNERS_WORDS] = { 1 };
	uint64_t results[OWNERS_WORDS], looped = rig_counter(word.ep, "atomic_loopback");

	lab_post_fetch(word, FI_UINT64, FI_SUM, OWNERS_WORDS, array, results);
	rig_done(word.ep, results);
	rig->board[ADDED]++;
	rig_idle();
	if (rig_counter(word.ep, "atomic_loopback") == looped) {
		rig->board[LOOPED_ARRAYS] = 0;
		return false;
	}
	rig->board[LOOPED_ARRAYS]++;
	return true;
}

/*
 * The owner works through a domain of its own, so the borrowers' adds alone count towards their
 * next loan. A region that is opened anew is cheap to borrow again, and its close may meet a recall.
 */
static void change_arbiter_often(struct rig *rig, struct rig_region *reopened)
{
	struct rig_region_options options = { 4096, .key = REOPENED_KEY,
					      .memory = reopened->memory };
	struct rig_ep_options other_options = rig->options.ep;
	struct rig_remote own;
	struct rig_ep other;
	bool lent = false;

	other_options.window_memory = reopened->memory;
	rig_ep_open(&other, &other_options);
	own = rig_insert_ep(&other, &other);
	for (int change = 1; change <= CHANGES; change++) {
		rig_note("change %d", change);
		rig_while(add_array(rig, (struct lab_word){ &other, &own, 0 }) == lent)
			;
		lent = !lent;
		if (change % 5)
			continue;
		for (int i = 0; i < change / 5; i++)
			lent = add_array(rig, (struct lab_word){ &other, &own, 0 });
		rig_region_close(reopened);
		rig_region_open(reopened, &rig->ep, options);
	}
	rig_ep_close(&other);
	rig->board[ROUNDS_ENDED]++;
}

static void add_through(struct rig *rig, uint64_t key)
{
	struct rig_remote region = *rig->remote;
	uint64_t results[BATCH];

	region.key = key;
	for (int i = 0; i < BATCH; i++)
		lab_post_add_one((struct lab_word){ &rig->ep, &region, 0 }, &results[i]);
	for (int i = 0; i < BATCH; i++) {
		int err = rig_next(&rig->ep).err;

		rig_true(!err || (err == FI_EKEYREJECTED && key == REOPENED_KEY));
		rig->board[ADDED] += !err;
	}
}

/* One batch to each array. Past a few, none: a loan won from an owner that was away weighs more. */
static void let_the_loopback_dominate(struct rig *rig, uint64_t arrays)
{
	rig_while(!rig->board[ROUNDS_ENDED]) {
		uint64_t now = rig->board[LOOPED_ARRAYS];

		if (!now || (now != arrays && now < 8))
			return;
		rig_idle();
	}
}

/* Both peers on rc borrow here, the second through two regions in turn. */
RIG_TEST_ALL(contention, no_update_is_lost_as_the_arbiter_changes, .ranks = ROLES,
	     .prepare = choose_links)
{
	struct rig_region_options options = { 4096, .memory = rig->ep.window.memory };
	struct rig_region regions[2] = { 0 };

	give_the_owner_its_own_cpu(rig);
	for (size_t i = 0; rig->rank == OWNER && i < RIG_COUNT(regions); i++) {
		options.key = REOPENED_KEY + i;
		rig_region_open(&regions[i], &rig->ep, options);
	}
	rig_barrier(rig);
	if (rig->rank == OWNER) {
		slow_stores_to(options.memory);
		change_arbiter_often(rig, regions);
	}
	for (uint64_t turn = 0; !rig->board[ROUNDS_ENDED]; turn++) {
		uint64_t arrays = rig->board[LOOPED_ARRAYS];

		if (rig->rank == TCP_PEER)
			run_batch(rig);
		else
			add_through(rig, REOPENED_KEY + (rig->rank == EMULATING_PEER && turn % 2));
		let_the_loopback_dominate(rig, arrays);
	}
	rig_barrier(rig);

	if (rig->rank == OWNER) {
		rig_equal(*(uint64_t *)options.memory, rig->board[ADDED]);
		rig_true(rig_counter(&rig->ep, "recalls") >= CHANGES / 4);
		for (size_t i = 0; i < RIG_COUNT(regions); i++)
			rig_region_close(&regions[i]);
	} else if (rig->rank != TCP_PEER) {
		rig_true(rig_counter(&rig->ep, "atomic_nic") >= BATCH);
		rig_true(rig_counter(&rig->ep, "atomic_message") >= BATCH);
	}
	rig_barrier(rig);
}

/* The emulating peer becomes the owner's neighbour. */
static void choose_links_and_policy(struct rig *rig)
{
	static const char *const links[ROLES] = { "self,rc", "self,shm", "self,tcp",
						  "self,shm,rc,tcp" };

	setenv("FI_WEFT_LINKS", links[rig->rank], 1);
	setenv("FI_WEFT_ATOMICS", rig->options.arg, 1);
}

static void contend_on_every_link(struct rig *rig)
{
	static const char *const link[ROLES] = { "peers_rc", "peers_shm", "peers_tcp",
						 "peers_self" };
	const char *policy = rig->options.arg;
	bool shared = rig->options.shared_window;
	bool lent = !strcmp(policy, "nic") || (!strcmp(policy, "auto") && !shared);
	bool direct = rig->rank == OWNER || (rig->rank == EMULATING_PEER && shared && !lent);
	bool on_nic = rig->rank == NIC_PEER && lent;
	bool may_return = on_nic && !strcmp(policy, "auto");

	/* The first access is a message whatever the path, so it is made ahead. */
	lab_read(lab_word(rig, 0));
	lab_read(lab_word(rig, 0));
	rig_equal(contend(rig, POLICY_ROUNDS, lent), 0);

	rig_equal(rig_counter(&rig->ep, link[rig->rank]), 1);
	rig_equal(rig_counter(&rig->ep, "atomic_nic") >= (may_return ? 1 : BATCH), on_nic);
	rig_equal(rig_counter(&rig->ep, "atomic_direct") >= BATCH, direct);
	if (!may_return)
		rig_equal(rig_counter(&rig->ep, "atomic_message") >= BATCH, !on_nic && !direct);
	rig_equal(rig_counter(&rig->ep, "atomic_loopback") > 0, rig->rank == OWNER && lent);
}

#define POLICY(shared, policy)                                                         \
	.ranks = ROLES, .prepare = choose_links_and_policy, .shared_window = (shared), \
	.arg = (policy)

RIG_TEST_CASE(every_link, is_exact_in_private_memory_under_auto, contend_on_every_link,
	      POLICY(false, "auto"))
RIG_TEST_CASE(every_link, is_exact_in_private_memory_under_cpu, contend_on_every_link,
	      POLICY(false, "cpu"))
RIG_TEST_CASE(every_link, is_exact_in_private_memory_under_nic, contend_on_every_link,
	      POLICY(false, "nic"))
RIG_TEST_CASE(every_link, is_exact_in_shared_memory_under_auto, contend_on_every_link,
	      POLICY(true, "auto"))
RIG_TEST_CASE(every_link, is_exact_in_shared_memory_under_cpu, contend_on_every_link,
	      POLICY(true, "cpu"))
RIG_TEST_CASE(every_link, is_exact_in_shared_memory_under_nic, contend_on_every_link,
	      POLICY(true, "nic"))
