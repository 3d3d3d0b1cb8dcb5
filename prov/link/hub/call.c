/* A request for a connection, from the passive listener to its answer. */
#include <weft/base/alloc.h>
#include "listening.h"

static bool is_request(const struct weft_step *step)
{
	return step->kind == WEFT_STEP_OFFER && !(step->flags & WEFT_STEP_MENDS) &&
	       step->from_channel && !step->to_channel && !step->from_lane &&
	       weft_name_is_valid(&step->name);
}

static bool find_ends(struct weft_call *call, int fd)
{
	return !weft_socket_name(fd, WEFT_NEAR_END, &call->local) &&
	       !weft_socket_name(fd, WEFT_FAR_END, &call->remote);
}

void weft_call_announce(struct weft_listener *listener, struct weft_handshake *handshake)
{
	struct weft_call *call;

	if (!is_request(&handshake->talk.step)) {
		weft_caller_turn_away(handshake);
		return;
	}
	call = weft_malloc(sizeof(*call));
	/* A caller that is dropped calls again. */
	if (!call || !find_ends(call, handshake->talk.fd)) {
		free(call);
		weft_caller_hang_up(handshake);
		return;
	}
	call->local.incarnation = listener->name.incarnation;
	call->local.token = listener->name.token;
	call->parcel = &handshake->talk.parcel;
	call->secret = listener->secret;
	call->handshake = handshake;
	handshake->listener = NULL;
	listener->porter->called(listener->porter, call);
}

static void free_call(struct weft_call *call)
{
	explicit_bzero(&call->secret, sizeof(call->secret));
	free(call);
}

void weft_call_refuse(struct weft_call *call, enum weft_refusal refusal,
		      const struct weft_parcel *parcel)
{
	struct weft_step step = { .kind = WEFT_STEP_REFUSE, .error = refusal };

	call->handshake->talk.enclosure = parcel;
	weft_talk_say(&call->handshake->talk, &step);
	weft_caller_hang_up(call->handshake);
	free_call(call);
}

struct weft_channel *weft_hub_new_channel(struct weft_hub *hub, const struct weft_name *name)
{
	return weft_channel_create(hub, name, 0);
}

void weft_channel_accept(struct weft_channel *channel, struct weft_call *call,
			 struct weft_errand *errand)
{
	struct weft_handshake *handshake = call->handshake;

	handshake->talk.enclosure = &errand->sent;
	free_call(call);
	weft_channel_rename(channel, &handshake->talk.step.name);
	weft_answer_request(channel, handshake);
}
