/* Every kind of initiator adds to one word at once. */
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include "lab.h"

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
	LOST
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

RIG_TEST_ALL(contention, no_update_is_lost, .ranks = ROLES, .prepare = choose_links)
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

	/* The first access is a message whatever the path, so it is made ahead. */
	lab_read(lab_word(rig, 0));
	lab_read(lab_word(rig, 0));
	rig_equal(contend(rig, POLICY_ROUNDS, lent), 0);

	rig_equal(rig_counter(&rig->ep, link[rig->rank]), 1);
	rig_equal(rig_counter(&rig->ep, "atomic_nic") >= BATCH, on_nic);
	rig_equal(rig_counter(&rig->ep, "atomic_direct") >= BATCH, direct);
	rig_equal(rig_counter(&rig->ep, "atomic_message") >= BATCH, !on_nic && !direct);
	rig_equal(rig_counter(&rig->ep, "atomic_loopback") > 0, rig->rank == OWNER && lent);
}

#define EVERY_LINK_TEST(name, shared, policy)                                              \
	RIG_TEST_ALL(every_link, name, .ranks = ROLES, .prepare = choose_links_and_policy, \
		     .shared_window = (shared), .arg = (policy))                           \
	{                                                                                  \
		contend_on_every_link(rig);                                                \
	}

EVERY_LINK_TEST(is_exact_in_private_memory_under_auto, false, "auto")
EVERY_LINK_TEST(is_exact_in_private_memory_under_cpu, false, "cpu")
EVERY_LINK_TEST(is_exact_in_private_memory_under_nic, false, "nic")
EVERY_LINK_TEST(is_exact_in_shared_memory_under_auto, true, "auto")
EVERY_LINK_TEST(is_exact_in_shared_memory_under_cpu, true, "cpu")
EVERY_LINK_TEST(is_exact_in_shared_memory_under_nic, true, "nic")
