/* Memory that the device may not pin still works. */
#include "rig/lab.h"

static void exercise_by_messages(struct rig *rig, const struct rig_remote *region)
{
	enum {
		SIZE = 512 << 10
	};
	struct lab_word word = { &rig->ep, region, 0 };
	struct lab_word end = { &rig->ep, region, region->size - SIZE };
	char *sent = rig_alloc(SIZE), *back = rig_alloc(SIZE);

	for (uint64_t i = 0; i < 4; i++) {
		rig_equal(lab_fetch(word, FI_SUM, 1), i);
		rig_equal(lab_read(word), i + 1);
	}
	rig_fill(sent, SIZE, 3);
	lab_post_write(end, sent, SIZE, FI_DELIVERY_COMPLETE);
	rig_done(&rig->ep, sent);
	rig_expect(rig, region, end.offset, sent, SIZE);
	lab_post_read(end, back, SIZE);
	rig_done(&rig->ep, back);
	rig_same(back, sent, SIZE);
	rig_equal(rig_counter(&rig->ep, "rma_nic"), 0);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
	free(sent);
	free(back);
}

static void expect_advice(struct rig *rig, void *unused)
{
	rig_equal(times_said("raise ulimit -l"), 1);
}

static void limit_to_8_mib(struct rig *rig)
{
	lab_limit_locked_memory(8 << 20);
}

RIG_TEST(memlock, a_region_past_the_usual_limit_works_by_messages, .prepare = limit_to_8_mib,
	 .ep.window_size = 4096)
{
	struct rig_remote large =
		rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 16 << 20 });

	exercise_by_messages(rig, &large);
	rig_equal(rig_remote_counter(rig, rig->target, "regions_unpinned"), 1);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
	lab_borrow(lab_word(rig, 0));
	rig_remote_close(rig, &large);
	rig_equal(times_said("weft:"), 0);
	rig_call(rig, rig->target, expect_advice, NULL, 0);
}

static void limit_to_64_kib(struct rig *rig)
{
	lab_limit_locked_memory(64 << 10);
	setenv("FI_WEFT_LINKS", "self,rc,tcp", 1);
}

RIG_TEST(memlock, a_tiny_limit_costs_only_speed, .prepare = limit_to_64_kib)
{
	exercise_by_messages(rig, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
	expect_advice(rig, NULL);
}

static void limit_datagrams_to_64_kib(struct rig *rig)
{
	lab_limit_locked_memory(64 << 10);
	setenv("FI_WEFT_LINKS", "self,ud", 1);
}

RIG_TEST(memlock, a_tiny_limit_leaves_ud_a_few_buffers, .prepare = limit_datagrams_to_64_kib)
{
	exercise_by_messages(rig, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), 1);
}
