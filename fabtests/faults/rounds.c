/* Connecting, transferring and closing, WEFT_TEST_ROUNDS times, leaves nothing behind. */
#include <stdio.h>
#include "rig/census.h"

#define ROUNDS_FULL 10000
#define ROUNDS_USUAL 200
#define WARM_UP 6
#define LARGE 270001
/* A leak is a block of at least 32 bytes, each round or every other one. */
#define HEAP_SLACK 256

#define TWO_SIDES                                                                                 \
	.ranks = 2, .bare = true, .shared_window = true, .timeout = 3600, .ep.caps = ALL_CLASSES, \
	.ep.window_size = 128 * KIB

static void transfer(struct rig *rig, unsigned int round)
{
	static char out[LARGE], in[LARGE];
	struct rig_ep *ep = &rig->ep;
	const struct rig_remote *other = &ep->peer[!rig->rank];
	int caller = (int)round % 2;

	rig_fill(out, LARGE, caller);
	if (rig->rank == caller) {
		op_works(ep, other);
		rig_post(ep, fi_send(ep->fid, out, LARGE, NULL, other->addr, out));
		rig_done(ep, out);
		rig_true(rig_counter(ep, rig_peers_counter(rig->link)) > 0);
	} else {
		/* The first early message makes a pool that stays, so it comes in the warm-up. */
		rig_while(round < 2 && !rig_counter(ep, "unexpected"))
			rig_idle();
		rig_ok(fi_recv(ep->fid, in, LARGE, NULL, FI_ADDR_UNSPEC, in));
		rig_done(ep, in);
		rig_same(in, out, LARGE);
	}
}

static void run_round(struct rig *rig, unsigned int round, bool stays)
{
	struct rig_ep *ep = &rig->ep;

	rig_note("round %u", round);
	if (!ep->fid)
		rig_ep_open(ep, &rig->options.ep);
	rig_connect(rig, ep);
	transfer(rig, round);
	rig_barrier(rig);
	if (!stays) {
		rig_ep_close(ep);
		return;
	}
	rig_await(rig_counter(ep, "peers_lost") > round);
	/* weft's thread may still be freeing that peer, under the lock that this call takes. */
	rig_ok(fi_cancel(&ep->fid->fid, rig));
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_ok(fi_av_remove(ep->av, &ep->peer[rank].addr, 1, 0));
}

/* The kernel's count of both ranks' verbs objects, once the spare queue pairs have gone. */
static void count_in_kernel(struct rig *rig, char text[TEXT_MAX])
{
	FILE *listing;

	text[0] = '\0';
	if (rig->link < RIG_RC)
		return;
	rig_while(rig->ep.fid &&rig_counter(&rig->ep, "qp_dead"))
		usleep(10000);
	rig_barrier(rig);
	if (rig->rank == 0) {
		/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
		listing = popen("rdma resource show", "r");
		rig_true(listing);
		text[fread(text, 1, TEXT_MAX - 1, listing)] = '\0';
		rig_ok(pclose(listing));
		rig_true(strstr(text, " qp "));
	}
	rig_barrier(rig);
}

static void run_rounds(struct rig *rig, bool stays)
{
	unsigned int rounds =
		number_from("WEFT_TEST_ROUNDS", in_full() ? ROUNDS_FULL : ROUNDS_USUAL);
	static char kernel_before[TEXT_MAX], kernel_after[TEXT_MAX];
	struct census before;

	for (unsigned int round = 0; round < WARM_UP; round++)
		run_round(rig, round, stays);
	count_in_kernel(rig, kernel_before);
	before = census_take();
	for (unsigned int round = WARM_UP; round < WARM_UP + rounds; round++)
		run_round(rig, round, stays);
	count_in_kernel(rig, kernel_after);
	rig_check(!strcmp(kernel_after, kernel_before), "the kernel had\n%sand has\n%s",
		  kernel_before, kernel_after);
	census_expect(&before, stays ? HEAP_SLACK : 0);
	if (stays)
		rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), WARM_UP + rounds);
}

RIG_TEST_ALL(rounds, with_fresh_endpoints_leave_nothing, TWO_SIDES)
{
	run_rounds(rig, false);
}

/* An open domain's cache may hold a pin of either buffer, or not. The test above covers its pins. */
RIG_TEST_ALL(rounds, with_one_side_that_stays_leave_nothing, TWO_SIDES,
	     .env = "FI_WEFT_PIN_CACHE=0")
{
	run_rounds(rig, rig->rank == rig->target);
}
