/* Opening, driving and closing a transport. */
#include <weft/base/alloc.h>
#include "describe.h"
#include "linger.h"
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
	if (!err)
		weft_linger_enrol(transport);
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

void weft_transport_close(struct weft_transport *transport)
{
	struct weft_space *space = transport->space;
	bool started = transport->hub.listener;

	weft_linger_close(transport);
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
	weft_map_clear(&transport->in_review);
	weft_map_clear(&transport->gaps);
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
