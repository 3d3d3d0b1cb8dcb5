/*
 * The faults. Several are under way at once, each kind in its own thread with its own seed. A run
 * goes on until each kind that its link has was felt, as follows:
 *
 * - SIGKILL or fi_close() with work in flight, then a restart at the same address: operations
 *   failed, peers_lost rose, and the rank is reached again.
 * - exit() with work in flight, then a life that injects to every rank and exits without a poll:
 *   the same, and those last sends have arrived.
 * - New pages, or a hole, under a region without FI_MR_ALLOCATED: accesses reached the new pages,
 *   or failed with FI_EFAULT.
 * - A stop for longer than the timeout: an operation outlasted the timeout and succeeded.
 *
 * And except on shm:
 *
 * - A rank resets its connections or breaks its queue pairs: reconnects rose, or qp_resets on ud.
 * - The cable is pulled for up to a sixth of the timeout: an operation posted meanwhile succeeded.
 * - The cable is pulled for longer than the timeout: operations failed while it was out, a send
 *   that completes at once went into it, and peers_lost rose.
 *
 * With --rails, those of outages.c take the place of the pulls, and no rank ends.
 */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include "pages.h"

/* For timers that ran while the cable was out, and fire just after it is back. */
#define AFTERMATH 1000
/* For a kind of fault to bite, however slow the machine is. */
#define TRIES_MIN 8

struct fault {
	const char *name;
	/* Returns whether it bit: whether ranks and weft's counters show that it was felt. */
	bool (*inflict)(int victim, uint64_t *random);
	unsigned int weight;
	size_t inflicted, bitten;
};

enum setting {
	ON_SHM = 1,
	ON_ONE_RAIL = 2,
	ON_RAILS = 4,
};

/* Inflicts its kinds of fault in turns. */
struct actor {
	unsigned int settings;
	struct fault faults[6]; /* the last is empty */
	uint64_t random;
	pthread_t thread;
};

static atomic_bool chosen[RANKS];

static void sleep_up_to(uint32_t time, uint64_t *random)
{
	chaos_sleep(rig_random(random) % time);
}

/* Everybody writes to everybody, so this says that the fault has been met and overcome. */
static void await_traffic(int victim)
{
	const _Atomic uint64_t *tally = &ledger->member[victim].tally[TALLY_MESSAGES];
	uint64_t goal = *tally + RANKS;

	chaos_await(*tally >= goal, "rank %d is not reached again", victim);
}

/* Returns whether the others have missed it, and any last letters that it should leave have come. */
static bool restart(int victim, enum order how, uint64_t *random)
{
	const _Atomic uint64_t *failed = &ledger->member[victim].tally[TALLY_FAILED];
	uint64_t failed_before = *failed, lost_before = ledger_counter(COUNTER_PEERS_LOST);
	bool proven;

	ledger_mark_absence(victim, true);
	supervisor_end(victim, how);
	proven = how == ORDER_DIE || ledger_await_last_letters(victim);
	if (how == ORDER_EXIT) {
		supervisor_visit(victim);
		proven = ledger_await_last_letters(victim) > 0;
	}
	/* Or else at once, so that the old connections meet the new life. */
	if (rig_random(random) % 2)
		sleep_up_to(500, random);
	supervisor_restart(victim);
	ledger_mark_absence(victim, false);
	await_traffic(victim);
	return proven && *failed > failed_before &&
	       ledger_counter(COUNTER_PEERS_LOST) > lost_before;
}

static bool kill_rank(int victim, uint64_t *random)
{
	return restart(victim, ORDER_DIE, random);
}

static bool close_rank(int victim, uint64_t *random)
{
	return restart(victim, ORDER_CLOSE, random);
}

static bool exit_rank(int victim, uint64_t *random)
{
	return restart(victim, ORDER_EXIT, random);
}

/* Returns whether operations have met those pages. Other faults may keep them away. */
static bool show_pages(int rank, enum pages pages)
{
	struct member *member = &ledger->member[rank];
	const _Atomic uint64_t *met =
		&member->tally[pages == PAGES_HOLE ? TALLY_HOLED : TALLY_REMAPPED];
	uint64_t goal;
	uint32_t until;

	member->wanted_pages = pages;
	chaos_await(member->pages % PAGES_STATES == pages, "rank %d does not remap", rank);
	goal = *met + 4;
	for (until = chaos_now() + chaos.timeout; *met < goal && chaos_now() < until;)
		chaos_nap();
	return *met >= goal;
}

static bool remap(int victim, uint64_t *random)
{
	int rank = RANKS - 1 - victim % REMAPPING_RANKS;
	enum pages former = ledger->member[rank].wanted_pages;

	return show_pages(rank, former) &&
	       show_pages(rank, former == PAGES_FIRST ? PAGES_SECOND : PAGES_FIRST);
}

static bool make_hole(int victim, uint64_t *random)
{
	int rank = RANKS - 1 - victim % REMAPPING_RANKS;
	enum pages former = ledger->member[rank].wanted_pages;
	bool met = show_pages(rank, PAGES_HOLE);

	return show_pages(rank, former) && met;
}

static void mark_jolt(int victim, bool begins)
{
	for (int other = 0; other < RANKS; other++) {
		if (other != victim)
			ledger_mark(victim, other, TROUBLE_JOLT, begins);
	}
}

static bool stop_rank(int victim, uint64_t *random)
{
	const _Atomic uint64_t *patient = &ledger->member[victim].tally[TALLY_PATIENT];
	uint64_t before = *patient;

	supervisor_stop(victim);
	chaos_sleep(chaos.timeout + chaos.timeout / 4);
	sleep_up_to(chaos.timeout / 2, random);
	supervisor_continue(victim);
	await_traffic(victim);
	return *patient > before;
}

static bool break_connections(int victim, uint64_t *random)
{
	struct member *member = &ledger->member[victim];
	uint64_t before = member->counters[COUNTER_RECONNECTS];

	mark_jolt(victim, true);
	member->order = ORDER_BREAK;
	chaos_await(!member->order, "rank %d does not obey", victim);
	mark_jolt(victim, false);
	await_traffic(victim);
	/* Counters are published now and then. */
	for (int i = 0; i < 20 && member->counters[COUNTER_RECONNECTS] == before; i++)
		chaos_nap();
	return member->counters[COUNTER_RECONNECTS] > before;
}

static void mark_parted(int victim, enum trouble trouble, bool begins)
{
	for (int one = 0; one < RANKS; one++) {
		for (int other = 0; other < one; other++) {
			if (network_parts(victim, one, other))
				ledger_mark(one, other, trouble, begins);
		}
	}
}

static void set_cable(int victim, bool plugged)
{
	if (plugged)
		mark_parted(victim, TROUBLE_CUT, false);
	network_set_cable(victim, plugged);
	if (!plugged)
		mark_parted(victim, TROUBLE_CUT, true);
}

static bool pull_briefly(int victim, uint64_t *random)
{
	uint64_t before = ledger_tally(TALLY_DELAYED);
	bool overdone;

	/* On a busy host. TCP doubles its pauses, so it may stay silent for twice as long. */
	ledger->overdone_at = chaos_now() + chaos.timeout / 3;
	mark_parted(victim, TROUBLE_JOLT, true);
	set_cable(victim, false);
	chaos_sleep(chaos.timeout / 32);
	sleep_up_to(chaos.timeout / 8, random);
	set_cable(victim, true);
	overdone = chaos_now() > ledger->overdone_at;
	if (overdone)
		mark_parted(victim, TROUBLE_LETHAL, true);
	ledger->overdone_at = 0;
	chaos_sleep(AFTERMATH);
	if (overdone)
		mark_parted(victim, TROUBLE_LETHAL, false);
	mark_parted(victim, TROUBLE_JOLT, false);
	return !overdone && ledger_tally(TALLY_DELAYED) > before;
}

/* The cable stays out until operations have failed for want of it. */
static bool pull_for_long(int victim, uint64_t *random)
{
	uint64_t lost_before = ledger_counter(COUNTER_PEERS_LOST), before;
	uint64_t stranded_before = ledger_tally(TALLY_STRANDED);

	mark_parted(victim, TROUBLE_LETHAL, true);
	before = ledger_tally(TALLY_CUT_OFF);
	set_cable(victim, false);
	chaos_sleep(chaos.timeout);
	chaos_await(ledger_tally(TALLY_CUT_OFF) > before, "nobody misses the cable");
	sleep_up_to(chaos.timeout / 2, random);
	set_cable(victim, true);
	chaos_sleep(AFTERMATH);
	mark_parted(victim, TROUBLE_LETHAL, false);
	return ledger_counter(COUNTER_PEERS_LOST) > lost_before &&
	       ledger_tally(TALLY_STRANDED) > stranded_before;
}

static struct actor actors[] = {
	{ ON_SHM | ON_ONE_RAIL,
	  { { "kills", kill_rank, 2 }, { "orderly closes", close_rank, 1 } } },
	{ ON_SHM | ON_ONE_RAIL, { { "exits", exit_rank, 1 } } },
	{ ON_SHM | ON_ONE_RAIL | ON_RAILS,
	  { { "remappings", remap, 1 }, { "holes", make_hole, 1 } } },
	{ ON_SHM | ON_ONE_RAIL | ON_RAILS, { { "long stops", stop_rank, 1 } } },
	{ ON_ONE_RAIL | ON_RAILS, { { "breaks", break_connections, 1 } } },
	{ ON_ONE_RAIL, { { "short pulls", pull_briefly, 6 }, { "long pulls", pull_for_long, 1 } } },
	{ ON_RAILS,
	  { { "cuts", outage_cut, 3 },
	    { "silences", outage_silence, 3 },
	    { "losses of every rail", outage_of_every_rail, 2 },
	    { "ports set down", outage_disable, 1 },
	    { "flaps", outage_flap, 1 } } },
};

static bool takes_part(const struct actor *actor)
{
	return actor->settings & (chaos.rails ? ON_RAILS : chaos.is_shm ? ON_SHM : ON_ONE_RAIL);
}

/* A kind that has yet to bite comes first, and keeps the run going. */
static struct fault *choose_fault(struct actor *actor)
{
	struct fault *fault, *choice = NULL;
	unsigned int weight = 0;

	for (fault = actor->faults; fault->weight; fault++) {
		if (!fault->bitten)
			return fault;
		weight += fault->weight;
		if (rig_random(&actor->random) % weight < fault->weight)
			choice = fault;
	}
	return chaos_now() < chaos.duration ? choice : NULL;
}

/* Outages follow each other closely, since a run waits for all five kinds. */
static uint32_t longest_pause(const struct actor *actor)
{
	return chaos.timeout / (actor->settings == ON_RAILS ? 16 : 2);
}

static void *act(void *argument)
{
	struct actor *actor = argument;
	struct fault *fault;

	while (sleep_up_to(longest_pause(actor), &actor->random), (fault = choose_fault(actor))) {
		int victim = (int)(rig_random(&actor->random) % RANKS);

		rig_check(fault->bitten || fault->inflicted < TRIES_MIN ||
				  chaos_now() < 2 * chaos_patience(),
			  "%s never bite", fault->name);
		while (atomic_exchange(&chosen[victim], true))
			victim = (victim + 1) % RANKS;
		if (chaos.verbose)
			printf("%u ms: %s, rank %d; %" PRIu64 " messages so far\n", chaos_now(),
			       fault->name, victim, ledger_tally(TALLY_MESSAGES));
		fault->inflicted++;
		fault->bitten += fault->inflict(victim, &actor->random);
		chosen[victim] = false;
	}
	return NULL;
}

void faults_inflict(void)
{
	uint64_t random = chaos.seed;

	for (struct actor *actor = actors; actor < actors + RIG_COUNT(actors); actor++) {
		actor->random = rig_random(&random);
		if (takes_part(actor))
			rig_ok(pthread_create(&actor->thread, NULL, act, actor));
	}
	for (struct actor *actor = actors; actor < actors + RIG_COUNT(actors); actor++) {
		if (takes_part(actor))
			rig_ok(pthread_join(actor->thread, NULL));
	}
}

void faults_report(void)
{
	for (struct actor *actor = actors; actor < actors + RIG_COUNT(actors); actor++) {
		for (struct fault *fault = actor->faults; fault->weight; fault++) {
			if (fault->inflicted)
				printf("%s: %zu, of which %zu bit\n", fault->name, fault->inflicted,
				       fault->bitten);
		}
	}
}
