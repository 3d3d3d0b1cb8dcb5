#include <stdlib.h>
#include <weft/base/log.h>
#include "link/core/replay.h"
#include "link/links.h"
#include "conn.h"
#include "failover.h"
#include "qp_budget.h"

bool weft_channel_may_use(const struct weft_channel *channel, unsigned int kind)
{
	/* What a started side knows of the peer's regions would mean something else to a neighbour. */
	unsigned int barred =
		WEFT_CAP_SELF | (channel->negotiation == WEFT_LINK_UNCHOSEN ? 0 : WEFT_CAP_SHM);

	return kind < WEFT_LINK_KINDS && channel->set->usable & WEFT_LINK_BIT(kind) &&
	       !(weft_links[kind]->caps & barred);
}

unsigned int weft_channel_links(const struct weft_channel *channel)
{
	unsigned int links = 0;

	for (unsigned int kind = 0; kind < WEFT_LINK_KINDS; kind++) {
		if (weft_channel_may_use(channel, kind) &&
		    (!weft_links[kind]->reaches || weft_links[kind]->reaches(&channel->name)))
			links |= WEFT_LINK_BIT(kind);
	}
	return links;
}

static bool is_quiet(struct weft_conn *conn)
{
	return !conn || weft_conn_quiesce(conn);
}

/* A rail whose link has such a connection is never dormant. */
static bool is_stream_on_further_rail(const struct weft_channel *channel)
{
	return channel->conn && channel->conn->pair.local != WEFT_HOME_RAIL && !channel->is_lane;
}

/* The old connection stays until there is a new one, since the worker may ask about its link. */
int weft_channel_use(struct weft_channel *channel, enum weft_link_kind kind, struct weft_pair pair)
{
	struct weft_link *link;
	struct weft_conn *conn;
	int err;

	if (weft_is_verbs(kind) && weft_link_set_rail_is_down(channel->set, pair.local))
		return -FI_ENETDOWN;
	if (!is_quiet(channel->conn))
		return -FI_EAGAIN;
	weft_qp_budget_put(channel);
	err = channel->trial ? 0 : weft_qp_budget_get(channel, kind);
	if (!err)
		err = weft_link_get(channel->set, weft_links[kind], pair.local, &link);
	if (!err)
		err = link->ops->create(link, &conn);
	if (err) {
		weft_qp_budget_put(channel);
		return err;
	}
	channel->set->dormancy.streams -= is_stream_on_further_rail(channel);
	if (channel->conn)
		channel->conn->ops->destroy(channel->conn);
	conn->ops = link->ops;
	conn->channel = channel;
	conn->pair = pair;
	channel->conn = conn;
	channel->set->dormancy.streams += is_stream_on_further_rail(channel);
	if (pair.local != WEFT_HOME_RAIL)
		weft_progress_rouse_rails(channel->set);
	return 0;
}

static void take_route(struct weft_channel *channel, bool moved)
{
	const struct weft_conn *conn = channel->conn;
	struct weft_link_set *set = channel->set;
	bool new_link = channel->link != conn->ops->kind;

	if (!channel->is_lane && (!channel->opened || new_link))
		weft_stats_add(set->stats, conn->ops->peers_stat, 1);
	if (channel->opened && !moved)
		weft_count(set->stats, reconnects);
	if (moved && new_link && weft_is_verbs(channel->link) && weft_is_verbs(conn->ops->kind)) {
		weft_count(set->stats, peers_moved);
		weft_qp_budget_migrated(set);
	}
	channel->link = conn->ops->kind;
	channel->local_rail = conn->pair.local;
	channel->remote_rail = conn->pair.remote;
	channel->silent = channel->moving = false;
}

void weft_channel_start(struct weft_channel *channel, int *fd, const struct weft_change *change)
{
	const struct weft_link_ops *ops = channel->conn->ops;
	struct weft_link_set *set = channel->set;
	char text[WEFT_NAME_TEXT_MAX];
	int err = ops->start(channel->conn, fd);

	/* The link may have found the connection broken again, which starts a new handshake. */
	if (channel->handshake)
		return;
	if (err)
		weft_channel_fail(channel, -err, "the link could not start");
	if (channel->error)
		return;
	weft_info(EP_CTRL, "%s %s over %s", channel->opened ? "reconnected to" : "connected to",
		  weft_name_text(&channel->name, text), weft_link_name(ops->kind));
	weft_failover_note(channel, change);
	take_route(channel, change->moved);
	weft_replay_start(channel);
	if (!channel->opened) {
		channel->opened = true;
		set->events->opened(channel);
	}
}

static bool try_free_trial(struct weft_channel *trial)
{
	if (!is_quiet(trial->conn))
		return false;
	trial->set->dormancy.streams -= is_stream_on_further_rail(trial);
	if (trial->conn)
		trial->conn->ops->destroy(trial->conn);
	weft_list_remove(&trial->node);
	free(trial);
	return true;
}

bool weft_channel_try_free(struct weft_channel *channel)
{
	char *own_cause = channel->owns_cause ? (char *)channel->cause : NULL;
	struct weft_link_set *set = channel->set;
	struct weft_conn *conn = channel->conn;

	if (channel->trial)
		return try_free_trial(channel);
	if (!is_quiet(conn) || set->events->has_unhandled(channel))
		return false;
	set->dormancy.streams -= is_stream_on_further_rail(channel);
	weft_replay_drop(channel);
	weft_failover_forget(channel);
	weft_qp_budget_put(channel);
	weft_ip_forget(&set->cm->ip, channel);
	weft_list_remove(&channel->node);
	if (!set->closing && !channel->fin_sent && !channel->is_lane)
		weft_count(set->stats, peers_lost);
	set->events->lost(channel);
	if (conn)
		conn->ops->destroy(conn);
	free(own_cause);
	return true;
}
