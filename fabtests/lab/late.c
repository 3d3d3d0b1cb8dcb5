/* One side does not look at its completions for a while, as if it had lost its CPU. */
#include "rig/lab.h"

#define COUNTED .ep.caps = (ALL_CLASSES | FI_RMA_EVENT)

static struct fid_cntr *counter;

/* Without flags it is the region's. */
static int bind_to(struct rig *rig, uint64_t flags)
{
	return flags ? fi_ep_bind(rig->ep.fid, &counter->fid, flags) :
		       fi_mr_bind(rig->ep.window.mr, &counter->fid, FI_REMOTE_WRITE);
}

static void bind_counter(struct rig *rig, void *flags)
{
	counter = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	rig_ok(bind_to(rig, *(uint64_t *)flags));
}

static void access_unaware(struct rig *rig, uint64_t flags)
{
	struct word_op words[OP_KINDS];
	uint64_t on_nic;

	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	rig_call(rig, rig->target, bind_counter, &flags, sizeof(flags));
	on_nic = rig_counter(&rig->ep, "rma_nic") + rig_counter(&rig->ep, "atomic_nic");
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		op_post(&rig->ep, op_word(&words[kind], kind, rig->remote, kind * WORD, 7));
	rig_equal(rig_counter(&rig->ep, "rma_nic") + rig_counter(&rig->ep, "atomic_nic"),
		  on_nic + OP_KINDS);
	interposer_hold_completions(false);
	rig_drain(&rig->ep, OP_KINDS);
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		rig_equal(peek_word(rig, rig->remote, kind * WORD), kind == OP_READ ? 0 : 7);
}

static void count_late_peer(struct rig *rig, uint64_t flags, uint64_t expected)
{
	if (rig->rank == 0)
		access_unaware(rig, flags);
	rig_barrier(rig);
	if (rig->rank == rig->target)
		rig_equal(fi_cntr_read(counter), expected);
	release_bindings(rig);
	rig_close(counter);
}

RIG_TEST_ALL(late, peers_are_counted_on_a_region, COUNTED)
{
	count_late_peer(rig, 0, OP_KINDS - 1);
}

RIG_TEST_ALL(late, peers_are_counted_on_an_endpoint, COUNTED)
{
	count_late_peer(rig, FI_REMOTE_READ | FI_REMOTE_WRITE, OP_KINDS);
}

/* Were it unpinned, the peer could break the queue pair, and leave the add's fate unknown. */
RIG_TEST_ALL(late, offloads_of_its_owner_keep_a_region_pinned, .env = SHORT_TIMEOUT)
{
	struct lab_word word = { &rig->ep, &rig->ep.peer[!rig->rank], 0 };
	struct fid *mr = &rig->ep.window.mr->fid;
	uint64_t fetched;

	lab_borrow(word);
	rig_barrier(rig);
	if (rig->rank != 0)
		return;
	interposer_hold_completions(true);
	lab_post_add_one(word, &fetched);
	rig_equal(fi_close(mr), -FI_EBUSY);
	interposer_hold_completions(false);
	rig_done(&rig->ep, &fetched);
	rig_ok(fi_close(mr));
	rig->ep.window.mr = NULL;
}

/* Neither call polls the endpoint, so the service thread must find the add's end. */
RIG_TEST_ALL(late, polls_of_its_owner_hold_up_neither_a_bind_nor_a_close_of_a_region, COUNTED)
{
	struct lab_word word = { &rig->ep, &rig->ep.peer[!rig->rank], 0 };
	uint64_t fetched, events;

	counter = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	for (int closes = 0; closes < 2; closes++) {
		struct rig_region region;
		struct rig_remote others;

		rig_region_open(&region, &rig->ep,
				(struct rig_region_options){ 4096, .key = 1 + closes });
		/* Both ranks use the same key. */
		others = rig_region_describe(&region);
		others.addr = word.region->addr;
		rig_barrier(rig);
		lab_borrow(rig->rank ? (struct lab_word){ &rig->ep, &others, 0 } : word);
		rig_barrier(rig);
		if (rig->rank == 0) {
			events = rig_counter(&rig->ep, "background_events");
			lab_post_add_one(word, &fetched);
			if (closes)
				rig_region_close(&region);
			else
				rig_ok(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_WRITE));
			rig_true(rig_counter(&rig->ep, "background_events") > events);
			rig_done(&rig->ep, &fetched);
		}
		rig_barrier(rig);
		rig_region_close(&region);
	}
	close_fid(counter);
}

static void write_to_rank_0(struct rig *rig, void *unused)
{
	lab_write((struct lab_word){ &rig->ep, &rig->ep.peer[0], 0 }, 1);
}

/* While its own add is unfinished, a rank cannot take its rkey from the peer. The bind may be tried again. */
static void bind_behind_an_offload(struct rig *rig)
{
	struct lab_word word = { &rig->ep, &rig->ep.peer[!rig->rank], 0 };
	uint64_t flags = *(const uint64_t *)rig->options.arg, fetched;

	lab_borrow(word);
	rig_barrier(rig);
	if (rig->rank == 0) {
		interposer_hold_completions(true);
		lab_post_add_one(word, &fetched);
		counter = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
		rig_equal(bind_to(rig, flags), -FI_EBUSY);
		/* Nothing has kept hold of it. */
		close_fid(counter);
		interposer_hold_completions(false);
		rig_done(&rig->ep, &fetched);
		bind_counter(rig, &flags);
		rig_call(rig, rig->target, write_to_rank_0, NULL, 0);
		cntr_await(counter, 1);
	}
	release_bindings(rig);
	rig_close(counter);
}

#define BINDING(flags)                                                                           \
	COUNTED, .env = SHORT_TIMEOUT, .ep.progress = FI_PROGRESS_AUTO, .arg = &(const uint64_t) \
	{                                                                                        \
		flags                                                                            \
	}

RIG_TEST_CASE(late, offloads_of_its_owner_keep_a_counter_off_a_region, bind_behind_an_offload,
	      BINDING(0))
RIG_TEST_CASE(late, offloads_of_an_endpoint_keep_a_counter_off_it, bind_behind_an_offload,
	      BINDING(FI_REMOTE_WRITE))
