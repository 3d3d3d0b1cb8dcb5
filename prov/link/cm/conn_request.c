/* A request for a connection, from the passive listener to its answer. */
#include <weft/base/alloc.h>
#include "listener.h"

static bool is_request(const struct weft_step *step)
{
	return step->kind == WEFT_STEP_OFFER && !(step->flags & WEFT_STEP_MENDS) &&
	       step->from_channel && !step->to_channel && !step->from_ctx &&
	       weft_name_is_valid(&step->name);
}

static bool find_ends(struct weft_conn_request *call, int fd)
{
	return !weft_socket_name(fd, WEFT_NEAR_END, &call->local) &&
	       !weft_socket_name(fd, WEFT_FAR_END, &call->remote);
}

void weft_call_announce(struct weft_listener *listener, struct weft_handshake *handshake)
{
	struct weft_conn_request *call;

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
	call->private_data = &handshake->talk.private_data;
	call->secret = listener->secret;
	call->handshake = handshake;
	handshake->listener = NULL;
	listener->conn_handler->on_request(listener->conn_handler, call);
}

static void free_call(struct weft_conn_request *call)
{
	explicit_bzero(&call->secret, sizeof(call->secret));
	free(call);
}

void weft_conn_request_reject(struct weft_conn_request *call, enum weft_reject_reason refusal,
			      const struct weft_private_data *private_data)
{
	struct weft_step step = { .kind = WEFT_STEP_REFUSE, .error = refusal };

	call->handshake->talk.enclosure = private_data;
	weft_talk_say(&call->handshake->talk, &step);
	weft_caller_hang_up(call->handshake);
	free_call(call);
}

struct weft_channel *weft_cm_new_channel(struct weft_link_set *set, const struct weft_name *name)
{
	return weft_channel_create(set, name, 0);
}

void weft_channel_accept(struct weft_channel *channel, struct weft_conn_request *call,
			 struct weft_connect_params *params)
{
	struct weft_handshake *handshake = call->handshake;

	handshake->talk.enclosure = &params->sent;
	free_call(call);
	weft_channel_rename(channel, &handshake->talk.step.name);
	weft_answer_request(channel, handshake);
}
