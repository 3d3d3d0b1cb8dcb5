/* A channel's life, from first use to its loss. */
#include <stdlib.h>
#include <string.h>
#include <weft/base/log.h>
#include <weft/base/random.h>
#include "link/cm/handshake.h"
#include "link/cm/qp_budget.h"

/* A path that keeps breaking before it carries anything is given up. */
enum {
	MENDS_MAX = 3
};

struct weft_channel *weft_channel_find(struct weft_link_set *set, uint64_t name_id,
				       unsigned int ctx_index)
{
	return weft_map_get(&set->by_name, weft_ctx_key(name_id, ctx_index));
}

void weft_channel_rename(struct weft_channel *channel, const struct weft_name *name)
{
	channel->name = *name;
	channel->name_id = weft_name_id(name);
}

struct weft_channel *weft_channel_create(struct weft_link_set *set, const struct weft_name *name,
					 unsigned int ctx_index)
{
	struct weft_channel *channel = set->events->create(set);
	int err;

	if (!channel)
		return NULL;
	channel->set = set;
	weft_channel_rename(channel, name);
	channel->ctx_index = (uint16_t)ctx_index;
	weft_list_add_tail(&set->channels, &channel->node);

	err = weft_random_id(&channel->id);
	if (!err)
		err = weft_map_put_dense(&set->by_id, channel->id, channel);
	if (!err)
		return channel;
	weft_channel_fail(channel, -err, "could not make a connection");
	return NULL;
}

static void note_unlisted(struct weft_channel *channel)
{
	channel->listed = false;
	channel->set->events->unlisted(channel);
}

void weft_channel_unlist(struct weft_channel *channel)
{
	if (!channel->listed)
		return;
	weft_map_remove(&channel->set->by_name, weft_ctx_key(channel->name_id, channel->ctx_index));
	note_unlisted(channel);
}

int weft_channel_list(struct weft_channel *channel)
{
	struct weft_link_set *set = channel->set;
	struct weft_channel *former = weft_channel_find(set, channel->name_id, channel->ctx_index);
	int err = weft_map_put_dense(&set->by_name,
				     weft_ctx_key(channel->name_id, channel->ctx_index), channel);

	if (err)
		return err;
	if (former)
		note_unlisted(former);
	channel->listed = true;
	return 0;
}

static bool is_quiet(struct weft_conn *conn)
{
	return !conn || !conn->ops->quiesce || conn->ops->quiesce(conn);
}

/* The former connection stays until there is a new one: the owner may ask about its link. */
int weft_channel_use(struct weft_channel *channel, enum weft_link_kind kind)
{
	struct weft_link_set *set = channel->set;
	struct weft_link *link;
	struct weft_conn *conn;
	int err = 0;

	if (!is_quiet(channel->conn))
		return -FI_EAGAIN;
	weft_map_remove(&set->share.holders, channel->id);
	if (kind == WEFT_LINK_RC)
		err = weft_share_has_room(set) ?
			      weft_map_put(&set->share.holders, channel->id, channel) :
			      -FI_EBUSY;
	if (!err)
		err = weft_link_get(set, kind, &link);
	if (!err)
		err = link->ops->create(link, &conn);
	if (err) {
		weft_map_remove(&set->share.holders, channel->id);
		return err;
	}
	if (channel->conn)
		channel->conn->ops->destroy(channel->conn);
	conn->ops = link->ops;
	conn->channel = channel;
	channel->conn = conn;
	return 0;
}

void weft_channel_start(struct weft_channel *channel, int *fd, bool mended)
{
	const struct weft_link_ops *ops = channel->conn->ops;
	struct weft_link_set *set = channel->set;
	char text[WEFT_NAME_TEXT_MAX];
	int err = ops->start(channel->conn, fd);

	/* The link may have found the connection broken again, and had the peer called. */
	if (channel->handshake)
		return;
	if (err)
		weft_channel_fail(channel, -err, "the link could not start");
	if (channel->error)
		return;
	channel->up = true;
	weft_info(EP_CTRL, "%s %s over %s", channel->opened ? "reconnected to" : "connected to",
		  weft_name_text(&channel->name, text), weft_link_name(ops->kind));
	if (!mended || !channel->opened)
		weft_stats_add(set->stats, ops->peers_stat, 1);
	if (!channel->opened) {
		channel->opened = true;
		set->events->opened(channel);
	} else if (mended) {
		weft_count(set->stats, reconnects);
	} else {
		weft_count(set->stats, peers_moved);
		weft_share_moved(set);
	}
}

static bool is_own(const struct weft_link_set *set, const struct weft_name *name,
		   unsigned int ctx_index)
{
	return ctx_index == set->ctx_index &&
	       !memcmp(name, weft_listener_name(set->listener), sizeof(*name));
}

static struct weft_channel *connect_to(struct weft_link_set *set, const struct weft_name *name,
				       unsigned int ctx_index)
{
	struct weft_channel *channel = weft_channel_create(set, name, ctx_index);
	int err, no_socket = -1;

	if (!channel)
		return NULL;
	err = weft_channel_list(channel);
	if (!err && is_own(set, name, ctx_index) && set->usable & WEFT_LINK_BIT(WEFT_LINK_SELF)) {
		channel->negotiation = WEFT_LINK_AGREED;
		err = weft_channel_use(channel, WEFT_LINK_SELF);
		if (!err)
			weft_channel_start(channel, &no_socket, false);
	} else if (!err) {
		weft_dial(channel);
	}
	if (err)
		weft_channel_fail(channel, -err, "could not make a connection");
	return channel;
}

struct weft_channel *weft_cm_connect(struct weft_link_set *set, const struct weft_name *name,
				     unsigned int ctx_index)
{
	struct weft_channel *channel = weft_channel_find(set, weft_name_id(name), ctx_index);

	if (!channel)
		return connect_to(set, name, ctx_index);
	if (channel->handshake && channel->handshake->enquires) {
		channel->handshake->enquires = false;
		channel->handshake->outdated = true;
	}
	return channel;
}

void weft_cm_probe(struct weft_link_set *set, const struct weft_name *name)
{
	struct weft_channel *channel;

	if (!memcmp(name, weft_listener_name(set->listener), sizeof(*name)))
		return;
	channel = connect_to(set, name, 0);
	if (channel && channel->handshake)
		channel->handshake->enquires = true;
}

void weft_channel_fail(struct weft_channel *channel, int error, const char *cause)
{
	struct weft_link_set *set = channel->set;

	if (channel->error)
		return;
	/* In a completion queue that code means a stranger's message, with an address in err_data. */
	channel->error = error == FI_EADDRNOTAVAIL ? FI_EADDRINUSE : (uint16_t)error;
	channel->cause = cause;
	channel->up = false;
	channel->fin_sent = channel->fin_sent || weft_channel_is_disconnecting(channel);
	weft_channel_unlist(channel);
	weft_map_remove(&set->by_id, channel->id);
	weft_list_move_tail(&set->ending, &channel->node);
	weft_progress_tick_soon(set);
}

void weft_channel_broken(struct weft_channel *channel, const char *cause)
{
	char text[WEFT_NAME_TEXT_MAX];

	if (channel->error)
		return;
	channel->up = false;
	if (channel->handshake && !channel->handshake->moving) {
		channel->handshake->conn_broke = true;
		return;
	}
	/* This side was ending it anyway, and what it owed has left. */
	if (channel->set->closing || channel->fin_sent) {
		weft_channel_fail(channel, FI_ECANCELED, cause);
		return;
	}
	if (++channel->reconnects > MENDS_MAX) {
		weft_channel_fail(channel, FI_EHOSTUNREACH, cause);
		return;
	}
	weft_info(EP_CTRL, "mending the connection to %s: %s", weft_name_text(&channel->name, text),
		  cause);
	weft_dial(channel);
}

unsigned int weft_channels_reap(struct weft_link_set *set)
{
	struct weft_channel *channel, *next;
	unsigned int reaped = 0;

	weft_list_for_each_safe(channel, next, &set->ending, node) {
		struct weft_conn *conn = channel->conn;
		char *own_cause = channel->owns_cause ? (char *)channel->cause : NULL;

		if (channel->handshake)
			weft_handshake_end(channel->handshake);
		if (!is_quiet(conn) || (!set->closing && set->events->has_unhandled(channel)))
			continue;
		weft_map_remove(&set->share.holders, channel->id);
		weft_list_remove(&channel->node);
		if (!set->closing && !channel->fin_sent)
			weft_count(set->stats, peers_lost);
		set->events->lost(channel);
		if (conn)
			conn->ops->destroy(conn);
		free(own_cause);
		reaped++;
	}
	return reaped;
}
