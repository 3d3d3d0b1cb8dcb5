/* Simulated: a flow stops anywhere, and the channel's replay goes on over connections that break too. */
#include "link/core/link_impl.h"
#include "link/core/replay.h"
#include "link/ud/flow_impl.h"
#include "link/ud/hand_back.h"
#include "network.h"

TestSuite(replay, .timeout = SIM_TIMEOUT);

enum {
	CHUNK_MAX = 1000,
	CHUNKS_MAX = 1024,
};

/* A connection that takes so many chunks, and keeps them. */
static struct {
	size_t room, count;
	size_t lengths[CHUNKS_MAX];
	_Alignas(8) char chunks[CHUNKS_MAX][8 + CHUNK_MAX];
} wire;

static bool take_chunk(struct weft_conn *conn, const struct weft_message *message)
{
	if (wire.count == wire.room)
		return false;
	memcpy(wire.chunks[wire.count], message->hdr, message->hdr_length);
	memcpy(wire.chunks[wire.count] + message->hdr_length, message->pieces->iov_base,
	       message->length);
	wire.lengths[wire.count++] = message->hdr_length + message->length;
	return true;
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	sim_check(weft_container(channel, struct sim_end, channel), message, length);
}

static const struct weft_link_ops ops = { .max_payload = CHUNK_MAX, .send = take_chunk };
static const struct weft_link_events events = { .receive = receive };
static struct weft_conn conn = { .ops = &ops };
/* Its tick is due already, so nothing wakes a thread. */
static struct weft_link_set set = { .events = &events, .replaying = WEFT_LIST_INIT(set.replaying) };

/* The chunks' bytes are counted together. So many arrive, and the peer confirms some of those. */
static void break_after(struct sim_end *from, size_t arrived, size_t confirmed)
{
	weft_channel_take_down(&from->channel);
	for (size_t i = 0; i < wire.count; i++) {
		size_t length = wire.lengths[i], here = weft_min(arrived, length);
		size_t gone = weft_min(confirmed, length);

		arrived -= here;
		confirmed -= gone;
		if (here == length)
			weft_channel_deliver(&from->other->channel, wire.chunks[i], length);
		else if (here >= 8)
			weft_channel_keep_partial(&from->other->channel, wire.chunks[i], here,
						  length - here);
		gone = gone < 8 ? 0 : gone;
		if (gone < length)
			weft_channel_hand_back(&from->channel, wire.chunks[i] + gone, length - gone,
					       gone ? 0 : length);
	}
}

static void replay_all(struct sim_end *from)
{
	uint64_t *random = &from->station->sim->random;

	while (from->other->received != from->sent) {
		size_t arrived = 9 + next_random(random) % (40 * CHUNK_MAX);

		cr_assert(weft_replay_seek(&from->channel, from->other->channel.received));
		wire.count = 0;
		wire.room = next_random(random) % 2 ? CHUNKS_MAX : 1 + next_random(random) % 50;
		weft_replay_start(&from->channel);
		cr_assert(wire.count && weft_channel_is_connected(&from->channel));
		/* It stands for the acknowledgements that a link would report. */
		weft_channel_path_ok(&from->channel);
		break_after(from, arrived, next_random(random) % (arrived + 1));
	}
	cr_assert_eq(from->other->channel.received, from->channel.sent);
	cr_assert(weft_replay_seek(&from->channel, from->channel.sent));
}

Test(replay, loses_and_repeats_nothing_wherever_connections_stop)
{
	size_t partials = 0, holes = 0;

	for (uint32_t seed = 0; seed < 300; seed++) {
		struct sim *sim = sim_open((struct sim_options){
			.seed = seed, .loss = 50, .late = 50, .mtu = UD_MTU_MIN << seed % 5 });
		struct sim_end *ends[] = { sim_peer(sim, 0), sim_peer(sim, 0)->other };

		for (int i = 0; i < 2; i++) {
			ends[i]->channel.set = &set;
			ends[i]->channel.conn = &conn;
			/* The positions wrap on the way. */
			ends[i]->channel.sent = ends[!i]->channel.received = -seed * 500;
			sim_send(ends[i], 1000);
		}
		for (uint32_t steps = 20 + seed * 3; steps; steps--)
			sim_step(sim);
		for (int i = 0; i < 2; i++) {
			partials += ends[i]->flow.active->rx.message != NULL;
			holes += ends[i]->flow.active->tx.sacked_count != 0;
			weft_ud_hand_back(&ends[i]->flow, &ends[i]->channel);
		}
		replay_all(ends[0]);
		replay_all(ends[1]);
		cr_assert_eq(set.replays.count, 0);
		sim_close(sim);
	}
	cr_assert(partials && holes);
	weft_map_clear(&set.replays);
}
