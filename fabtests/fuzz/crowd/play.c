/*
 * An input's first byte names one of cases.c. With 0, the next ones choose the nodes and the number of
 * peers, and the rest seeds what then happens to them.
 */
#include "crowd.h"

enum {
	STEPS = 1200,
	STEPS_PER_CHECK = 300,
};

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)

static uint64_t state;
static size_t pair_count;

static uint32_t draw(size_t limit)
{
	return (uint32_t)(weft_hash(++state) >> 32) % limit;
}

static struct node_attr take_node(void)
{
	static const struct node_attr kinds[] = {
		{ 0 },
		{ .memlock = 8 * MIB },
		{ .memlock = 64 * KIB },
		{ .memlock = MIB },
		{ .memlock = 64 * MIB },
		{ .memlock = 64 * MIB, .taken = 60 * MIB },
		{ .max_srq_wr = 400 },
		{ .max_srq_wr = 40 },
	};
	unsigned int choice = take_byte();
	struct node_attr attr = kinds[choice % ARRAY_SIZE(kinds)];

	attr.own_queues = choice & 8;
	return attr;
}

/* The first node is the hub, and has most of the pairs. */
static void begin(struct pair *pair)
{
	struct node *one = &nodes[draw(8) ? 0 : draw(NODES_MAX)];
	struct node *other = &nodes[(one - nodes + 1 + draw(NODES_MAX - 1)) % NODES_MAX];

	if (draw(2))
		pair_begin(pair, one, other);
	else
		pair_begin(pair, other, one);
}

static void run_another(void)
{
	if (!draw(16))
		node_run(&nodes[draw(NODES_MAX)]);
}

static bool may_act(const struct end *end)
{
	return end->node->mode == POLLING && end->channel.up;
}

static void queue_some(struct end *end)
{
	static const size_t sizes[] = { 8, 8, 8, 8, 200, 4000, 20000, RC_MAX_PAYLOAD };
	size_t size = sizes[draw(ARRAY_SIZE(sizes))];

	if (may_act(end))
		end_queue(end, 1 + draw(size > 200 || draw(4) ? 3 : 200), size, !draw(8));
}

/* The worst that a node can do to the others' receives. */
static void queue_to_all(const struct node *node, bool towards)
{
	for (struct pair *pair = pairs; pair < pairs + pair_count; pair++) {
		for (struct end *end = pair->ends; pair->step == UP && end < pair->ends + 2;
		     end++) {
			if ((towards ? other_end(end) : end)->node == node && may_act(end))
				end_queue(end, 2, 8, false);
		}
	}
}

static void act_on(struct end *end)
{
	unsigned int choice = draw(32);

	if (choice == 0 && conn_of(end)->qp)
		mock_qp_fail(qp_of(end));
	else if (choice == 1 && conn_of(end)->qp)
		qp_of(end)->doomed = true;
	else if (choice == 2 && may_act(end) && !end->plain && !end->urgent)
		end_send_fin(end);
	else
		queue_some(end);
}

static void step(void)
{
	/* Some pairs are much busier than the rest. */
	struct pair *pair = &pairs[draw(draw(2) ? weft_min(pair_count, 12) : pair_count)];
	struct node *node = &nodes[draw(NODES_MAX)];
	unsigned int choice = draw(100);

	if (choice < 1)
		queue_to_all(node, draw(2));
	else if (choice < 4)
		node->mode = draw(2) ? POLLING : ASLEEP + draw(2);
	else if (choice < 10)
		world_wait(WEFT_MILLISECOND * 110);
	else if (choice < 25)
		crowd_turn();
	else if (choice < 45)
		node_run(node);
	else if (pair->step == UNUSED)
		begin(pair);
	else if (pair->step == UP)
		act_on(&pair->ends[draw(2)]);
}

/* Whatever the stopped nodes hold, and whoever sleeps, this much must get through. */
static bool is_served(const struct end *end)
{
	const struct end *to = other_end(end);

	if (end->node->mode != POLLING || to->node->mode == STOPPED || end->channel.fin_sent ||
	    to->channel.fin_sent)
		return true;
	if (end->pair->step < UP || end->urgent || to->received < end->last_urgent)
		return false;
	return to->node->mode == ASLEEP || (!end->plain && to->received == end->sent);
}

static bool are_all_served(void)
{
	for (struct pair *pair = pairs; pair < pairs + pair_count; pair++) {
		if (pair->step != UNUSED && pair->step != ENDING &&
		    (!is_served(&pair->ends[0]) || !is_served(&pair->ends[1])))
			return false;
	}
	return true;
}

static void check(void)
{
	require(crowd_await(are_all_served(), 5 * WEFT_SECOND), "no peer starves");
	for (struct pair *pair = pairs; pair < pairs + pair_count; pair++) {
		require(pair->ends[0].channel.error != FI_EIO &&
				pair->ends[1].channel.error != FI_EIO,
			"honest peers break no rule");
	}
	tally.sights[SAW_CROWD] += nodes->link->rx.floors >= 200;
}

static void play_seed(void)
{
	for (size_t i = 0; i < NODES_MAX; i++)
		node_open(take_node());
	pair_count = 2 + take_byte() * (PAIRS_MAX - 2) / UINT8_MAX;
	state = take_byte();
	mock_flushes_receives = state % 2;
	while (!input_is_over())
		state = weft_hash(state) + take_byte();
	while_delivering = run_another;
	for (struct pair *pair = pairs; pair < pairs + pair_count; pair++) {
		if (pair->step == UNUSED)
			begin(pair);
		if (!draw(4))
			step();
	}
	for (int i = 1; i <= STEPS; i++) {
		step();
		if (i % STEPS_PER_CHECK == 0)
			check();
	}
	for (size_t i = 0; i < NODES_MAX; i++)
		nodes[i].mode = POLLING;
	check();
}

void play_crowd(const struct target *target)
{
	unsigned int choice = take_byte();

	crowd_open();
	mock_flushes_receives = true;
	if (choice && choice <= crowd_case_count)
		crowd_cases[choice - 1]();
	else
		play_seed();
	crowd_close();
}
