/* A channel's life, from first use to its loss. */
#include <string.h>
#include <weft/base/log.h>
#include <weft/base/random.h>
#include "handshake.h"

/* A path that keeps breaking before it carries anything is given up. */
enum {
	MENDS_MAX = 3
};

static uint64_t name_key(const struct weft_name *name, unsigned int lane)
{
	return weft_name_id(name) ^ weft_hash(lane);
}

struct weft_channel *weft_channel_find(struct weft_hub *hub, const struct weft_name *name,
				       unsigned int lane)
{
	return weft_map_get(&hub->by_name, name_key(name, lane));
}

struct weft_channel *weft_channel_create(struct weft_hub *hub, const struct weft_name *name,
					 unsigned int lane)
{
	struct weft_channel *channel = hub->events->create(hub);
	int err;

	if (!channel)
		return NULL;
	channel->hub = hub;
	channel->name = *name;
	channel->name_id = weft_name_id(name);
	channel->lane = (uint16_t)lane;
	weft_list_add_tail(&hub->channels, &channel->node);

	err = weft_random_id(&channel->id);
	if (!err)
		err = weft_map_put(&hub->by_id, channel->id, channel);
	if (!err)
		return channel;
	weft_channel_fail(channel, -err, "could not make a connection");
	return NULL;
}

int weft_channel_list(struct weft_channel *channel)
{
	struct weft_channel *former =
		weft_channel_find(channel->hub, &channel->name, channel->lane);
	int err;

	err = weft_map_put(&channel->hub->by_name, name_key(&channel->name, channel->lane),
			   channel);
	if (err)
		return err;
	if (former)
		former->listed = false;
	channel->listed = true;
	return 0;
}

int weft_channel_use(struct weft_channel *channel, enum weft_link_kind kind)
{
	struct weft_link *link;
	int err;

	if (channel->conn && channel->conn->ops->kind == kind)
		return 0;
	if (channel->conn) {
		const struct weft_link_ops *ops = channel->conn->ops;

		if (ops->quiesce && !ops->quiesce(channel->conn))
			return -FI_EAGAIN;
		ops->destroy(channel->conn);
		channel->conn = NULL;
	}

	err = weft_hub_link(channel->hub, kind, &link);
	if (!err)
		err = link->ops->create(link, &channel->conn);
	if (err)
		return err;
	channel->conn->ops = link->ops;
	channel->conn->channel = channel;
	return 0;
}

int weft_channel_start(struct weft_channel *channel, int *fd)
{
	struct weft_hub *hub = channel->hub;
	char text[WEFT_NAME_TEXT_MAX];
	int err;

	err = channel->conn->ops->start(channel->conn, fd);
	if (err)
		return err;
	channel->up = true;
	weft_info(EP_CTRL, "%s %s over %s", channel->opened ? "reconnected to" : "connected to",
		  weft_name_text(&channel->name, text), weft_link_name(channel->conn->ops->kind));
	if (channel->opened) {
		weft_count(hub->stats, reconnects);
		return 0;
	}
	channel->opened = true;
	weft_stats_add(hub->stats, channel->conn->ops->peers_stat, 1);
	hub->events->opened(channel);
	return 0;
}

static bool is_own(const struct weft_hub *hub, const struct weft_name *name, unsigned int lane)
{
	return lane == hub->lane && !memcmp(name, weft_listener_name(hub->listener), sizeof(*name));
}

struct weft_channel *weft_hub_reach(struct weft_hub *hub, const struct weft_name *name,
				    unsigned int lane)
{
	struct weft_channel *channel = weft_channel_find(hub, name, lane);
	int err, no_socket = -1;

	if (channel)
		return channel;
	channel = weft_channel_create(hub, name, lane);
	if (!channel)
		return NULL;

	err = weft_channel_list(channel);
	if (!err && is_own(hub, name, lane) && hub->usable & WEFT_LINK_BIT(WEFT_LINK_SELF)) {
		err = weft_channel_use(channel, WEFT_LINK_SELF);
		if (!err)
			err = weft_channel_start(channel, &no_socket);
	} else if (!err) {
		weft_handshake_dial(channel);
	}
	if (err)
		weft_channel_fail(channel, -err, "could not make a connection");
	return channel;
}

void weft_channel_fail(struct weft_channel *channel, int error, const char *cause)
{
	struct weft_hub *hub = channel->hub;

	if (channel->error)
		return;
	channel->error = error;
	channel->cause = cause;
	channel->up = false;
	if (channel->listed)
		weft_map_remove(&hub->by_name, name_key(&channel->name, channel->lane));
	channel->listed = false;
	weft_map_remove(&hub->by_id, channel->id);
	weft_list_move_tail(&hub->ending, &channel->node);
	weft_hub_alert(hub);
}

void weft_channel_broken(struct weft_channel *channel, const char *cause)
{
	char text[WEFT_NAME_TEXT_MAX];

	if (channel->error)
		return;
	channel->up = false;
	if (channel->hub->closing || ++channel->mends > MENDS_MAX) {
		weft_channel_fail(channel, FI_EHOSTUNREACH, cause);
		return;
	}
	weft_info(EP_CTRL, "mending the connection to %s: %s", weft_name_text(&channel->name, text),
		  cause);
	weft_handshake_dial(channel);
}

unsigned int weft_channels_reap(struct weft_hub *hub)
{
	struct weft_channel *channel, *next;
	unsigned int reaped = 0;

	weft_list_for_each_safe(channel, next, &hub->ending, node) {
		struct weft_conn *conn = channel->conn;

		if (channel->handshake)
			weft_handshake_end(channel->handshake);
		if (conn && conn->ops->quiesce && !conn->ops->quiesce(conn))
			continue;
		weft_list_remove(&channel->node);
		if (!hub->closing)
			weft_count(hub->stats, peers_lost);
		hub->events->lost(channel);
		if (conn)
			conn->ops->destroy(conn);
		reaped++;
	}
	return reaped;
}
