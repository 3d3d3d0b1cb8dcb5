/*
 * More stuck peers than a sender has records or buffers. Rank 1 has all their endpoints, whose device
 * holds only two receives each. Rank 1 stops, and two endpoints of rank 2 fill those. A message from
 * rank 0 then stays in its send queue, as it would behind a cut cable.
 *
 * Rank 0 has 64 KiB left to lock when its link opens. With WEFT_TEST_PEERS there are that many peers,
 * and it has no limit.
 */
#include <signal.h>
#include "rig/lab.h"

enum {
	SENDER,
	CROWD,
	OTHER,
	PEERS_MAX = 512,
	FILLS = 2,
	COUNT = 256,
};

/* Each rank has the parts that it uses. */
static struct member {
	struct rig_ep ep;
	struct rig_remote window;
	uint32_t fills[FILLS], small, large[COUNT];
	uint64_t wide, returned;
} members[PEERS_MAX];

static struct card {
	char name[RIG_NAME_MAX];
	struct rig_remote window;
} cards[PEERS_MAX];

static struct rig_ep fillers[FILLS];
static struct rig_remote filled[FILLS][PEERS_MAX];
static size_t peers = 26;
static struct ibv_mr *ballast;

/* Takes all of the limit but 64 KiB. */
static void pin_ballast(void)
{
	static _Alignas(4096) char memory[MIB - 64 * KIB];
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);

	ibv_free_device_list(devices);
	lab_limit_locked_memory(MIB);
	ballast = ibv_reg_mr(ibv_alloc_pd(context), memory, sizeof(memory), 0);
	rig_true(ballast);
}

/* The link stays small, but can add receives for its peers. */
static void drop_ballast(void)
{
	struct ibv_context *context = ballast->context;
	struct ibv_pd *pd = ballast->pd;

	rig_ok(ibv_dereg_mr(ballast) || ibv_dealloc_pd(pd) || ibv_close_device(context));
}

static void prepare(struct rig *rig)
{
	const char *wanted = getenv("WEFT_TEST_PEERS");

	setenv("FI_WEFT_TIMEOUT", "1h", 1);
	if (wanted)
		peers = strtoul(wanted, NULL, 10);
	else if (rig->rank == SENDER)
		pin_ballast();
	/* It serves the crowd while it waits for a call. */
	if (rig->rank == SENDER)
		rig->options.ep.progress = FI_PROGRESS_AUTO;
	rig_true(peers <= PEERS_MAX);
	if (rig->rank != CROWD)
		return;
	setenv("WEFT_LAB_MAX_SRQ_WR", "11", 1);
	setenv("WEFT_LAB_SRQ_HOLDS", "2", 1);
}

static void open_crowd(struct rig *rig, void *argument)
{
	struct card *card = argument;

	for (struct member *member = members; member < members + peers; member++, card++) {
		lab_open(&member->ep, 1);
		memcpy(card->name, member->ep.name, sizeof(card->name));
		card->window = rig_region_describe(&member->ep.window);
	}
}

static void meet_crowd(struct rig *rig, void *argument)
{
	const struct card *card = argument;

	for (struct member *member = members; member < members + peers; member++, card++) {
		member->window = card->window;
		member->window.addr = rig_insert(&rig->ep, card->name);
		lab_post_add_one((struct lab_word){ &rig->ep, &member->window, 0 }, &member->wide);
	}
	rig_drain(&rig->ep, peers);
}

static void post_fills(size_t offset)
{
	for (size_t i = 0; i < FILLS; i++) {
		for (size_t j = 0; j < peers; j++)
			lab_post_add_one32((struct lab_word){ &fillers[i], &filled[i][j], offset },
					   &members[j].fills[i]);
	}
}

static void await_fills(void)
{
	for (size_t i = 0; i < FILLS; i++)
		rig_drain(&fillers[i], peers);
}

static void open_fillers(struct rig *rig, void *argument)
{
	const struct card *card = argument;

	for (size_t i = 0; i < FILLS; i++) {
		lab_open(&fillers[i], 0);
		for (size_t j = 0; j < peers; j++) {
			filled[i][j] = card[j].window;
			filled[i][j].addr = rig_insert(&fillers[i], card[j].name);
		}
	}
	post_fills(WORD + sizeof(uint32_t));
	await_fills();
}

static void fill_crowd(struct rig *rig, void *unused)
{
	post_fills(WORD);
}

static void drain_fills(struct rig *rig, void *unused)
{
	await_fills();
	for (size_t i = 0; i < FILLS; i++)
		rig_ep_close(&fillers[i]);
}

static void post_to_sender(struct rig *rig, void *name)
{
	for (struct member *member = members; member < members + peers; member++) {
		if (!member->window.size) {
			member->window = rig->ep.peer[SENDER];
			member->window.addr = rig_insert(&member->ep, name);
		}
		lab_post_add_one((struct lab_word){ &member->ep, &member->window, 0 },
				 &member->returned);
	}
}

static void drain_crowd(struct rig *rig, void *unused)
{
	for (struct member *member = members; member < members + peers; member++)
		rig_done(&member->ep, &member->returned);
}

static void check_and_close_crowd(struct rig *rig, void *unused)
{
	for (struct member *member = members; member < members + peers; member++) {
		const uint32_t *words = (const void *)member->ep.window.memory;

		rig_equal(words[0], 2);
		rig_equal(words[2], FILLS + 1);
		for (size_t i = 0; i < COUNT; i++)
			rig_equal(words[4 + i], i);
		rig_ep_close(&member->ep);
	}
}

/* The NIC's add may or may not be stuck behind a message, and must not be put in doubt. */
static void post_to(struct rig *rig, struct member *member, const uint32_t *operands)
{
	struct lab_word wide = { &rig->ep, &member->window, 0 };
	struct lab_word small = { &rig->ep, &member->window, WORD };
	struct lab_word large = { &rig->ep, &member->window, 2 * WORD };
	bool large_first = (member - members) % 4 != 1;

	if (large_first)
		lab_post_fetch(large, FI_UINT32, FI_SUM, COUNT, operands, member->large);
	lab_post_add_one32(small, &member->small);
	lab_post_add_one(wide, &member->wide);
	if (!large_first)
		lab_post_fetch(large, FI_UINT32, FI_SUM, COUNT, operands, member->large);
}

static void pass_stopped_crowd(struct rig *rig)
{
	struct lab_word other = { &rig->ep, &rig->ep.peer[OTHER], 0 };
	uint32_t operands[COUNT], found[COUNT];
	struct fi_cq_err_entry entry;
	size_t pending = 3 * peers;

	for (uint32_t i = 0; i < COUNT; i++)
		operands[i] = i;
	lab_read(other);
	if (ballast)
		drop_ballast();
	rig_call(rig, CROWD, open_crowd, cards, sizeof(cards));
	rig_call(rig, OTHER, open_fillers, cards, sizeof(cards));
	meet_crowd(rig, cards);
	rig_call(rig, CROWD, post_to_sender, rig->ep.name, sizeof(rig->ep.name));
	rig_await(rig_watch_word(rig->ep.window.memory) == peers);
	rig_call(rig, CROWD, drain_crowd, NULL, 0);
	rig_stop(rig, CROWD);
	rig_call(rig, OTHER, fill_crowd, NULL, 0);
	for (size_t i = 0; i < peers; i++)
		post_to(rig, &members[i], operands);

	for (uint32_t round = 0; round < 8; round++) {
		lab_post_fetch(other, FI_UINT32, FI_SUM, COUNT, operands, found);
		for (; (entry = rig_next(&rig->ep)).op_context != found; pending--)
			rig_equal(entry.err, 0);
		rig_equal(entry.err, 0);
		rig_equal(found[1], round);
	}
	rig_resume(rig, CROWD);
	/* Their NIC adds meet queue pairs that are gone, before the reconnects have told them so. */
	rig_call(rig, CROWD, post_to_sender, rig->ep.name, sizeof(rig->ep.name));
	rig_drain(&rig->ep, pending);
	rig_call(rig, CROWD, drain_crowd, NULL, 0);
	rig_equal(rig_watch_word(rig->ep.window.memory), 2 * peers);
	rig_call(rig, OTHER, drain_fills, NULL, 0);
	for (size_t i = 0; i < peers; i++)
		rig_equal(members[i].wide, 1);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
	rig_call(rig, CROWD, check_and_close_crowd, NULL, 0);
}

RIG_TEST(stopped, peers_on_rc_hold_up_no_other, .ranks = 3, .prepare = prepare,
	 .ep.window_size = 4096)
{
	pass_stopped_crowd(rig);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), peers + 1);
	rig_true(rig_counter(&rig->ep, "reconnects") > 0);
}

static void prepare_datagrams(struct rig *rig)
{
	peers = 6;
	prepare(rig);
	setenv("FI_WEFT_LINKS", "self,ud", 1);
}

RIG_TEST(stopped, peers_on_ud_hold_up_no_other, .ranks = 3, .prepare = prepare_datagrams,
	 .ep.window_size = 4096)
{
	pass_stopped_crowd(rig);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), peers + 1);
}
