/* What the two sides of a handshake have in common. */
#include <stdlib.h>
#include "accept_queue.h"
#include "qp_budget.h"

/* Callers answered in one hold of the lock: each may cost a queue pair, which takes a millisecond. */
enum {
	ANSWER_BATCH = 16
};

/* A failed channel's handshake may be the caller's own, so it is freed later, from here or a reap. */
static bool is_moot(const struct weft_handshake *handshake)
{
	return handshake->channel && handshake->channel->error;
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_handshake *handshake = weft_container(watch, struct weft_handshake, watch);

	if (is_moot(handshake))
		weft_handshake_end(handshake);
	else if (handshake->on_socket)
		handshake->on_socket(handshake);
}

void weft_handshake_adopt(struct weft_link_set *set, struct weft_handshake *handshake)
{
	handshake->set = set;
	handshake->watch.ready = socket_ready;
	handshake->deadline = WEFT_NEVER;
	weft_list_add_tail(&set->handshakes, &handshake->node);
}

void weft_handshake_bind(struct weft_handshake *handshake, struct weft_channel *channel)
{
	if (channel->handshake)
		weft_handshake_end(channel->handshake);
	channel->handshake = handshake;
	channel->up &= handshake->moving;
	handshake->channel = channel;
	weft_handshake_limit(handshake);
}

void weft_handshake_hang_up(struct weft_handshake *handshake)
{
	if (handshake->talk.fd < 0)
		return;
	weft_poller_remove(&handshake->set->control_fds, handshake->talk.fd, &handshake->watch);
	weft_close(handshake->talk.fd);
	handshake->talk.fd = -1;
}

void weft_handshake_end(struct weft_handshake *handshake)
{
	weft_handshake_hang_up(handshake);
	weft_dial_end_turn(handshake);
	if (handshake->channel)
		handshake->channel->handshake = NULL;
	weft_list_remove(&handshake->node);
	free(handshake->diagnosis);
	free(handshake);
}

void weft_handshake_after(struct weft_handshake *handshake, uint64_t delay,
			  weft_handshake_state *on_time)
{
	handshake->on_socket = NULL;
	handshake->on_time = on_time;
	handshake->deadline = weft_now() + delay;
	weft_progress_tick_at(handshake->set, handshake->deadline);
}

void weft_handshake_limit(struct weft_handshake *handshake)
{
	if (!handshake->set->config.by_request || handshake->channel->opened)
		return;
	handshake->expires = weft_now() + handshake->set->config.timeout;
	weft_progress_tick_at(handshake->set, handshake->expires);
}

void weft_handshake_failed(struct weft_handshake *handshake, int err)
{
	if (err == -FI_EAGAIN)
		return;
	if (handshake->moving)
		weft_move_abandon(handshake);
	else if (handshake->talk.role == WEFT_CALLER)
		weft_dial_failed(handshake, err);
	else
		weft_answer_failed(handshake, err);
}

static void dropped(struct weft_handshake *handshake)
{
	weft_handshake_failed(handshake, -FI_ECONNRESET);
}

void weft_handshake_pause(struct weft_handshake *handshake, uint64_t delay,
			  weft_handshake_state *on_time)
{
	weft_handshake_after(handshake, delay, on_time);
	handshake->on_socket = dropped;
}

void weft_handshake_introduce(struct weft_handshake *handshake, enum weft_link_kind kind)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_link_set *set = handshake->set;

	handshake->proposal = (struct weft_step){
		.link = kind,
		.flags = (handshake->mending ? WEFT_STEP_MENDS : 0) |
			 (handshake->capped ? WEFT_STEP_CAPPED : 0),
		.from_ctx = (uint16_t)set->ctx_index,
		.to_ctx = channel->ctx_index,
		.epoch = channel->epoch,
		.ctx_count = (uint16_t)weft_listener_ctx_count(set->listener),
		.incarnation = weft_listener_incarnation(set->listener),
		.from_channel = channel->id,
		.to_channel = handshake->mending || channel->opened ? channel->remote_id : 0,
		.name = *weft_listener_name(set->listener),
	};
	weft_whereabouts_of(set, &handshake->proposal.whereabouts);
}

int weft_handshake_propose(struct weft_handshake *handshake, enum weft_link_kind kind)
{
	struct weft_channel *channel = handshake->channel;
	int err;

	weft_handshake_introduce(handshake, kind);
	if (!handshake->mending && !handshake->has_conn) {
		err = weft_channel_use(channel, kind);
		handshake->capped |= err == -FI_EBUSY;
		if (err)
			return err;
		handshake->has_conn = true;
	}
	err = channel->conn->ops->prepare(
		channel->conn, handshake->proposal.address,
		handshake->talk.role == WEFT_CALLER ? NULL : handshake->talk.step.address);
	if (err != -FI_EAGAIN)
		handshake->has_conn = false;
	handshake->conn_broke = false;
	return err;
}

int weft_handshake_join(struct weft_handshake *handshake)
{
	const struct weft_step *step = &handshake->talk.step;
	struct weft_channel *channel = handshake->channel;
	int err = step->from_channel ? channel->conn->ops->join(channel->conn, step->address) :
				       -FI_EINVAL;

	if (err)
		return err;
	channel->remote_id = step->from_channel;
	channel->remote_incarnation = (uint32_t)step->incarnation;
	channel->has_other_contexts = step->ctx_count > 1;
	channel->epoch = (uint32_t)weft_max(channel->epoch, step->epoch) + 1;
	handshake->capped |= !!(step->flags & WEFT_STEP_CAPPED);
	return 0;
}

void weft_handshake_finish(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	bool broke = handshake->conn_broke, mended = handshake->mending;
	int fd = handshake->talk.fd;

	if (!mended)
		channel->wants_qp = handshake->capped && channel->conn->ops->kind == WEFT_LINK_UD;
	weft_diagnosis_report(handshake);
	weft_poller_remove(&handshake->set->control_fds, fd, &handshake->watch);
	handshake->talk.fd = -1;
	weft_handshake_end(handshake);

	channel->negotiation = WEFT_LINK_AGREED;
	if (broke)
		weft_channel_broken(channel, "the connection broke as it was made");
	else
		weft_channel_start(channel, &fd, mended);
	if (fd >= 0)
		weft_close(fd);
}

static void run_timers(struct weft_link_set *set)
{
	struct weft_handshake *handshake;
	uint64_t now = weft_now();
	size_t count = 0;

	weft_list_for_each(handshake, &set->handshakes, node)
		count++;
	/* A step may end any other handshake, so the list is turned, and none is held across one. */
	while (count-- &&
	       (handshake = weft_list_first(&set->handshakes, struct weft_handshake, node))) {
		weft_list_move_tail(&set->handshakes, &handshake->node);
		if (handshake->turn_ends <= now)
			weft_dial_end_turn(handshake);
		if (handshake->expires && handshake->expires <= now)
			weft_channel_fail(handshake->channel, FI_ETIMEDOUT,
					  handshake->params ?
						  "nobody has accepted or rejected the request" :
						  "the peer has not finished the handshake");
		if (is_moot(handshake)) {
			weft_handshake_end(handshake);
			continue;
		}
		if (handshake->expires)
			weft_progress_tick_at(set, handshake->expires);
		if (handshake->deadline <= now) {
			handshake->deadline = WEFT_NEVER;
			handshake->on_time(handshake);
		} else {
			weft_progress_tick_at(set, handshake->deadline);
		}
	}
}

static void take_callers(struct weft_link_set *set)
{
	if (!atomic_exchange(&set->called, false))
		return;
	for (int i = 0; i < ANSWER_BATCH; i++) {
		struct weft_handshake *handshake =
			weft_accept_queue_pop(set->listener, set->ctx_index);

		if (!handshake)
			return;
		weft_answer(set, handshake);
	}
	atomic_store(&set->called, true);
	weft_progress_tick_soon(set);
}

void weft_handshakes_run(struct weft_link_set *set)
{
	weft_poller_dispatch(&set->control_fds);
	take_callers(set);
	run_timers(set);
	weft_share_review(set);
	weft_cm_check_disconnects(set);
	weft_dial_queued(set);
}
