/* Ends of all kinds: closes under fire, exits, and the death of the device. */
#include "rig/census.h"
#include "rig/lab.h"

enum {
	ADDS = 16
};

static void prepare(struct rig *rig)
{
	setenv("WEFT_LAB_EVENTS", "yes", 1);
	setenv("WEFT_LAB_THREAD_DOMAINS", "2", 1);
	setenv("WEFT_LAB_MAX_SRQ_WR", "8", 1);
}

/* Takes any open object each time. Those that others still need must refuse. */
static void close_in_random_order(struct rig_ep eps[2], uint64_t *state)
{
	struct fid *open[12];
	size_t count = 0;

	for (struct rig_ep *ep = eps; ep < eps + 2; ep++) {
		struct fid *own[] = { &ep->fid->fid, &ep->window.mr->fid, &ep->cq->fid,
				      &ep->av->fid,  &ep->domain->fid,	  &ep->fabric->fid };

		for (size_t i = 0; i < RIG_COUNT(own); i++)
			open[count++] = own[i];
	}
	while (count) {
		size_t index = rig_random(state) % count;
		int err;

		if (rig_random(state) % 8 == 0)
			interposer_break_peers();
		if (rig_random(state) % 8 == 0)
			interposer_raise(IBV_EVENT_PORT_ACTIVE);
		err = fi_close(open[index]);
		rig_check(!err || err == -FI_EBUSY, "closing gave \"%s\"", fi_strerror(-err));
		if (!err)
			open[index] = open[--count];
	}
	for (struct rig_ep *ep = eps; ep < eps + 2; ep++) {
		*ep = (struct rig_ep){ .info = ep->info, .window = ep->window, .next = ep->next };
		ep->window.mr = NULL;
		rig_ep_close(ep);
	}
}

static void close_under_fire(uint64_t seed)
{
	static struct word_op words[2][ADDS];
	struct rig_remote windows[2];
	struct rig_ep eps[2];

	rig_note("seed %llu", (unsigned long long)seed);
	for (int i = 0; i < 2; i++)
		rig_ep_open(&eps[i], &(struct rig_ep_options){ .domain = i,
							       .progress = FI_PROGRESS_AUTO,
							       .window_size = 4096 });
	for (int i = 0; i < 2; i++) {
		windows[i] = rig_insert_ep(&eps[i], &eps[!i]);
		/* Every third time, even the handshake is still under way. */
		if (seed % 3 != 2)
			lab_borrow((struct lab_word){ &eps[i], &windows[i], 0 });
	}
	for (int i = 0; i < 2 * ADDS; i++) {
		struct op *op = op_word(&words[i % 2][i / 2], rig_random(&seed) % OP_KINDS,
					&windows[i % 2], 0, 1);

		op_post(&eps[i % 2], op);
	}
	close_in_random_order(eps, &seed);
}

RIG_TEST(closing, in_any_order_with_work_in_flight_leaks_nothing, ALONE, .prepare = prepare)
{
	long alive[INTERPOSER_OBJECT_KINDS];
	struct census census;

	close_under_fire(0);
	census = census_take();
	lab_read_objects(alive);
	for (uint64_t seed = 1; seed < (in_full() ? 200 : 6); seed++) {
		close_under_fire(seed);
		lab_expect_objects(alive);
	}
	census_expect(&census, 1024);
}

RIG_TEST(closing, a_forked_child_that_exits_harms_nobody)
{
	uint64_t fetched[ADDS];
	pid_t child;

	lab_borrow(lab_word(rig, 0));
	for (int i = 0; i < ADDS; i++)
		lab_post_add_one(lab_word(rig, 0), &fetched[i]);
	child = fork();
	if (!child)
		exit(EXIT_SUCCESS);
	await_child(child);
	rig_drain(&rig->ep, ADDS);
	lab_expect_each_once(fetched, ADDS, 0);
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "reconnects") + rig_counter(&rig->ep, "peers_lost"), 0);
}

RIG_TEST(closing, a_fatal_event_ends_what_the_device_would_never_complete,
	 .env = "WEFT_LAB_EVENTS=yes FI_WEFT_LINKS=rc,tcp")
{
	struct rig_ep *ep = &rig->ep;
	uint64_t on_nic;
	uint32_t by_message;

	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	lab_post_add_one(lab_word(rig, 0), &on_nic);
	lab_post_add_one32(lab_word(rig, 8), &by_message);
	interposer_raise(IBV_EVENT_DEVICE_FATAL);
	rig_failed(ep, &by_message, FI_EIO);
	rig_failed(ep, &on_nic, FI_EIO);
	rig_equal(rig_counter(ep, "qp_active") + rig_counter(ep, "qp_dead"), 0);

	lab_write(lab_word(rig, 16), 3);
	rig_equal(rig_counter(ep, "peers_tcp"), 1);
	rig_ep_close(ep);
	rig_equal(interposer_alive(INTERPOSER_QPS), 0);
}
