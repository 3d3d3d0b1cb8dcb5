/* What a dead peer or a refusal must not do to other operations. */
#include "rig/lab.h"

RIG_TEST(faults, a_request_that_a_dead_peer_had_acknowledged_fails, .env = SHORT_TIMEOUT)
{
	struct lab_word word = lab_word(rig, 0);
	struct fi_cq_err_entry entry;
	uint32_t fetched;
	uint64_t value;

	lab_borrow(word);
	rig_stop(rig, rig->target);
	/* The read completes behind the message, so the send queue is then empty. */
	lab_post_add_one32(word, &fetched);
	lab_post_read(word, &value, sizeof(value));
	rig_done(&rig->ep, &value);
	rig_kill(rig, rig->target);

	entry = rig_next(&rig->ep);
	rig_true(entry.op_context == &fetched && entry.err);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 1);
}

RIG_TEST(faults, order_holds_when_a_full_send_queue_is_refused,
	 .ep.order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
{
	struct rig_remote closed =
		rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 4096 });
	struct lab_word stale = { &rig->ep, &closed, 0 }, word = lab_word(rig, 0);
	uint64_t refused, fetched[200];

	lab_borrow(word);
	lab_borrow(stale);
	interposer_hold_completions(true);
	rig_remote_close(rig, &closed);
	lab_post_add_one(stale, &refused);
	for (size_t i = 0; i < RIG_COUNT(fetched); i++)
		lab_post_add_one(word, &fetched[i]);
	interposer_hold_completions(false);

	rig_failed(&rig->ep, &refused, FI_EKEYREJECTED);
	rig_drain(&rig->ep, RIG_COUNT(fetched));
	for (size_t i = 0; i < RIG_COUNT(fetched); i++)
		rig_equal(fetched[i], i);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 1);
}

/* After a loss, their acknowledgement could be taken for the read's answer. */
RIG_TEST(faults, on_soft_roce_nothing_that_modifies_memory_passes_a_read,
	 .env = "WEFT_LAB_VENDOR=true")
{
	const uint64_t value = 1;
	uint64_t seen, fetched, adds;

	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	lab_post_read(lab_word(rig, 0), &seen, sizeof(seen));
	lab_post_write(lab_word(rig, 8), &value, sizeof(value), 0);
	adds = interposer_peer_counts().fetch_adds;
	lab_post_add_one(lab_word(rig, 16), &fetched);
	/* The write is fenced, and the add waits in weft. */
	rig_equal(interposer_peer_counts().fenced, 1);
	rig_equal(interposer_peer_counts().fetch_adds, adds);
	interposer_hold_completions(false);
	rig_drain(&rig->ep, 3);
	rig_equal(interposer_peer_counts().fetch_adds, adds + 1);
}
