/* A request for a connection, from the passive listener to its answer. */
#include <weft/base/alloc.h>
#include "listener_impl.h"

static bool is_request(const struct weft_cm_msg *msg)
{
	return msg->kind == WEFT_CM_OFFER && !(msg->flags & WEFT_CM_RECONNECT) &&
	       msg->from_channel && !msg->to_channel && !msg->from_ctx &&
	       weft_name_is_valid(&msg->name);
}

static bool find_ends(struct weft_conn_request *request, int fd)
{
	return !weft_socket_name(fd, WEFT_LOCAL_END, &request->local) &&
	       !weft_socket_name(fd, WEFT_REMOTE_END, &request->remote);
}

void weft_conn_request_raise(struct weft_listener *listener, struct weft_incoming *incoming)
{
	struct weft_conn_request *request;

	if (!is_request(&incoming->io.msg)) {
		weft_incoming_turn_away(incoming);
		return;
	}
	request = weft_malloc(sizeof(*request));
	/* A client that is dropped connects again. */
	if (!request || !find_ends(request, incoming->io.fd)) {
		free(request);
		weft_incoming_close(incoming);
		return;
	}
	request->local.incarnation = listener->name.incarnation;
	request->local.token = listener->name.token;
	request->unconfined = listener->unconfined;
	request->private_data = &incoming->io.private_data;
	request->secret = listener->secret;
	request->incoming = incoming;
	incoming->listener = NULL;
	listener->conn_handler->on_request(listener->conn_handler, request);
}

struct weft_incoming *weft_conn_request_unwrap(struct weft_conn_request *request)
{
	struct weft_incoming *incoming = request->incoming;

	explicit_bzero(&request->secret, sizeof(request->secret));
	free(request);
	return incoming;
}

void weft_conn_request_reject(struct weft_conn_request *request, enum weft_reject_reason reason,
			      const struct weft_private_data *private_data)
{
	struct weft_cm_msg msg = { .kind = WEFT_CM_REJECT, .error = reason };

	request->incoming->io.send_data = private_data;
	weft_cm_io_send(&request->incoming->io, &msg);
	weft_incoming_close(weft_conn_request_unwrap(request));
}
