/* Opening, driving and closing a transport. */
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "describe.h"
#include "receive.h"
#include "reply.h"

int weft_transport_open(struct weft_space *space, const struct weft_transport_attr *attr,
			struct weft_transport **opened)
{
	struct weft_transport *transport = weft_alloc_lines(sizeof(*transport));
	struct weft_hub_attr hub_attr = { .events = &weft_peer_events,
					  .nic = space->nic,
					  .links = space->links,
					  .single_copy = space->single_copy,
					  .timeout = space->timeout,
					  .max_qps = space->max_qps,
					  .background = attr->background };
	int err;

	if (!transport)
		return -FI_ENOMEM;
	*transport = (struct weft_transport){ .space = space, .budget = space->unexpected_limit };
	weft_port_init(&transport->port, transport, &attr->port);
	weft_pool_init(&transport->ops, sizeof(struct weft_op), offsetof(struct weft_op, id));
	weft_pool_init(&transport->copies, (size_t)2 * WEFT_INJECT_MAX, WEFT_POOL_NO_INDEX);
	weft_replies_init(&transport->replies);
	weft_pool_init(&transport->peers, sizeof(struct weft_peer), WEFT_POOL_NO_INDEX);
	weft_pool_init(&transport->records, sizeof(struct weft_busy), WEFT_POOL_NO_INDEX);
	weft_holdings_init(transport);
	weft_list_init(&transport->questions);
	weft_list_init(&transport->lent);
	weft_list_init(&transport->blocked);
	weft_list_init(&transport->holders);

	err = weft_inbox_open(&transport->own_inbox);
	if (err)
		goto free_transport;
	hub_attr.stats = &transport->stats;
	hub_attr.lock = transport->own_inbox->lock;
	weft_inbox_join(transport->own_inbox, &transport->port);
	err = weft_hub_open(&transport->hub, &hub_attr);
	if (err)
		goto close_inbox;
	*opened = transport;
	return 0;

close_inbox:
	weft_inbox_close(transport->own_inbox);
free_transport:
	free(transport);
	return err;
}

int weft_transport_start(struct weft_transport *transport, struct weft_listener *listener,
			 unsigned int lane, struct weft_directory *directory)
{
	struct weft_space *space = transport->space;
	int err;

	transport->directory = directory;
	pthread_mutex_lock(&space->mutex);
	err = weft_hub_start(&transport->hub, listener, lane);
	if (!err)
		weft_list_add_tail(&space->transports, &transport->node);
	pthread_mutex_unlock(&space->mutex);
	return err;
}

void weft_transport_permit_shared_memory(struct weft_transport *transport, bool permitted)
{
	unsigned int bit = transport->space->links & WEFT_LINK_BIT(WEFT_LINK_SHM);

	weft_lock(transport->hub.lock);
	transport->hub.usable =
		permitted ? transport->hub.usable | bit : transport->hub.usable & ~bit;
	weft_unlock(transport->hub.lock);
}

struct weft_port *weft_transport_port(struct weft_transport *transport)
{
	return &transport->port;
}

/* A match may concern any of an inbox's transports, so they all take its lock for their own. */
void weft_transport_share_inbox(struct weft_transport *transport, struct weft_inbox *inbox)
{
	weft_lock(inbox->lock);
	weft_inbox_leave(&transport->port);
	weft_inbox_join(inbox, &transport->port);
	transport->hub.lock = inbox->lock;
	weft_unlock(inbox->lock);
}

void weft_drive_while(struct weft_transport *transport,
		      bool (*condition)(struct weft_transport *transport), uint64_t time)
{
	uint64_t deadline = weft_now() + time;
	unsigned int rounds = 0;

	while (condition(transport) && weft_now() < deadline) {
		if (!weft_hub_drive(&transport->hub))
			weft_back_off(&rounds);
	}
}

static bool has_left(struct weft_transport *transport)
{
	const struct weft_busy *busy;

	weft_list_for_each(busy, &transport->lent, lent) {
		const struct weft_channel *channel = &busy->peer->channel;

		if (channel->error || (channel->opened && weft_channel_is_local(channel)))
			continue;
		if (weft_peer_holds_data(busy->peer))
			return false;
	}
	return weft_hub_drained(&transport->hub);
}

/* The lock is dropped between passes, for the service thread's handshakes. */
static void linger(struct weft_transport *transport)
{
	uint64_t deadline = weft_now() + WEFT_LINGER_TIME;
	unsigned int rounds = 0;

	weft_lock(transport->hub.lock);
	weft_port_mute(&transport->port, transport->own_inbox);
	while (!has_left(transport)) {
		if (weft_now() > deadline) {
			weft_warn(EP_CTRL, "closing with data that a peer has not taken");
			break;
		}
		weft_unlock(transport->hub.lock);
		if (weft_hub_poll(&transport->hub))
			rounds = 0;
		else
			weft_back_off(&rounds);
		weft_lock(transport->hub.lock);
	}
	weft_unlock(transport->hub.lock);
}

static bool awaits_any(const struct weft_peer *peer, bool pull)
{
	const struct weft_op *op;

	weft_list_for_each(op, &peer->busy->awaiting, node) {
		if (op->is.pull == pull)
			return true;
	}
	return false;
}

static bool is_transmitting(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->busy->queue) || !weft_list_empty(&peer->busy->again) ||
	       awaits_any(peer, false);
}

static bool is_receiving(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->busy->pulls) || awaits_any(peer, true);
}

/* The first peer with operations of that side, or NULL. */
static struct weft_peer *first_at_work(struct weft_transport *transport, enum weft_side side)
{
	const struct weft_busy *busy;

	weft_list_for_each(busy, &transport->lent, lent) {
		if (!busy->peer->channel.error &&
		    (side == WEFT_TX ? is_transmitting(busy->peer) : is_receiving(busy->peer)))
			return busy->peer;
	}
	return NULL;
}

static bool any_transmits(struct weft_transport *transport)
{
	return first_at_work(transport, WEFT_TX);
}

static bool any_receives(struct weft_transport *transport)
{
	return first_at_work(transport, WEFT_RX);
}

void weft_transport_end_side(struct weft_transport *transport, enum weft_side side)
{
	unsigned int rounds = 0;
	struct weft_peer *peer;

	weft_lock(transport->hub.lock);
	if (side == WEFT_RX)
		weft_inbox_drop_receives(transport->own_inbox);
	weft_drive_while(transport, side == WEFT_TX ? any_transmits : any_receives,
			 WEFT_LINGER_TIME);
	while ((peer = first_at_work(transport, side)))
		weft_channel_fail(&peer->channel, FI_ECANCELED, "a context was closed");
	while (!weft_list_empty(&transport->hub.ending)) {
		weft_hub_drive(&transport->hub);
		weft_back_off(&rounds);
	}
	weft_unlock(transport->hub.lock);
}

void weft_transport_close(struct weft_transport *transport)
{
	struct weft_space *space = transport->space;
	bool started = transport->hub.listener;

	linger(transport);
	weft_hub_close(&transport->hub);
	weft_port_bind_queue(&transport->port, WEFT_RX, NULL, false);
	if (started) {
		pthread_mutex_lock(&space->mutex);
		weft_list_remove(&transport->node);
		weft_stats_merge(&space->stats, &transport->stats);
		pthread_mutex_unlock(&space->mutex);
	}

	weft_inbox_close(transport->own_inbox);
	weft_pool_fini(&transport->ops);
	weft_pool_fini(&transport->copies);
	weft_pool_fini(&transport->replies);
	weft_pool_fini(&transport->peers);
	weft_pool_fini(&transport->records);
	weft_pool_fini(&transport->holding_pool);
	weft_map_clear(&transport->holdings);
	weft_map_clear(&transport->routes);
	weft_map_clear(&transport->senders);
	weft_map_clear(&transport->regions);
	weft_map_clear(&transport->departed);
	free(transport->results);
	free(transport);
}

void weft_transport_progress(struct weft_transport *transport)
{
	weft_hub_poll(&transport->hub);
}

int weft_transport_arm(struct weft_transport *transport)
{
	return weft_hub_arm(&transport->hub) ? 0 : -FI_EAGAIN;
}

int weft_transport_fd(const struct weft_transport *transport)
{
	return transport->hub.data.fd;
}
