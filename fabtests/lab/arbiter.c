/* Who arbitrates a word, for each kind of device, setting and memory. */
#include "rig/lab.h"

enum arbiter {
	HELD,	  /* the CPU alone */
	LENT,	  /* the NIC alone: all else takes the loopback */
	COHERENT, /* both */
};

/* Runs in the target. */
static void add_as_owner(struct rig *rig, void *value)
{
	*(uint64_t *)value = lab_fetch(lab_word(rig, 0), FI_SUM, *(uint64_t *)value);
}

static uint64_t loopbacks(struct rig *rig)
{
	return rig_remote_counter(rig, rig->target, "atomic_loopback");
}

static void check_policy(struct rig *rig)
{
	enum {
		ROUNDS = 10
	};
	const enum arbiter arbiter = *(const enum arbiter *)rig->options.arg;
	const uint64_t on_nic = arbiter == HELD ? 0 : 3 * ROUNDS, total = 1005;
	struct lab_word word = lab_word(rig, 0);
	struct interposer_counts posted;
	uint64_t before, value = 5;
	uint32_t narrow;

	if (rig->rank != 0)
		return;
	rig_equal(lab_fetch(word, FI_SUM, 0), 0);
	for (uint64_t i = 0; i < ROUNDS; i++) {
		rig_equal(lab_fetch(word, FI_SUM, 1), 2 * i);
		rig_equal(lab_swap(word, 2 * i + 1, 2 * i + 2), 2 * i + 1);
		rig_equal(lab_fetch(word, FI_ATOMIC_READ, 0), 2 * i + 2);
	}
	posted = interposer_peer_counts();
	rig_equal(posted.fetch_adds + posted.compare_swaps, on_nic);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), on_nic);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), 1 + 3 * ROUNDS - on_nic);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), arbiter != HELD);

	before = loopbacks(rig);
	rig_equal(lab_fetch(word, FI_MAX, 1000), 2 * ROUNDS);
	rig_call(rig, rig->target, add_as_owner, &value, sizeof(value));
	rig_equal(value, 1000);
	/* Other sizes are the CPU's whatever the arbiter. */
	lab_post_add_one32(lab_word(rig, 8), &narrow);
	rig_done(&rig->ep, &narrow);
	rig_equal(loopbacks(rig), arbiter == LENT ? before + 2 : 0);
	rig_expect(rig, rig->remote, 0, &total, sizeof(total));

	rig_equal(lab_read(word), total);
	rig_equal(rig_counter(&rig->ep, "rma_nic"), 1);
}

#define ARBITER(which, settings) .arg = &(const enum arbiter){ which }, .env = (settings)

RIG_TEST_CASE(arbiter, an_ordinary_device_borrows, check_policy,
	      ARBITER(LENT, "WEFT_LAB_ATOMIC_CAP=hca"))
RIG_TEST_CASE(arbiter, a_device_without_atomics_emulates, check_policy,
	      ARBITER(HELD, "WEFT_LAB_ATOMIC_CAP=none"))
RIG_TEST_CASE(arbiter, a_coherent_device_needs_no_loopback, check_policy,
	      ARBITER(COHERENT, "WEFT_LAB_ATOMIC_CAP=glob"))
RIG_TEST_CASE(arbiter, a_refused_loopback_means_emulation, check_policy,
	      ARBITER(HELD, "WEFT_LAB_LOOPBACK=refuse"))
RIG_TEST_CASE(arbiter, a_failing_loopback_means_emulation, check_policy,
	      ARBITER(HELD, "WEFT_LAB_LOOPBACK=fail"))
RIG_TEST_CASE(arbiter, the_cpu_setting_never_lends, check_policy,
	      ARBITER(HELD, "FI_WEFT_ATOMICS=cpu"))
RIG_TEST_CASE(arbiter, the_nic_setting_needs_atomics, check_policy,
	      ARBITER(HELD, "FI_WEFT_ATOMICS=nic WEFT_LAB_ATOMIC_CAP=none"))
RIG_TEST_CASE(arbiter, shared_memory_stays_held, check_policy,
	      ARBITER(HELD, "WEFT_LAB_ATOMIC_CAP=hca"), .shared_window = true)
RIG_TEST_CASE(arbiter, shared_memory_is_lent_to_a_coherent_device, check_policy,
	      ARBITER(COHERENT, "WEFT_LAB_ATOMIC_CAP=glob"), .shared_window = true)
RIG_TEST_CASE(arbiter, shared_memory_is_lent_under_the_nic_setting, check_policy,
	      ARBITER(LENT, "FI_WEFT_ATOMICS=nic"), .shared_window = true)

static void take_initiators_atomics(struct rig *rig)
{
	if (rig->rank == 0)
		setenv("WEFT_LAB_ATOMIC_CAP", "none", 1);
}

RIG_TEST(arbiter, an_initiator_without_atomics_sends_messages, .prepare = take_initiators_atomics)
{
	for (uint64_t i = 0; i < 10; i++)
		rig_equal(lab_fetch(lab_word(rig, 0), FI_SUM, 1), i);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), 10);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
}

RIG_TEST(arbiter, overlapping_regions_share_it)
{
	struct rig_region_options options = { .memory = rig->remote->memory + 64, .size = 4096 };
	struct rig_remote inner = rig_remote_open(rig, rig->target, options);
	struct lab_word by_window = lab_word(rig, 64), by_inner = { &rig->ep, &inner, 0 };
	uint64_t before;

	lab_borrow(by_inner);
	before = loopbacks(rig);
	rig_equal(lab_fetch(by_inner, FI_SUM, 1), 0);
	rig_equal(lab_fetch(by_window, FI_BOR, 6), 1);
	rig_equal(loopbacks(rig), before + 1);

	/* The loan ends with its region. */
	rig_remote_close(rig, &inner);
	rig_equal(lab_fetch(by_window, FI_BOR, 8), 7);
	rig_equal(loopbacks(rig), before + 1);
}

RIG_TEST_ALL(arbiter, memory_lent_to_one_device_is_not_lent_to_the_other)
{
	enum {
		ADDS = 64
	};
	struct rig_ep_options options = rig->options.ep;
	uint64_t fetched[2 * ADDS];
	struct rig_ep second;
	struct lab_word by_first = lab_word(rig, 0);
	struct lab_word by_second = { &second, &second.peer[rig->target], 0 };

	options.domain++;
	options.window_memory = rig->ep.window.memory;
	rig_ep_open(&second, &options);
	rig_connect(rig, &second);
	if (rig->rank == 0) {
		lab_borrow(by_first);
		rig_equal(lab_fetch(by_second, FI_SUM, 0), 0);
		for (int i = 0; i < ADDS; i++) {
			lab_post_add_one(by_first, &fetched[i]);
			lab_post_add_one(by_second, &fetched[ADDS + i]);
		}
		rig_drain(&rig->ep, ADDS);
		rig_drain(&second, ADDS);
		lab_expect_each_once(fetched, RIG_COUNT(fetched), 0);
		rig_equal(rig_counter(&rig->ep, "atomic_nic"), 1 + ADDS);
		rig_equal(rig_counter(&second, "atomic_nic"), 0);
	}
	rig_barrier(rig);
	if (rig->rank == rig->target) {
		rig_equal(lab_fetch(by_second, FI_SUM, 1), 2 * ADDS);
		rig_equal(rig_counter(&second, "loans"), 0);
		rig_equal(rig_counter(&second, "atomic_loopback"), 1 + ADDS + 1);
	}
	rig_barrier(rig);
	rig_ep_close(&second);
}
