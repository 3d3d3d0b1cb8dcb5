/* What becomes of dead queue pairs, and what a live one costs. */
#include <stdio.h>
#include "rig/census.h"
#include "rig/lab.h"

enum {
	SPARES_MAX = 16,
	PEERS = SPARES_MAX + 2,
	IDLE_PEER_BYTES = 4096,
};

/* Further endpoints of the target, which reach its window too. */
static struct fid_ep *peers[PEERS];

static void open_peer(struct rig *rig, void *name)
{
	size_t size = RIG_NAME_MAX, index = 0;

	while (peers[index])
		index++;
	peers[index] = endpoint_open(&rig->ep, rig->ep.cq);
	rig_ok(fi_enable(peers[index]));
	rig_ok(fi_getname(&peers[index]->fid, name, &size));
}

static void close_peers(struct rig *rig, void *unused)
{
	for (size_t i = 0; i < PEERS && peers[i]; i++) {
		rig_close(peers[i]);
	}
}

static struct rig_remote new_peer(struct rig *rig)
{
	struct rig_remote remote = *rig->remote;
	char name[RIG_NAME_MAX];

	rig_call(rig, rig->target, open_peer, name, sizeof(name));
	remote.addr = rig_insert(&rig->ep, name);
	lab_borrow((struct lab_word){ &rig->ep, &remote, 0 });
	return remote;
}

static void expect_counts(struct rig_ep *ep, uint64_t active, uint64_t dead)
{
	rig_await(rig_counter(ep, "qp_active") == active);
	rig_await(rig_counter(ep, "qp_dead") == dead);
	rig_equal(rig_counter(ep, "qp_created") - rig_counter(ep, "qp_destroyed"), active + dead);
}

static void prepare(struct rig *rig)
{
	setenv("WEFT_LAB_EVENTS", "yes", 1);
	setenv("FI_WEFT_TIMEOUT", "1h", 1);
	/* The target's many links then have few buffers, and are quick to make. */
	if (rig->rank == rig->target)
		setenv("WEFT_LAB_MAX_SRQ_WR", "8", 1);
}

RIG_TEST(reuse, idle_peers_are_cheap_and_a_few_of_their_queue_pairs_serve_again, .prepare = prepare,
	 .ep.window_size = 4096)
{
	struct rig_ep *ep = &rig->ep;
	struct rig_remote remote;
	uint64_t lost = PEERS;
	size_t heap, each;

	new_peer(rig);
	heap = census_take().heap;
	for (int i = 1; i < PEERS; i++)
		new_peer(rig);
	each = (census_take().heap - heap) / (PEERS - 1);
	rig_check(each && each <= IDLE_PEER_BYTES, "an idle peer takes %zu bytes", each);
	printf("an idle rc peer takes %zu bytes\n", each);
	expect_counts(ep, PEERS, 0);

	rig_call(rig, rig->target, close_peers, NULL, 0);
	rig_await(rig_counter(ep, "peers_lost") == PEERS);
	rig_true(rig_counter(ep, "qp_dead") <= SPARES_MAX);
	/* They rest first. */
	remote = new_peer(rig);
	rig_while(!rig_counter(ep, "qp_reused")) {
		rig_call(rig, rig->target, close_peers, NULL, 0);
		lost++;
		rig_await(rig_counter(ep, "peers_lost") == lost);
		remote = new_peer(rig);
	}
	expect_counts(ep, 1, rig_counter(ep, "qp_dead"));

	/* These could be left over from its last life. */
	interposer_raise_on_peers(IBV_EVENT_QP_FATAL);
	interposer_raise_on_peers(IBV_EVENT_QP_LAST_WQE_REACHED);
	op_works(ep, &remote);
	rig_equal(rig_counter(ep, "reconnects"), 0);
	rig_call(rig, rig->target, close_peers, NULL, 0);
}

RIG_TEST(reuse, a_queue_pair_that_its_peer_may_still_use_rests, .prepare = prepare)
{
	struct rig_ep *ep = &rig->ep;
	uint32_t fetched;

	lab_read(lab_word(rig, 0));
	for (uint32_t i = 0; i < 3; i++) {
		/* In the end the device has no other for the connection. */
		if (i == 2)
			setenv("WEFT_LAB_MAX_QPS", "1", 1);
		rig_equal(interposer_break_peers(), 1);
		lab_post_add_one32(lab_word(rig, 0), &fetched);
		rig_done(ep, &fetched);
		rig_equal(fetched, i);
		rig_equal(rig_counter(ep, "qp_reused"), 0);
		expect_counts(ep, 1, rig_counter(ep, "qp_dead"));
	}
	rig_equal(rig_counter(ep, "qp_dead"), 0);
	rig_equal(rig_counter(ep, "qp_created"), 4);
}
