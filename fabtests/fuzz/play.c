/* One run: opens two sides, follows the script, and checks that everything ends. */
#include "side.h"

enum {
	STEPS_MAX = 96,
	/* With nothing moving, the clock goes on by twice as much each time: to 4 s in all. */
	IDLE_ROUNDS = 12,
	ROUNDS_MAX = 4000,
};

static unsigned int take_links(const struct target *target)
{
	unsigned int links = target->links;

	if (target->starts_apart)
		return (take_byte() & links) ?: links;
	for (unsigned int skip = take_below((size_t)__builtin_popcount(links)); skip; skip--)
		links &= links - 1;
	return links & -links;
}

static void take_setup(const struct target *target)
{
	static const size_t limits[] = { 64 << 20, 200 << 10, 1000, 0 };
	static const uint64_t orders[] = { 0, FI_ORDER_STRICT };
	unsigned int choices = take_byte(), more = take_byte();

	read_settings(&setup.settings);
	setup.settings.links = take_links(target);
	/* The cache needs a thread of its own. Without it, each buffer is pinned for one use. */
	setup.settings.pin_cache = 0;
	setup.settings.unexpected_limit = limits[choices % ARRAY_SIZE(limits)];
	setup.settings.single_copy =
		(choices & 12) == 12 ? WEFT_SINGLE_COPY_OFF : WEFT_SINGLE_COPY_AUTO;
	setup.settings.atomics = (more & 3) == 3 ? WEFT_ATOMICS_NIC : WEFT_ATOMICS_AUTO;
	setup.attr = (struct weft_worker_attr){
		.ep.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_REMOTE_READ |
			   FI_REMOTE_WRITE | FI_RMA_EVENT | (choices & 16 ? FI_SOURCE : 0) |
			   ((choices & 48) == 48 ? FI_SOURCE_ERR : 0),
		.ep.order = orders[choices >> 6 & 1],
		.ep.tx_size = WEFT_TX_SIZE_DEFAULT,
		.background = choices & 128,
	};
	setup.settings.max_qps = (more & 96) == 96 ? 0 : setup.settings.max_qps;
	setup.opaque = more & 4;
	setup.connected = target->always_connected || (more & 130) == 128;
	if (setup.connected)
		setup.attr.ep.caps &= ~(FI_SOURCE | FI_SOURCE_ERR);
	setup.keys_differ = target->keys_may_differ && (more & 24) == 24;
}

/* Returns whether anything moved. */
static bool turn(void)
{
	bool moved = world_serve();

	for (unsigned int i = 0; i < SIDES; i++) {
		moved |= side_progress(&sides[i]);
		moved |= connection_accept(&sides[i]);
		work_reap(&sides[i]);
	}
	world_call_returned();
	return moved;
}

static void turn_until(bool (*done)(void))
{
	for (unsigned int round = 0, idle = 0; !done() && idle < IDLE_ROUNDS && round < ROUNDS_MAX;
	     round++) {
		if (!turn())
			world_wait(WEFT_MILLISECOND << idle++);
	}
}

static bool are_connected(void)
{
	return side_channel(&sides[0]) && side_channel(&sides[1]);
}

static bool have_accesses_ended(void)
{
	return !work_is_open(false);
}

static void connect_sides(void)
{
	struct weft_link_set *set = &sides[0].worker->links;

	if (!setup.connected) {
		weft_owner_enter(set->lock);
		weft_cm_connect(set, &sides[1].name, 0);
		weft_owner_exit(set->lock);
	}
	turn_until(are_connected);
	require(are_connected(), "honest peers connect");
}

static void restart(struct side *side)
{
	honest = false;
	side_close(side);
	side_open(side, side->index);
	side_introduce(side);
	if (take_below(2))
		side_introduce(other_side(side));
}

static void count_remote_accesses(struct side *side)
{
	unsigned int choice = take_below(REGIONS + 2);

	if (choice >= REGIONS)
		weft_ep_bind_counter(side->state, WEFT_EVENT_REMOTE_READ + choice - REGIONS,
				     &side->counter);
	else if (side->regions[choice].region)
		weft_region_bind(side->regions[choice].region, &side->counter);
}

static void rare_step(struct side *side)
{
	switch (take_below(8)) {
	case 0:
		restart(side);
		break;
	case 1:
		work_cancel_receives(side);
		break;
	case 2:
		count_remote_accesses(side);
		break;
	case 3:
		/* A long wait is a stopped process, for which a handshake may be dropped. */
		world_wait(WEFT_MILLISECOND << take_below(15));
		break;
	case 4:
		if (setup.connected)
			connections_visit(side);
		else
			weft_progress_arm(&side->worker->links);
		break;
	case 5:
		if (!setup.connected)
			weft_md_forget_name(side->md, &side->table, &other_side(side)->name);
		break;
	case 6:
		work_cancel_transmits(side);
		break;
	default:
		side_toggle_region(side, take_below(REGIONS));
	}
}

static void step(const struct target *target)
{
	unsigned int choice = take_byte(), action = choice / SIDES % 20;
	struct side *side = &sides[choice % SIDES];

	if (action < WEFT_OPCODES) {
		work_post(side, action);
	} else if (action < 9) {
		work_receive(side);
	} else if (action < 10) {
		side_progress(side);
		work_reap(side);
	} else if (action < 11) {
		turn();
	} else if (action < 14) {
		for (int i = 0; i < 4 && turn(); i++)
			;
	} else if (action == 15 && setup.connected) {
		connection_step(side);
	} else if (action < 16) {
		rare_step(side);
	} else {
		target->meddle();
	}
	world_call_returned();
}

static bool end_connections(void)
{
	bool ended = true;

	for (struct side *side = sides; side < sides + SIDES; side++) {
		struct weft_link_set *set = &side->worker->links;
		struct weft_channel *channel;

		weft_owner_enter(set->lock);
		while ((channel = weft_list_first(&set->channels, struct weft_channel, node)))
			weft_channel_fail(channel, FI_ECANCELED, "the run is over");
		ended &= weft_list_empty(&set->ending);
		weft_owner_exit(set->lock);
	}
	return ended;
}

/* A peer that lies may leave an operation waiting, but not beyond the end of the connection. */
static void finish(void)
{
	for (int i = 0; i < 4 && turn(); i++)
		;
	turn_until(have_accesses_ended);
	require(!honest || have_accesses_ended(), "between honest peers every access ends");

	sockets_cut_all();
	turn_until(end_connections);
	require(end_connections(), "a connection that has failed comes to its end");
	for (struct side *side = sides; side < sides + SIDES; side++) {
		work_cancel_receives(side);
		work_reap(side);
		require(!side->state->cqs[WEFT_TX].pending && !side->state->cqs[WEFT_RX].pending,
			"every operation ends, the silent ones too");
		require(side->phase == UNUSED || side->phase == ENDED,
			"a connection's end is reported");
	}
	require(!work_is_open(true), "every operation ends");
}

void play(const struct target *target)
{
	tamper_reset();
	world_reset();
	sockets_reset();
	blocks_reset();
	device_reset();
	work_reset();
	take_setup(target);
	for (unsigned int i = 0; i < SIDES; i++)
		side_open(&sides[i], i);
	for (unsigned int i = 0; i < SIDES; i++)
		side_introduce(&sides[i]);
	if (setup.connected)
		connection_request(&sides[0]);
	if (!target->starts_apart)
		connect_sides();

	for (int i = 0; i < STEPS_MAX && !input_is_over(); i++)
		step(target);

	finish();
	for (unsigned int i = 0; i < SIDES; i++)
		side_close(&sides[i]);
	require(sockets_are_closed(), "every socket is closed");
}
