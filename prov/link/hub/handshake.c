/* What the two sides of a handshake have in common. */
#include <stdlib.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include "lanes.h"

const char *weft_handshake_cause(int err)
{
	switch (-err) {
	case FI_EACCES:
		return "the auth_key, FI_WEFT_KEY or the name's token differs";
	case FI_ENOPROTOOPT:
		return "the other side speaks another version of weft's wire protocol";
	case FI_EIO:
		return "the other side does not speak weft's wire protocol";
	case FI_ECONNREFUSED:
		return "no endpoint listens there";
	case FI_ETIMEDOUT:
		return "the host does not answer";
	default:
		return "the handshake failed";
	}
}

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

void weft_handshake_adopt(struct weft_hub *hub, struct weft_handshake *handshake)
{
	handshake->hub = hub;
	handshake->watch.ready = socket_ready;
	handshake->deadline = WEFT_NEVER;
	weft_list_add_tail(&hub->handshakes, &handshake->node);
}

void weft_handshake_bind(struct weft_handshake *handshake, struct weft_channel *channel)
{
	if (channel->handshake)
		weft_handshake_end(channel->handshake);
	channel->handshake = handshake;
	channel->up = false;
	handshake->channel = channel;
}

void weft_handshake_hang_up(struct weft_handshake *handshake)
{
	if (handshake->talk.fd < 0)
		return;
	weft_poller_remove(&handshake->hub->control, handshake->talk.fd, &handshake->watch);
	weft_close(handshake->talk.fd);
	handshake->talk.fd = -1;
}

void weft_handshake_end(struct weft_handshake *handshake)
{
	weft_handshake_hang_up(handshake);
	if (handshake->channel)
		handshake->channel->handshake = NULL;
	weft_list_remove(&handshake->node);
	free(handshake);
}

void weft_handshake_after(struct weft_handshake *handshake, uint64_t delay,
			  void (*on_time)(struct weft_handshake *handshake))
{
	handshake->on_socket = NULL;
	handshake->on_time = on_time;
	handshake->deadline = weft_now() + delay;
	weft_hub_remind(handshake->hub, handshake->deadline);
}

int weft_handshake_propose(struct weft_handshake *handshake, enum weft_link_kind kind,
			   struct weft_step *step)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_hub *hub = handshake->hub;
	int err;

	*step = (struct weft_step){
		.link = kind,
		.from_lane = (uint16_t)hub->lane,
		.to_lane = channel->lane,
		.epoch = channel->epoch,
		.incarnation = weft_listener_incarnation(hub->listener),
		.from_channel = channel->id,
		.to_channel = handshake->mending ? channel->remote_id : 0,
		.name = *weft_listener_name(hub->listener),
	};
	err = weft_channel_use(channel, kind);
	if (err || !channel->conn->ops->prepare)
		return err;
	return channel->conn->ops->prepare(channel->conn, step->address,
					   handshake->talk.role == WEFT_CALLER);
}

int weft_handshake_join(struct weft_handshake *handshake)
{
	const struct weft_step *step = &handshake->talk.step;
	struct weft_channel *channel = handshake->channel;
	struct weft_conn *conn = channel->conn;
	int err = conn->ops->join ? conn->ops->join(conn, step->address) : 0;

	if (err)
		return err;
	channel->remote_id = step->from_channel;
	channel->remote_incarnation = step->incarnation;
	channel->epoch = (uint32_t)weft_max(channel->epoch, step->epoch) + 1;
	return 0;
}

void weft_handshake_finish(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	int err, fd = handshake->talk.fd;

	weft_poller_remove(&handshake->hub->control, fd, &handshake->watch);
	handshake->talk.fd = -1;
	weft_handshake_end(handshake);

	err = weft_channel_start(channel, &fd);
	if (fd >= 0)
		weft_close(fd);
	if (err)
		weft_channel_fail(channel, -err, "the link could not start");
}

static void run_timers(struct weft_hub *hub)
{
	struct weft_list waiting = WEFT_LIST_INIT(waiting);
	struct weft_handshake *handshake;
	uint64_t now = weft_now();

	/* A step may end any other handshake, so none is held across one. */
	weft_list_splice(&waiting, &hub->handshakes);
	while ((handshake = weft_list_pop(&waiting, struct weft_handshake, node))) {
		weft_list_add_tail(&hub->handshakes, &handshake->node);
		if (is_moot(handshake)) {
			weft_handshake_end(handshake);
		} else if (handshake->deadline <= now) {
			handshake->deadline = WEFT_NEVER;
			handshake->on_time(handshake);
		} else {
			weft_hub_remind(hub, handshake->deadline);
		}
	}
}

void weft_handshakes_run(struct weft_hub *hub)
{
	struct weft_handshake *handshake;

	weft_poller_dispatch(&hub->control);
	while ((handshake = weft_lane_take(hub->listener, hub->lane)))
		weft_handshake_answer(hub, handshake);
	run_timers(hub);
}
