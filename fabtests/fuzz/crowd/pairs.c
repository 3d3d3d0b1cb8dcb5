/* What stands in for the protocols and for the connection manager. */
#include "link/core/replay.h"
#include "crowd.h"

/* Far more than a new peer may be kept waiting, for receives to be added or given back. */
#define ADMISSION_TIME (2 * WEFT_SECOND)

struct pair pairs[PAIRS_MAX];
void (*while_delivering)(void);

static struct end *end_of(struct weft_channel *channel)
{
	return weft_container(channel, struct end, channel);
}

/* The first byte is the type of a message. */
static uint64_t number_of(uint32_t index)
{
	return (uint64_t)index << 8;
}

static bool send_one(struct end *end, unsigned int flags)
{
	static char payload[RC_MAX_PAYLOAD];
	uint64_t number = number_of(end->sent);
	struct iovec piece = { payload, flags ? sizeof(number) : end->size };
	struct weft_message message = {
		&number, sizeof(number), &piece, 1, piece.iov_len, flags, 0
	};

	memcpy(payload + piece.iov_len - sizeof(number), &number, sizeof(number));
	if (!weft_channel_send(&end->channel, &message))
		return false;
	end->sent++;
	return true;
}

static unsigned int send_queued(struct end *end)
{
	uint32_t former = end->sent;

	for (; end->urgent && send_one(end, WEFT_URGENT); end->urgent--)
		end->last_urgent = end->sent;
	while (end->plain && !end->urgent && send_one(end, 0))
		end->plain--;
	if (!end->plain && !end->urgent)
		weft_list_remove(&end->busy_node);
	return end->sent - former;
}

void end_queue(struct end *end, uint32_t count, size_t size, bool urgent)
{
	*(urgent ? &end->urgent : &end->plain) += count;
	end->size = size;
	weft_list_move_tail(&end->node->busy, &end->busy_node);
	node_enter(end->node);
	send_queued(end);
}

static unsigned int drain_backlog(struct weft_link_set *set)
{
	struct node *node = weft_container(set, struct node, set);
	unsigned int count = 0;
	struct end *end, *next;

	weft_list_for_each_safe(end, next, &node->busy, busy_node)
		count += send_queued(end);
	return count;
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	struct end *end = end_of(channel);
	uint64_t first, last;

	/* The buffer is this side's for the whole call, whatever the others do meanwhile. */
	if (while_delivering)
		while_delivering();
	memcpy(&first, message, sizeof(first));
	memcpy(&last, (const char *)message + length - sizeof(last), sizeof(last));
	require(first == number_of(end->received) && last == first,
		"messages arrive once, whole and in order");
	end->received++;
}

static bool get_recv_iov(struct weft_channel *channel, void *hdr, size_t length,
			 struct weft_recv_iov *iov)
{
	return false;
}

static void offloaded(struct weft_channel *channel, void *cookie, enum weft_offload_status status)
{
	end_of(channel)->offloads[status]++;
}

/* Nothing here passes the peer's stop on. */
static void in_doubt(struct weft_channel *channel, void *cookie, const struct weft_doubt *doubt)
{
	offloaded(channel, cookie, doubt->awaits_stop ? WEFT_OFFLOAD_UNKNOWN : doubt->status);
}

static void qp_stopped(struct weft_channel *channel, const struct weft_stop *stop)
{
}

static bool expects(struct weft_channel *channel)
{
	return false;
}

static void tick(struct weft_link_set *set)
{
}

const struct weft_link_events end_events = {
	.receive = receive,
	.get_recv_iov = get_recv_iov,
	.offloaded = offloaded,
	.in_doubt = in_doubt,
	.qp_stopped = qp_stopped,
	.expects = expects,
	.tick = tick,
	.drain_backlog = drain_backlog,
};

static void reconnect(struct weft_channel *channel, const char *cause)
{
	struct end *end = end_of(channel);
	struct pair *pair = end->pair;

	end->broken = true;
	if (channel->fin_sent)
		weft_channel_fail(channel, FI_ECANCELED, cause);
	if (pair->step == ENDING || pair->step == OFFER || pair->step == ACCEPT)
		return;
	pair->step = OFFER;
	pair->client = end != pair->ends;
}

static unsigned int reap(struct weft_link_set *set)
{
	return 0;
}

const struct weft_cm_ops end_cm_ops = { .reconnect = reconnect, .reap = reap };

static void create(struct end *end)
{
	struct weft_channel *channel = &end->channel;

	require(!weft_rc_link.create(&end->node->link->link, &channel->conn), "there is memory");
	channel->conn->ops = &weft_rc_link;
	channel->conn->channel = channel;
	end->offered = false;
}

void pair_begin(struct pair *pair, struct node *client, struct node *server)
{
	*pair = (struct pair){ .step = OFFER, .ends = { { .node = client }, { .node = server } } };
	for (struct end *end = pair->ends; end < pair->ends + 2; end++) {
		struct weft_channel *channel = &end->channel;

		end->pair = pair;
		weft_list_init(&end->busy_node);
		channel->set = &end->node->set;
		weft_list_add_tail(&channel->set->channels, &channel->node);
		create(end);
	}
}

void end_send_fin(struct end *end)
{
	node_enter(end->node);
	end->channel.fin_sent = true;
	weft_rc_link.send_fin(end->channel.conn);
	end->channel.up = false;
}

static bool prepare(struct end *end, const void *offered)
{
	struct pair *pair = end->pair;
	int err;

	weft_channel_take_down(&end->channel);
	if (end->offered) {
		if (!weft_conn_quiesce(end->channel.conn))
			return false;
		weft_rc_link.destroy(end->channel.conn);
		create(end);
	}
	err = weft_rc_link.prepare(end->channel.conn, end->address, offered);
	if (err == -FI_EAGAIN) {
		pair->began = pair->began ?: weft_now();
		require(end->channel.opened || weft_now() < pair->began + ADMISSION_TIME,
			"a new peer is admitted or declined soon");
		return false;
	}
	pair->began = 0;
	end->broken = false;
	end->offered = true;
	end->position = end->channel.received;
	if (!err)
		return true;
	require(err == -FI_ENOMEM && (!end->channel.opened || pair->starved),
		"only a new peer is declined");
	pair->declined = true;
	weft_channel_fail(&end->channel, FI_ENOMEM, "it is declined");
	weft_channel_fail(&other_end(end)->channel, FI_ENOMEM, "it is declined");
	return false;
}

static void join(struct end *end)
{
	require(weft_replay_seek(&end->channel, other_end(end)->position),
		"what the peer lacks was handed back");
	require(!weft_rc_link.join(end->channel.conn, other_end(end)->address),
		"an honest address is taken");
}

static void start(struct end *end)
{
	int no_socket = -1;

	weft_stats_add(&end->node->stats, WEFT_STAT_reconnects, end->channel.opened);
	end->channel.opened = true;
	if (!weft_rc_link.start(end->channel.conn, &no_socket))
		weft_replay_start(&end->channel);
	/* A handshake is a part of a tick, which ends with passes. */
	weft_progress_tick_soon(&end->node->set);
}

static bool shake_hands(struct pair *pair)
{
	struct end *end = &pair->ends[pair->client ^ (pair->step == ACCEPT || pair->step == READY)];

	if (end->node->mode == STOPPED) {
		pair->began = 0;
		return false;
	}
	node_enter(end->node);
	if (pair->step == OFFER && !prepare(end, NULL))
		return false;
	if (pair->step == ACCEPT && !prepare(end, other_end(end)->address))
		return false;
	if (pair->step == ACCEPT || pair->step == JOIN)
		join(end);
	if (pair->step++ >= JOIN)
		start(end);
	return true;
}

/* A side learns of the end from a FIN, or when it has no peer to reconnect to. */
static bool try_destroy(struct end *end)
{
	struct weft_channel *channel = &end->channel;

	if (!channel->conn || end->node->mode == STOPPED)
		return false;
	if (end->broken || !weft_channel_is_connected(channel))
		weft_channel_fail(channel, FI_ECONNRESET, "the peer is gone");
	node_enter(end->node);
	if (!channel->error || !weft_conn_quiesce(channel->conn))
		return false;
	end->saw_fin = conn_of(end)->peer_closed;
	require(!end->saw_fin || end->received == other_end(end)->sent,
		"a FIN comes after every message");
	weft_replay_drop(channel);
	weft_rc_link.destroy(channel->conn);
	channel->conn = NULL;
	weft_list_remove(&channel->node);
	weft_list_remove(&end->busy_node);
	return true;
}

bool pair_step(struct pair *pair)
{
	struct end *ends = pair->ends;
	bool moved;

	if (pair->step == UNUSED)
		return false;
	if (ends[0].channel.error || ends[1].channel.error)
		pair->step = ENDING;
	if (pair->step < UP)
		return shake_hands(pair);
	if (pair->step == UP)
		return false;
	moved = try_destroy(&ends[0]);
	moved |= try_destroy(&ends[1]);
	if (!ends[0].channel.conn && !ends[1].channel.conn)
		pair->step = UNUSED;
	return moved;
}
