/* Corners that chance would seldom find. Some reach into the link to get there. */
#include "link/rc/send.h"
#include "link/rc/sq.h"
#include "crowd.h"

#define SOON WEFT_SECOND

static const struct node_attr usual = { 0 }, one_credit = { .max_srq_wr = 2 };

/* Returns the client's end. */
static struct end *connect_nodes(struct node *client, struct node *server)
{
	struct pair *pair = pairs;

	while (pair->step != UNUSED)
		pair++;
	pair_begin(pair, client, server);
	require(crowd_await(pair->step == UP, SOON), "two nodes connect");
	return pair->ends;
}

static struct end *connect_new(struct node_attr client, struct node_attr server)
{
	struct node *first = node_open(client);

	return connect_nodes(first, node_open(server));
}

static void pass_time(uint64_t time)
{
	crowd_await(false, time);
}

static struct rc_fifo take_descriptors(struct rc_link *link)
{
	struct rc_fifo taken = { 0 };

	while (link->free_descs)
		rc_fifo_push(&taken, rc_desc_get(link, RC_DESC_CONTROL, 0, NULL));
	return taken;
}

static void return_descriptors(struct rc_link *link, struct rc_fifo taken)
{
	for (struct rc_desc *desc = taken.first, *next; desc; desc = next) {
		next = desc->next;
		rc_desc_put(link, desc);
	}
}

static void an_answer_that_has_to_wait_stays_urgent(void)
{
	struct end *from = connect_new(usual, one_credit), *to = other_end(from);
	struct mock_cq *cq = (struct mock_cq *)from->node->link->cq.cq;
	struct rc_fifo taken = take_descriptors(to->node->link);

	end_queue(from, 1, 6000, false);
	from->node->mode = STOPPED;
	pass_time(SOON);
	require(!cq->solicited, "an answer needs a descriptor");
	return_descriptors(to->node->link, taken);
	require(crowd_await(cq->solicited, SOON), "an answer that had to wait still wakes");
}

/* Only the way back is cut, so each of them asks, and its answer stays in the send queue. */
static void answers_to_peers_that_are_cut_off_hold_up_no_other(void)
{
	struct node *hub =
		node_open((struct node_attr){ .memlock = 4 << 20, .taken = (4 << 20) - 40000 });
	struct node *others = node_open(usual);
	struct end *well;

	hub->attr.taken = 0;
	well = connect_nodes(hub, node_open(usual));
	while (hub->link->rx.floors <= hub->link->desc_count)
		connect_nodes(hub, others);
	for (struct pair *pair = pairs + 1; pair->step == UP; pair++) {
		qp_of(pair->ends)->stuck = true;
		end_queue(&pair->ends[1], 2, 8, false);
	}
	end_queue(other_end(well), 200, 8, false);
	require(crowd_await(well->received == 200, SOON), "stuck answers are evicted");
	require(crowd_await(node_counter(hub, WEFT_STAT_reconnects), SOON),
		"a drain has a descriptor for its marker");
}

/* With two buffers the last fragments wait, although there are credits for a FIN. */
static void a_fin_does_not_pass_fragments(void)
{
	struct end *from = connect_new(one_credit, usual), *to = other_end(from);

	end_queue(from, 1, RC_MAX_PAYLOAD, false);
	require(conn_of(from)->backlog && conn_of(from)->credits.held, "fragments wait");
	end_send_fin(from);
	require(crowd_await(to->saw_fin, SOON) && to->received == 1, "the FIN comes last");
}

static void a_fin_waits_for_a_descriptor(void)
{
	struct end *from = connect_new(usual, usual);
	struct rc_fifo taken = take_descriptors(from->node->link);

	end_send_fin(from);
	pass_time(WEFT_FIN_TIME / 2);
	require(!weft_channel_drained(&from->channel), "a close waits for its FIN");
	return_descriptors(from->node->link, taken);
	require(crowd_await(other_end(from)->saw_fin, SOON), "the FIN is sent in the end");
}

static void a_fin_waits_for_a_credit(void)
{
	struct end *from = connect_new(usual, one_credit);
	struct end *to = other_end(from);

	/* An answer and a message then fill both of its receives. */
	end_queue(to, conn_of(to)->credits.held, 8, false);
	to->node->mode = STOPPED;
	end_queue(from, 1, 8, false);
	pass_time(SOON);
	end_send_fin(from);
	pass_time(SOON);
	to->node->mode = POLLING;
	require(crowd_await(to->saw_fin, SOON), "the FIN follows the credit");
}

static void expect_rejection(struct end *from, struct rc_header header, uint32_t value)
{
	conn_of(from)->credits.header = header;
	require(weft_rc_send_control(conn_of(from), header.kind, value, 0), "there is room");
	/* Its next frame could be out of place for that alone. */
	from->node->mode = STOPPED;
	require(crowd_await(other_end(from)->channel.error, SOON) &&
			other_end(from)->channel.error == FI_EIO,
		"a bad frame ends the connection");
	from->node->mode = POLLING;
}

static void bad_frames_are_rejected(void)
{
	static const uint8_t windows[] = { 0, RC_WINDOW_MAX + 1 };
	struct node *one = node_open(usual), *other = node_open(usual);
	struct end *end;

	expect_rejection(connect_nodes(one, other),
			 (struct rc_header){ .kind = RC_DATA, .credits = RC_WINDOW_MAX }, 0);
	expect_rejection(connect_nodes(one, other),
			 (struct rc_header){ .kind = RC_RECLAIM, .credits = RC_WINDOW_MAX }, 0);
	for (size_t i = 0; i < ARRAY_SIZE(windows); i++) {
		end = connect_nodes(one, other);
		end_queue(other_end(end), conn_of(other_end(end))->credits.held - 1, 8, false);
		require(conn_of(other_end(end))->credits.asking, "a sender asks in time");
		expect_rejection(end, (struct rc_header){ 1, windows[i], RC_ANSWER, RC_CREDIT, 0 },
				 0);
	}

	/* A whole message between fragments, the second of which is waiting for a buffer. */
	end = connect_nodes(node_open(one_credit), other);
	end_queue(end, 1, RC_MAX_PAYLOAD, false);
	expect_rejection(end, (struct rc_header){ .kind = RC_DATA }, 0);
}

/* The peer's NIC acknowledges the write, and then nothing more. */
static void write_unflushed(struct end *from)
{
	struct rc_conn *conn = conn_of(from);
	uint64_t word = 1;
	struct weft_offload write = { .flags = WEFT_SIGNALED | WEFT_REMOTE_FLUSH,
				      .cookie = from,
				      .iova = conn->page_iova,
				      .rkey = conn->page_rkey,
				      .local = &word,
				      .length = sizeof(word) };

	from->node->set.in_pass = true;
	require(weft_channel_offload(&from->channel, &write) &&
			weft_rc_post_nop(conn, RC_DESC_CONTROL),
		"there is room");
	from->node->set.in_pass = false;
	weft_rc_link.send_batch(&from->node->link->link);
	mock_work();
	qp_of(from)->stuck = true;
	require(crowd_await(conn->held.first, SOON), "the write waits for its flush");
}

static void expect_unknown(struct end *from)
{
	if (from->channel.up)
		mock_qp_fail(qp_of(from));
	other_end(from)->node->mode = STOPPED;
	require(crowd_await(!conn_of(from)->held.first, SOON) &&
			from->offloads[WEFT_OFFLOAD_UNKNOWN] == 1,
		"a write to a host that has gone silent is not reported as delivered");
}

static void a_shortage_vouches_for_no_write(void)
{
	struct end *from = connect_new(usual, usual);

	write_unflushed(from);
	for (int i = 0; i < 4; i++) {
		from->node->link->starved = true;
		weft_progress_tick_soon(&from->node->set);
		pass_time(SOON / 4);
	}
	expect_unknown(from);
}

/* The server is prepared twice, as when its first answer was lost. */
static void an_old_offer_vouches_for_no_write(void)
{
	struct node *client = node_open(usual);
	struct end *server = &pairs->ends[1];

	pair_begin(pairs, client, node_open(usual));
	require(pair_step(pairs) &&
			!weft_rc_link.prepare(server->channel.conn, server->address,
					      pairs->ends->address) &&
			crowd_await(pairs->step == UP, SOON),
		"two nodes connect");
	write_unflushed(server);
	expect_unknown(server);
}

/* A peer that only ever sends a few messages needs its one credit, and no more. */
static void a_quiet_peer_costs_one_receive(void)
{
	struct node *hub = node_open(usual), *others = node_open(usual);

	for (size_t i = 0; i < PAIRS_MAX; i++) {
		struct end *end = connect_nodes(hub, others);

		end_queue(end, 4, 8, false);
		end_queue(other_end(end), 4, 8, false);
		require(crowd_await(end->received == 4 && other_end(end)->received == 4, SOON),
			"messages arrive");
	}
	require(hub->link->rx.count <= PAIRS_MAX + 200, "the pool grows by one for each peer");
}

static void an_own_queue_gives_back_what_its_idle_peer_held(void)
{
	struct node *hub = node_open((struct node_attr){ .own_queues = true, .memlock = 8 << 20 });
	struct node *others = node_open(usual);
	struct end *idle = connect_nodes(others, hub), *busy = connect_nodes(others, hub);
	const struct rc_recv_list *buffers = &conn_of(other_end(idle))->credits.own.list;

	end_queue(idle, 500, 8, false);
	require(crowd_await(other_end(idle)->received == 500, SOON) && buffers->count > 16,
		"a busy peer gets a wide window");
	for (int i = 0; i < 5; i++) {
		end_queue(busy, 500, 8, false);
		pass_time(SOON / 4);
	}
	require(buffers->count == RC_FLOOR, "an idle peer is left with its floor");
}

/* The ask rides on a RECLAIM, so its sender seems idle to the review that the answer starts. */
static void a_review_leaves_an_answer_its_credit(void)
{
	struct end *from = connect_new(usual, (struct node_attr){ .max_srq_wr = 6 });
	struct rc_credits *credits = &conn_of(other_end(from))->credits;

	credits->asks = credits->idle_reviews = 1;
	other_end(from)->node->link->rx.next_review = 0;
	require(credits->window == 3 && weft_rc_send_control(conn_of(from), RC_RECLAIM, 0, 0) &&
			weft_rc_send_control(conn_of(from), RC_RECLAIM, 0, 0) &&
			conn_of(from)->credits.asking,
		"a sender asks in time");
	require(crowd_await(from->channel.error || !conn_of(from)->credits.asking, SOON) &&
			!from->channel.error,
		"an answer brings a credit");
}

/*
 * Without a memlock limit, receives for answers are added only as they are needed. Stopped peers get
 * all that there are. Returns the hub's end to one that runs, which is left waiting.
 */
static struct end *starve_for_answers(struct node *hub)
{
	struct node *others = node_open(usual);
	struct pair *end_of_pairs = pairs + 200;
	struct end *well;

	while (end_of_pairs[-1].step != UP)
		connect_nodes(hub, others);
	well = connect_nodes(hub, node_open(one_credit));
	hub->attr.taken = WEFT_NO_MEMLOCK_LIMIT;
	others->mode = STOPPED;
	for (struct pair *pair = pairs; pair < end_of_pairs; pair++)
		end_queue(pair->ends, 1, 8, false);
	pass_time(SOON / 10);
	for (struct pair *pair = pairs; pair < end_of_pairs; pair++) {
		if (pair->ends->plain)
			weft_list_remove(&pair->ends->busy_node);
	}
	end_queue(well, 1, 8, false);
	pass_time(SOON / 10);
	require(well->plain, "an ask needs a receive for its answer");
	return well;
}

static void asks_wait_while_registration_fails(void)
{
	struct node *hub = node_open(usual);
	struct end *well;

	/* With no other link to take, a connection is left waiting for longer. */
	hub->set.usable = WEFT_LINK_BIT(WEFT_LINK_RC);
	well = starve_for_answers(hub);
	hub->attr.taken = 0;
	require(crowd_await(other_end(well)->received, 60 * WEFT_SECOND) &&
			!node_counter(hub, WEFT_STAT_reconnects),
		"the pool grows again later");
}

static void a_starved_peer_is_left_to_the_next_link(void)
{
	struct end *well = starve_for_answers(node_open(usual));

	well->pair->starved = true;
	require(crowd_await(well->pair->declined, 2 * SOON), "no send waits for stopped peers");
}

void (*const crowd_cases[])(void) = {
	an_answer_that_has_to_wait_stays_urgent,
	answers_to_peers_that_are_cut_off_hold_up_no_other,
	a_fin_does_not_pass_fragments,
	a_fin_waits_for_a_descriptor,
	a_fin_waits_for_a_credit,
	bad_frames_are_rejected,
	a_shortage_vouches_for_no_write,
	an_old_offer_vouches_for_no_write,
	a_quiet_peer_costs_one_receive,
	an_own_queue_gives_back_what_its_idle_peer_held,
	a_review_leaves_an_answer_its_credit,
	asks_wait_while_registration_fails,
	a_starved_peer_is_left_to_the_next_link,
};
const size_t crowd_case_count = ARRAY_SIZE(crowd_cases);
