#include <weft/base/iov.h>
#include "proto/msg/ack.h"
#include "proto/msg/held.h"
#include "proto/msg/rndv.h"
#include "proto/msg/send.h"
#include "proto/rma/initiator_am.h"
#include "reply.h"

/*
 * A fetch's replies come while it is still being sent. After a failure they bring no bytes, and
 * only their offsets move on, which frees the window.
 */
static bool take_result(struct weft_op *op, const struct weft_ctrl_msg *reply, const void *bytes,
			size_t length)
{
	struct weft_request *request = &op->request;

	if (reply->value < op->received || !weft_within(reply->value, length, 0, op->sent) ||
	    (length && !request->result.count))
		return false;
	if (reply->value != op->received && !reply->hdr.status)
		return false;
	weft_buffers_write(&request->result, reply->value, bytes, length);
	if (weft_opcode_fetches(request->opcode))
		op->peer->active->fetching -= reply->value + length - op->received;
	op->received = reply->value + length;
	return true;
}

static bool may_end(const struct weft_op *op, enum weft_status status)
{
	const struct weft_request *request = &op->request;

	if (!op->is.left || weft_send_is_streaming(op) || !weft_op_is_released(op))
		return false;
	if (weft_opcode_fetches(request->opcode) || (request->opcode == WEFT_OP_READ && !status))
		return op->received == request->length;
	return true;
}

static WEFT_NOINLINE void take_reply(struct weft_peer *peer, struct weft_ctrl_msg reply,
				     const char *bytes, size_t length)
{
	struct weft_op *op = weft_op_find(peer, reply.hdr.id);
	bool last = reply.hdr.flags & WEFT_LAST;

	if (!op && last && weft_held_finish(peer, reply.hdr.id))
		return;
	if (unlikely(!op || reply.hdr.status >= WEFT_STATUSES ||
		     !take_result(op, &reply, bytes, length) ||
		     (last && !may_end(op, reply.hdr.status)))) {
		weft_peer_reject(peer);
		return;
	}
	if (last)
		weft_ack_confirm(peer, op->sends_before);
	if (unlikely(weft_send_has_two_replies(op)))
		weft_send_take_fenced_reply(op, &reply.hdr);
	else if (last)
		weft_op_finish(op, weft_error_of(reply.hdr.status));
}

/* The one, successful reply to an operation. If it has a word, that is most likely an atomic's. */
WEFT_INLINE void take_whole(struct weft_peer *peer, uint32_t id, const char *bytes, size_t length,
			    bool word)
{
	struct weft_op *op = weft_pool_at(&weft_worker_of(peer)->ops, id);

	if (unlikely(!weft_op_awaits(op, peer) || !op->is.fast || op->received ||
		     (word ? !weft_opcode_fetches(op->request.opcode) :
			     length != (op->request.result.count ? op->request.length : 0)))) {
		take_reply(peer, (struct weft_ctrl_msg){ .hdr = { .flags = WEFT_LAST, .id = id } },
			   bytes, length);
		return;
	}
	if (length)
		weft_host_copy(op->request.result.iov->iov_base, bytes, length);
	peer->active->fetching -= weft_am_fetched(op->request.opcode, length);
	weft_ack_confirm(peer, op->sends_before);
	weft_op_finish_fast(op, peer, WEFT_PATH_AM, word ? WEFT_OP_FETCH : op->request.opcode);
}

/* One reply for several operations, whose results are each of that size. */
WEFT_INLINE void take_several(struct weft_peer *peer, struct weft_ctrl_msg reply,
			      const char *further, size_t length, size_t size)
{
	const char *result = (const char *)&reply.value, *end = further + length;
	uint32_t id = reply.hdr.id;

	if (unlikely(reply.hdr.status || length != reply.hdr.count * (sizeof(id) + size))) {
		weft_peer_reject(peer);
		return;
	}
	for (;; further += sizeof(id) + size) {
		take_whole(peer, id, result, size, size);
		if (further == end || unlikely(peer->channel.error))
			return;
		weft_read_once(&id, further, sizeof(id));
		result = further + sizeof(id);
	}
}

static WEFT_NOINLINE void take_shared(struct weft_peer *peer, struct weft_ctrl_msg reply,
				      const char *further, size_t length)
{
	if (reply.hdr.flags & WEFT_WORDS)
		take_several(peer, reply, further, length, sizeof(uint64_t));
	else
		take_several(peer, reply, further, length, 0);
}

void weft_reply_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_ctrl_msg reply = weft_ctrl_msg_in(message);
	const char *bytes = (const char *)message + sizeof(reply);

	length -= sizeof(reply);
	if (reply.hdr.count || reply.hdr.flags & WEFT_WORDS)
		take_shared(peer, reply, bytes, length);
	else if (likely(reply.hdr.flags & WEFT_LAST && !reply.hdr.status && !reply.value))
		take_whole(peer, reply.hdr.id, bytes, length, false);
	else
		take_reply(peer, reply, bytes, length);
}
