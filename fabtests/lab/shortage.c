/* A device that has too little of something. */
#include <signal.h>
#include "rig/lab.h"

static void allow_tcp(struct rig *rig)
{
	setenv("FI_WEFT_LINKS", "rc,tcp", 1);
	setenv("WEFT_LAB_MAX_SRQ_WR", "23", 1);
	keep_stderr();
}

/* Between two new endpoints, the first of which has that domain. */
static void expect_link(const char *domain, const char *counter)
{
	struct rig_remote window;
	struct rig_ep eps[2];

	lab_open(&eps[0], 0);
	lab_open(&eps[1], 1);
	rig_check(!strcmp(eps[0].info->domain_attr->name, domain), "the first domain is %s",
		  eps[0].info->domain_attr->name);
	window = rig_insert_ep(&eps[0], &eps[1]);
	op_works(&eps[0], &window);
	rig_equal(rig_counter(&eps[0], counter), 1);
	rig_equal(rig_counter(&eps[0], "peers_lost"), 0);
	rig_ep_close(&eps[0]);
	rig_ep_close(&eps[1]);
}

RIG_TEST(shortage, a_device_that_falls_short_costs_only_itself, ALONE, .prepare = allow_tcp)
{
	rig_note("no RC");
	setenv("WEFT_LAB_NO_RC", "rxe1", 1);
	expect_link("rxe0", "peers_tcp");
	unsetenv("WEFT_LAB_NO_RC");

	rig_note("no access");
	setenv("WEFT_LAB_NO_OPEN", "rxe0", 1);
	expect_link("rxe1", "peers_rc");
	unsetenv("WEFT_LAB_NO_OPEN");
	rig_equal(times_said("weft:"), 0);

	/* With one, it is the listener that has none. */
	for (int count = 0; count < 2; count++) {
		rig_note("%d queue pairs", count);
		setenv("WEFT_LAB_MAX_QPS", count ? "1" : "0", 1);
		expect_link("rxe0", "peers_tcp");
		rig_equal(times_said("out of queue pairs"), 1);
	}
}

RIG_TEST(shortage, each_context_has_its_own_thread_domain_until_they_run_out, ALONE,
	 .prepare = allow_tcp)
{
	enum {
		CONTEXTS = 4,
		DOMAINS = 3
	};
	struct fid_ep *scalable, *contexts[CONTEXTS];
	struct rig_remote window;
	struct rig_ep ep, peer;
	struct fi_info *info;

	lab_open(&ep, 0);
	lab_open(&peer, 1);
	window = rig_insert_ep(&ep, &peer);
	/* The peer's link, and this endpoint's own, are made while the device has none. */
	op_works(&ep, &window);
	setenv("WEFT_LAB_THREAD_DOMAINS", "3", 1);

	info = fi_dupinfo(ep.info);
	info->ep_attr->tx_ctx_cnt = CONTEXTS;
	rig_ok(fi_scalable_ep(ep.domain, info, &scalable, NULL));
	rig_ok(fi_scalable_ep_bind(scalable, &ep.av->fid, 0));
	rig_ok(fi_enable(scalable));
	for (unsigned int i = 0; i < CONTEXTS; i++) {
		struct rig_ep through = ep;

		rig_ok(fi_tx_context(scalable, (int)i, NULL, &contexts[i], NULL));
		rig_ok(fi_ep_bind(contexts[i], &ep.cq->fid, FI_TRANSMIT));
		rig_ok(fi_enable(contexts[i]));
		through.fid = contexts[i];
		lab_borrow((struct lab_word){ &through, &window, 0 });
		rig_equal(interposer_thread_domains().used, i < DOMAINS ? i + 1 : DOMAINS);
		rig_equal(interposer_thread_domains().shared, 0);
	}
	for (int i = 0; i < CONTEXTS; i++)
		close_fid(contexts[i]);
	close_fid(scalable);
	rig_equal(interposer_alive(INTERPOSER_THREAD_DOMAINS), 0);
	rig_equal(interposer_alive(INTERPOSER_PARENT_DOMAINS), 0);
	fi_freeinfo(info);
	rig_ep_close(&ep);
	rig_ep_close(&peer);
}

/*
 * Rank 0 has 6 send buffers. The devices of the three ranks that stop hold 6 receives, which as many
 * further endpoints fill. From then on a message to them keeps its buffer.
 */
static void few_buffers(struct rig *rig)
{
	setenv("WEFT_LAB_MAX_SRQ_WR", rig->rank ? "48" : "11", 1);
	if (rig->rank && rig->rank != rig->target)
		setenv("WEFT_LAB_SRQ_HOLDS", "6", 1);
	setenv("FI_WEFT_TIMEOUT", "1h", 1);
}

RIG_TEST(shortage, stuck_peers_leave_buffers_for_the_others, .ranks = 5, .prepare = few_buffers,
	 .ep.window_size = 4096)
{
	enum {
		STUCK = 3,
		FILLERS = 6,
		ADDS = 4,
		COUNT = 256
	};
	static uint32_t ones[COUNT], results[STUCK][ADDS][COUNT], small[STUCK][FILLERS],
		last[COUNT];
	struct rig_remote filled[STUCK][FILLERS];
	struct rig_ep fillers[FILLERS];

	lab_read(lab_word(rig, 0));
	for (int i = 0; i < STUCK; i++)
		lab_read((struct lab_word){ &rig->ep, &rig->ep.peer[1 + i], 0 });
	for (int j = 0; j < FILLERS; j++) {
		lab_open(&fillers[j], 0);
		for (int i = 0; i < STUCK; i++) {
			filled[i][j] = rig_insert_rank(&fillers[j], 1 + i);
			lab_read((struct lab_word){ &fillers[j], &filled[i][j], 0 });
		}
	}
	for (int i = 0; i < STUCK; i++) {
		rig_stop(rig, 1 + i);
		for (int j = 0; j < FILLERS; j++)
			lab_post_add_one32((struct lab_word){ &fillers[j], &filled[i][j], 0 },
					   &small[i][j]);
	}
	for (int i = 0; i < STUCK; i++) {
		struct lab_word word = { &rig->ep, &rig->ep.peer[1 + i], 8 };

		for (int j = 0; j < ADDS; j++)
			lab_post_fetch(word, FI_UINT32, FI_SUM, COUNT, ones, results[i][j]);
	}

	for (int i = 0; i < 8; i++) {
		lab_post_fetch(lab_word(rig, 0), FI_UINT32, FI_SUM, COUNT, ones, last);
		rig_done(&rig->ep, last);
	}
	for (int i = 0; i < STUCK; i++)
		rig_resume(rig, 1 + i);
	rig_drain(&rig->ep, (size_t)STUCK * ADDS);
	for (int j = 0; j < FILLERS; j++) {
		rig_drain(&fillers[j], STUCK);
		rig_ep_close(&fillers[j]);
	}
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}
