/*
 * The caller's side of a handshake. Only the TCP connect has a deadline: after it the peer's host
 * is known to be there, and a process that is busy or stopped is waited for.
 */
#include <poll.h>
#include <stdlib.h>
#include <weft/base/log.h>
#include "lanes.h"

#define CONNECT_TIME (10 * WEFT_SECOND)
#define REDIAL_TIME (50 * WEFT_MILLISECOND)

enum {
	/* A listener drops callers that are slow, or too many at once. */
	DROPS_MAX = 4,
	/* Outlasts the winning call's own CONNECT_TIME. */
	CROSSINGS_MAX = 600,
};

static void start_connect(struct weft_handshake *handshake);
static void offer(struct weft_handshake *handshake);

static void fail(struct weft_handshake *handshake, int err, const char *cause)
{
	weft_channel_fail(handshake->channel, -err, cause);
	weft_handshake_end(handshake);
}

static void redial(struct weft_handshake *handshake)
{
	weft_handshake_hang_up(handshake);
	weft_handshake_after(handshake, REDIAL_TIME, start_connect);
}

static void talk_failed(struct weft_handshake *handshake, int err)
{
	if (err == -FI_ECONNRESET && ++handshake->drops <= DROPS_MAX)
		redial(handshake);
	else if (err != -FI_EAGAIN)
		fail(handshake, err, weft_handshake_cause(err));
}

static enum weft_link_kind best_link(const struct weft_handshake *handshake)
{
	return (enum weft_link_kind)__builtin_ctz(handshake->links);
}

static void give_up_link(struct weft_handshake *handshake, const char *reason)
{
	char text[WEFT_NAME_TEXT_MAX];

	weft_info(EP_CTRL, "not using %s to %s: %s", weft_link_name(best_link(handshake)),
		  weft_name_text(&handshake->channel->name, text), reason);
	handshake->links &= handshake->links - 1;
}

static void accepted(struct weft_handshake *handshake)
{
	struct weft_step ready = { .kind = WEFT_STEP_READY };
	int err = weft_handshake_join(handshake);

	if (err) {
		give_up_link(handshake, fi_strerror(-err));
		offer(handshake);
		return;
	}
	err = weft_talk_say(&handshake->talk, &ready);
	if (err)
		fail(handshake, err, weft_handshake_cause(err));
	else
		weft_handshake_finish(handshake);
}

static void hear_answer(struct weft_handshake *handshake)
{
	int err = weft_talk_hear(&handshake->talk);

	if (err) {
		talk_failed(handshake, err);
		return;
	}
	switch (handshake->talk.step.kind) {
	case WEFT_STEP_ACCEPT:
		accepted(handshake);
		break;
	case WEFT_STEP_OTHER_LINK:
		give_up_link(handshake, "the peer declines it");
		offer(handshake);
		break;
	case WEFT_STEP_CROSSED:
		if (++handshake->crossings <= CROSSINGS_MAX)
			redial(handshake);
		else
			fail(handshake, -FI_ETIMEDOUT, "the peer's own call never came");
		break;
	case WEFT_STEP_GONE:
		fail(handshake, handshake->mending ? -FI_ECONNRESET : -FI_ECONNREFUSED,
		     "the peer's endpoint or context is not there");
		break;
	default:
		talk_failed(handshake, -FI_EIO);
	}
}

/* The listener has nothing to say before the offer, so this is its hang-up. */
static void dropped(struct weft_handshake *handshake)
{
	talk_failed(handshake, -FI_ECONNRESET);
}

static void offer(struct weft_handshake *handshake)
{
	struct weft_step step;
	int err;

	while (handshake->links) {
		err = weft_handshake_propose(handshake, best_link(handshake), &step);
		if (err == -FI_EAGAIN) {
			weft_handshake_after(handshake, WEFT_QUIESCE_TIME, offer);
			handshake->on_socket = dropped;
			return;
		}
		if (err) {
			give_up_link(handshake, fi_strerror(-err));
			continue;
		}
		step.kind = WEFT_STEP_OFFER;
		handshake->on_socket = hear_answer;
		err = weft_talk_say(&handshake->talk, &step);
		if (err)
			talk_failed(handshake, err);
		return;
	}
	fail(handshake, -FI_EHOSTUNREACH, "the two sides have no link in common that works");
}

static void hear_greeting(struct weft_handshake *handshake)
{
	int err = weft_talk_hear_greeting(&handshake->talk);
	unsigned int theirs = handshake->talk.greetings[WEFT_LISTENER].links;

	if (err) {
		talk_failed(handshake, err);
		return;
	}
	if (theirs)
		handshake->links &= theirs;
	offer(handshake);
}

static void connected(struct weft_handshake *handshake)
{
	int fd = handshake->talk.fd, err = 0;
	socklen_t length = sizeof(err);

	getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &length);
	err = -err;
	if (!err)
		err = weft_poller_change(&handshake->hub->control, fd, EPOLLIN, &handshake->watch);
	if (!err)
		err = weft_talk_greet(&handshake->talk, 0);
	if (err) {
		talk_failed(handshake, err);
		return;
	}
	handshake->deadline = WEFT_NEVER;
	handshake->on_socket = hear_greeting;
}

static void timed_out(struct weft_handshake *handshake)
{
	struct pollfd socket = { .fd = handshake->talk.fd, .events = POLLOUT };

	/* It may be this process that was stopped, or its turn may not have come. */
	if (poll(&socket, 1, 0) == 1)
		connected(handshake);
	else
		talk_failed(handshake, -FI_ETIMEDOUT);
}

static void start_connect(struct weft_handshake *handshake)
{
	const struct weft_name *name = &handshake->channel->name;
	struct weft_hub *hub = handshake->hub;
	union weft_sockaddr address;
	socklen_t length = weft_name_to_sockaddr(name, &address);
	int err, fd = weft_socket(name->family);

	handshake->talk = (struct weft_talk){ .fd = fd,
					      .role = WEFT_CALLER,
					      .secret = weft_listener_secret(hub->listener),
					      .token = name->token };
	if (fd < 0) {
		fail(handshake, -errno, "no socket could be made");
		return;
	}
	weft_talk_tune(fd);
	if (connect(fd, &address.any, length) && errno != EINPROGRESS && errno != EINTR)
		err = -errno;
	else
		err = weft_poller_add(&hub->control, fd, EPOLLOUT, &handshake->watch);
	if (err) {
		fail(handshake, err == -FI_EAGAIN ? -FI_EADDRNOTAVAIL : err,
		     weft_handshake_cause(err));
		return;
	}
	weft_handshake_after(handshake, CONNECT_TIME, timed_out);
	handshake->on_socket = connected;
}

void weft_handshake_dial(struct weft_channel *channel)
{
	struct weft_handshake *handshake = calloc(1, sizeof(*handshake));

	if (!handshake) {
		weft_channel_fail(channel, FI_ENOMEM, "no memory for a handshake");
		return;
	}
	weft_handshake_adopt(channel->hub, handshake);
	weft_handshake_bind(handshake, channel);
	/* Numbered messages can be sent again only on the link that numbered them. */
	handshake->mending = channel->remote_id != 0;
	handshake->links = handshake->mending ? WEFT_LINK_BIT(channel->conn->ops->kind) :
						weft_hub_links_to(channel->hub, &channel->name);
	start_connect(handshake);
}
