/* A region closes while the initiator still holds its rkey, so the NIC refuses an access. */
#include "rig/lab.h"

enum access {
	WRITE,
	READ,
	ADD,
	ACCESSES
};

enum {
	KEY = 7,
	NEIGHBOURS = 4, /* of each kind */
	WIDE_AT = 0,
	NARROW_AT = 8,
	WRITTEN_AT = 64,
	OLD_VALUE = 111,
	NEW_VALUE = 222,
	WRITTEN_VALUE = 333,
};

/* At the same address in every rank, since they are forked. */
static _Alignas(4096) uint64_t old_memory[512], new_memory[512];

static struct rig_remote open_region(struct rig *rig, uint64_t *memory, uint64_t value)
{
	struct rig_region_options options = { .memory = memory, .size = 4096, .key = KEY };
	struct rig_remote region = rig_remote_open(rig, rig->target, options);

	rig_poke(rig, &region, 0, &value, sizeof(value));
	return region;
}

static void post_access(struct lab_word word, enum access access, uint64_t *value)
{
	*value = WRITTEN_VALUE;
	if (access == WRITE)
		lab_post_write(word, value, sizeof(*value), FI_DELIVERY_COMPLETE);
	else if (access == READ)
		lab_post_read(word, value, sizeof(*value));
	else
		lab_post_add_one(word, value);
}

/* Only the operation with this context may end with the error, and it must. */
static void await_all(struct rig *rig, int count, const void *context, int err)
{
	int found = 0;

	while (count--) {
		struct fi_cq_err_entry entry = rig_next(&rig->ep);

		found += entry.op_context == context;
		rig_equal(entry.err, entry.op_context == context ? err : 0);
	}
	rig_equal(found, 1);
}

static void initiate(struct rig *rig, enum access access, bool reuse_key)
{
	const uint64_t old_value = OLD_VALUE;
	const uint64_t new_value[ACCESSES] = { WRITTEN_VALUE, NEW_VALUE, NEW_VALUE + 1 };
	struct rig_remote closed = open_region(rig, old_memory, OLD_VALUE), reopened;
	struct lab_word stale = { &rig->ep, &closed, 0 }, wide = lab_word(rig, WIDE_AT);
	uint64_t value, fetched[2 * NEIGHBOURS];
	uint32_t narrow[NEIGHBOURS];

	lab_borrow(wide);
	lab_borrow(stale);
	/* The revocation arrives, but stays unread. */
	interposer_hold_completions(true);
	rig_remote_close(rig, &closed);
	if (reuse_key)
		reopened = open_region(rig, new_memory, NEW_VALUE);
	rig_barrier(rig);
	rig_barrier(rig);

	for (int i = 0; i < 2 * NEIGHBOURS; i++) {
		if (i == NEIGHBOURS)
			post_access(stale, access, &value);
		lab_post_add_one(wide, &fetched[i]);
	}
	for (int i = 0; i < NEIGHBOURS; i++)
		lab_post_add_one32(lab_word(rig, NARROW_AT), &narrow[i]);
	interposer_hold_completions(false);
	await_all(rig, 3 * NEIGHBOURS + 1, &value, reuse_key ? 0 : FI_EKEYREJECTED);
	lab_expect_each_once(fetched, RIG_COUNT(fetched), access * RIG_COUNT(fetched));
	rig_barrier(rig);

	rig_expect(rig, &closed, 0, &old_value, sizeof(old_value));
	if (reuse_key) {
		rig_equal(value, access == WRITE ? WRITTEN_VALUE : NEW_VALUE);
		rig_expect(rig, &reopened, 0, &new_value[access], sizeof(*new_value));
		rig_remote_close(rig, &reopened);
		/* The next round must not find this region's rkey. */
		lab_post_read(stale, &value, sizeof(value));
		rig_failed(&rig->ep, &value, FI_EKEYREJECTED);
	}
}

/* The other direction has messages in flight when the queue pair breaks. */
static void bystand(struct rig *rig, uint64_t round)
{
	struct lab_word narrow = { &rig->ep, &rig->ep.peer[0], NARROW_AT };
	struct lab_word written = { &rig->ep, &rig->ep.peer[0], WRITTEN_AT + 8 * round };
	const uint64_t value = WRITTEN_VALUE;
	uint32_t fetched[NEIGHBOURS];

	rig_barrier(rig);
	for (int i = 0; i < NEIGHBOURS; i++)
		lab_post_add_one32(narrow, &fetched[i]);
	lab_post_write(written, &value, sizeof(value), FI_DELIVERY_COMPLETE);
	rig_barrier(rig);
	rig_drain(&rig->ep, NEIGHBOURS + 1);
	rig_barrier(rig);
}

static void refuse_each_access(struct rig *rig, bool reuse_key)
{
	const uint64_t *window = (uint64_t *)rig->ep.window.memory;
	uint32_t narrow;

	for (enum access access = WRITE; access < ACCESSES; access++) {
		uint64_t refusals = rig_counter(&rig->ep, "nic_refusals");
		uint64_t reconnects = rig_counter(&rig->ep, "reconnects");

		rig_note("access %d", access);
		if (rig->rank == 0) {
			initiate(rig, access, reuse_key);
			rig_true(rig_counter(&rig->ep, "nic_refusals") > refusals);
			rig_true(rig_counter(&rig->ep, "reconnects") > reconnects);
			rig_equal(window[WRITTEN_AT / 8 + access], WRITTEN_VALUE);
		} else {
			bystand(rig, access);
		}
		rig_barrier(rig);
	}
	memcpy(&narrow, rig->ep.window.memory + NARROW_AT, sizeof(narrow));
	rig_equal(narrow, ACCESSES * NEIGHBOURS);
	rig_equal(window[WIDE_AT / 8], rig->rank == 0 ? 0 : ACCESSES * 2 * NEIGHBOURS);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
	rig_barrier(rig);
}

RIG_TEST_ALL(stale, an_access_to_a_closed_region_fails_alone)
{
	refuse_each_access(rig, false);
}

RIG_TEST_ALL(stale, an_access_under_a_reused_key_reaches_the_new_region)
{
	refuse_each_access(rig, true);
}
