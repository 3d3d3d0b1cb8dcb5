/* Getting neighbours out of this process's memory, while a close can still be refused. */
#include "post.h"

static bool has_work(const struct weft_busy *busy)
{
	return !weft_list_empty(&busy->awaiting) || weft_list_linked(&busy->blocked);
}

static bool has_left(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);
	struct weft_conn *conn = channel->conn;

	if (!conn || !weft_channel_is_neighbour(channel))
		return true;
	if (peer->port->vacated)
		return conn->ops->quiesce(conn);
	/* What it does not answer costs the connection, which cannot end while it is inside. */
	return !conn->lagging && !(has_work(peer->busy) && conn->ops->is_visited(conn));
}

static bool have_left(struct weft_list *channels)
{
	struct weft_channel *channel;
	bool left = true;

	weft_list_for_each(channel, channels, node)
		left &= has_left(channel);
	return left;
}

static bool is_vacant(struct weft_port *port, bool whole)
{
	struct weft_hub *hub = &port->transport->hub;
	bool vacant;

	weft_lock(hub->lock);
	port->solo = true;
	port->vacated |= whole;
	if (weft_port_has_one_peer(port))
		vacant = !port->peer || has_left(&port->peer->channel);
	else
		vacant = have_left(&hub->channels) && have_left(&hub->ending);
	weft_unlock(hub->lock);
	return vacant;
}

int weft_port_vacate(struct weft_port *port, bool whole)
{
	uint64_t deadline = weft_now() + port->transport->hub.timeout;
	unsigned int rounds = 0;

	while (!is_vacant(port, whole)) {
		if (weft_now() > deadline)
			return -FI_EBUSY;
		if (!weft_hub_poll(&port->transport->hub))
			weft_back_off(&rounds);
	}
	return 0;
}
