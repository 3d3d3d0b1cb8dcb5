#include <weft/base/alloc.h>
#include "link/core/replay.h"
#include "link/ip/race.h"
#include "link/listener/accept_queue.h"
#include "conn.h"
#include "diagnosis.h"
#include "qp_budget.h"

/* Longer gaps between polls are this side's own delay, and say nothing of the path. */
#define POLL_GAP_MAX (20 * WEFT_MILLISECOND)

/* A channel may fail inside its own handshake, so that is freed later: from here, or by a reap. */
static bool is_obsolete(const struct weft_handshake *handshake)
{
	return handshake->channel && handshake->channel->error;
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_handshake *handshake = weft_container(watch, struct weft_handshake, watch);

	if (is_obsolete(handshake))
		weft_handshake_end(handshake);
	else if (handshake->on_socket)
		handshake->on_socket(handshake);
}

struct weft_handshake *weft_handshake_create(struct weft_link_set *set,
					     void (*on_error)(struct weft_handshake *, int))
{
	struct weft_handshake *handshake = weft_calloc(1, sizeof(*handshake));

	if (!handshake)
		return NULL;
	handshake->set = set;
	handshake->watch.ready = socket_ready;
	handshake->on_error = on_error;
	handshake->deadline = WEFT_NEVER;
	handshake->io.fd = -1;
	weft_list_add_tail(&set->cm->handshakes, &handshake->node);
	set->progress.handshakes++;
	return handshake;
}

void weft_handshake_bind(struct weft_handshake *handshake, struct weft_channel *channel)
{
	if (channel->handshake)
		weft_handshake_end(channel->handshake);
	channel->handshake = handshake;
	channel->moving = false;
	if (!handshake->migrating)
		weft_channel_take_down(channel);
	handshake->channel = channel;
	handshake->pair = weft_channel_pair(channel);
	weft_handshake_set_expiry(handshake);
}

void weft_handshake_close_socket(struct weft_handshake *handshake)
{
	if (handshake->io.fd < 0)
		return;
	weft_poller_remove(&handshake->set->control_fds, handshake->io.fd, &handshake->watch);
	weft_close(handshake->io.fd);
	handshake->io.fd = -1;
}

void weft_handshake_stop_race(struct weft_handshake *handshake)
{
	if (handshake->race)
		weft_race_stop(handshake->race);
	handshake->race = NULL;
}

static void release_slot(struct weft_handshake *handshake)
{
	handshake->set->cm->slots_used -= handshake->slot_until != 0;
	handshake->slot_until = 0;
}

void weft_handshake_end_trial(struct weft_handshake *handshake)
{
	if (!handshake->trial)
		return;
	weft_list_add_tail(&handshake->set->ending, &handshake->trial->node);
	weft_progress_tick_soon(handshake->set);
	handshake->trial = NULL;
}

void weft_handshake_end(struct weft_handshake *handshake)
{
	weft_handshake_end_trial(handshake);
	weft_handshake_close_socket(handshake);
	weft_handshake_stop_race(handshake);
	release_slot(handshake);
	handshake->set->progress.handshakes--;
	if (handshake->channel)
		handshake->channel->handshake = NULL;
	weft_list_remove(&handshake->node);
	free(handshake->diagnosis);
	free(handshake);
}

void weft_handshake_set_timer(struct weft_handshake *handshake, uint64_t delay,
			      weft_handshake_state *on_time)
{
	handshake->on_socket = NULL;
	handshake->on_time = on_time;
	handshake->deadline = weft_now() + delay;
	weft_progress_tick_at(handshake->set, handshake->deadline);
}

void weft_handshake_set_expiry(struct weft_handshake *handshake)
{
	if (!handshake->set->config.by_request || handshake->channel->opened)
		return;
	handshake->expires = weft_now() + handshake->set->config.timeout;
	weft_progress_tick_at(handshake->set, handshake->expires);
}

void weft_handshake_cancel_migration(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;

	weft_handshake_end(handshake);
	if (!weft_channel_is_connected(channel))
		weft_channel_broken(channel, "a migration to another link was cut short");
}

void weft_handshake_failed(struct weft_handshake *handshake, int err)
{
	if (err == -FI_EAGAIN)
		return;
	if (handshake->migrating)
		weft_handshake_cancel_migration(handshake);
	else
		handshake->on_error(handshake, err);
}

static void dropped(struct weft_handshake *handshake)
{
	weft_handshake_failed(handshake, -FI_ECONNRESET);
}

void weft_handshake_pause(struct weft_handshake *handshake, uint64_t delay,
			  weft_handshake_state *on_time)
{
	weft_handshake_set_timer(handshake, delay, on_time);
	handshake->on_socket = dropped;
}

static struct weft_pair pair_for(const struct weft_handshake *handshake, enum weft_link_kind kind)
{
	return WEFT_LINK_BIT(kind) & WEFT_VERBS_LINKS ? handshake->pair : WEFT_HOME_PAIR;
}

bool weft_handshake_take_pair(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;
	bool valid = offer->to_rail < WEFT_RAILS_MAX && offer->from_rail < WEFT_RAILS_MAX;

	if (valid)
		handshake->pair = (struct weft_pair){ offer->to_rail, offer->from_rail };
	return valid;
}

void weft_handshake_commit(struct weft_handshake *handshake)
{
	weft_channel_take_down(handshake->channel);
	handshake->channel->moving = true;
	handshake->migrating = false;
	handshake->reconnecting = true;
}

uint64_t weft_handshake_time_probes(struct weft_handshake *handshake)
{
	struct weft_path_probe *probe = &handshake->probe;
	uint64_t now = weft_now();

	probe->spent += weft_min(now - probe->last_poll, POLL_GAP_MAX);
	probe->last_poll = now;
	return probe->spent;
}

void weft_handshake_fill_msg(struct weft_handshake *handshake, enum weft_link_kind kind)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_link_set *set = handshake->set;
	const struct weft_identity *id = weft_listener_identity(set->listener);

	handshake->proposal = (struct weft_cm_msg){
		.link = kind,
		.flags = (handshake->reconnecting ? WEFT_CM_RECONNECT : 0) |
			 (handshake->capped ? WEFT_CM_CAPPED : 0),
		.from_ctx = (uint16_t)set->cm->ctx_index,
		.to_ctx = channel->ctx_index,
		.epoch = channel->epoch,
		.ctx_count = (uint16_t)id->ctx_count,
		.incarnation = id->incarnation,
		.from_channel = channel->id,
		.to_channel = handshake->reconnecting || channel->opened ? channel->remote_id : 0,
		.name = *weft_listener_name(set->listener),
		.stream = handshake->stream,
		.from_rail = pair_for(handshake, kind).local,
		.to_rail = pair_for(handshake, kind).remote,
		.netifs = id->ways,
	};
	weft_pairing_describe(set, &handshake->proposal.rails);
	weft_host_info_get(set, handshake->proposal.from_rail, &handshake->proposal.host_info);
}

int weft_handshake_propose(struct weft_handshake *handshake, enum weft_link_kind kind)
{
	struct weft_channel *channel = handshake->channel;
	int err;

	weft_handshake_fill_msg(handshake, kind);
	if (!handshake->has_conn) {
		err = weft_channel_use(channel, kind, pair_for(handshake, kind));
		handshake->capped |= err == -FI_EBUSY;
		if (err)
			return err;
		handshake->has_conn = true;
	}
	/* Nothing arrives between the end of the old connection and the join of this one. */
	handshake->proposal.received = channel->received;
	err = channel->conn->ops->prepare(
		channel->conn, handshake->proposal.address,
		handshake->io.role == WEFT_CLIENT ? NULL : handshake->io.msg.address);
	if (err != -FI_EAGAIN)
		handshake->has_conn = false;
	handshake->conn_broke = false;
	return err;
}

int weft_handshake_join(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *msg = &handshake->io.msg;
	struct weft_channel *channel = handshake->channel;
	int err;

	if (!msg->from_channel || !weft_replay_seek(channel, msg->received))
		return -FI_EINVAL;
	err = channel->conn->ops->join(channel->conn, msg->address);
	if (err)
		return err;
	weft_host_learn(&handshake->set->cm->ip, channel, &msg->netifs);
	channel->has_rails = !channel->is_lane &&
			     weft_pairing_may_stripe(&handshake->proposal.rails, &msg->rails);
	channel->remote_id = msg->from_channel;
	channel->remote_incarnation = (uint32_t)msg->incarnation;
	channel->has_other_contexts = msg->ctx_count > 1;
	channel->epoch = (uint32_t)weft_max(channel->epoch, msg->epoch) + 1;
	handshake->capped |= !!(msg->flags & WEFT_CM_CAPPED);
	return 0;
}

void weft_handshake_finish(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_change change = handshake->change;
	bool broke = handshake->conn_broke;
	int fd = handshake->io.fd;

	change.leads = handshake->io.role == WEFT_CLIENT;
	channel->wants_qp = handshake->capped && weft_channel_link(channel) == WEFT_SHARED_QP_LINK;
	weft_diagnosis_report(handshake);
	weft_ip_connected(&handshake->set->cm->ip, channel, &handshake->io);
	weft_poller_remove(&handshake->set->control_fds, fd, &handshake->watch);
	handshake->io.fd = -1;
	weft_handshake_end(handshake);

	channel->negotiation = WEFT_LINK_AGREED;
	if (broke)
		weft_channel_broken(channel, "the connection broke as it was made");
	else
		weft_channel_start(channel, &fd, &change);
	if (fd >= 0)
		weft_close(fd);
}

static bool has_lost_interface(const struct weft_handshake *handshake)
{
	const struct weft_ip *ip = &handshake->set->cm->ip;

	return ip->has_news && handshake->channel && handshake->io.fd >= 0 &&
	       weft_ip_has_lost(ip, handshake->channel, handshake->io.fd);
}

void weft_handshakes_run_timers(struct weft_link_set *set)
{
	struct weft_handshake *handshake;
	uint64_t now = weft_now();
	size_t count = 0;

	weft_list_for_each(handshake, &set->cm->handshakes, node)
		count++;
	/* A timer may end any other handshake, so the list is rotated, and no iterator is kept. */
	while (count-- &&
	       (handshake = weft_list_first(&set->cm->handshakes, struct weft_handshake, node))) {
		weft_list_move_tail(&set->cm->handshakes, &handshake->node);
		if (handshake->slot_until <= now)
			release_slot(handshake);
		if (handshake->expires && handshake->expires <= now)
			weft_channel_fail(handshake->channel, FI_ETIMEDOUT,
					  handshake->params ?
						  "nobody has accepted or rejected the request" :
						  "the peer has not finished the handshake");
		if (is_obsolete(handshake)) {
			weft_handshake_end(handshake);
			continue;
		}
		if (handshake->expires)
			weft_progress_tick_at(set, handshake->expires);
		if (has_lost_interface(handshake)) {
			weft_handshake_failed(handshake, -FI_ENETDOWN);
		} else if (handshake->deadline <= now) {
			handshake->deadline = WEFT_NEVER;
			handshake->on_time(handshake);
		} else {
			weft_progress_tick_at(set, handshake->deadline);
		}
	}
}
