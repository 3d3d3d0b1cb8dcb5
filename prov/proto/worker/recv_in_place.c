/*
 * Payloads that a link receives straight into their place: those of writes, of eager messages, and
 * of the replies to reads and gets. What is left of the message, if only its header, is then
 * handled like any other. So nothing here fails, counts or completes: in any doubt the link is
 * refused.
 */
#include <weft/base/iov.h>
#include "proto/msg/credit.h"
#include "proto/msg/recv.h"
#include "proto/rma/postpone.h"
#include "proto/rma/target_am.h"
#include "recv_in_place.h"

static bool result_in_place(struct weft_peer *peer, const struct weft_ctrl_msg *reply,
			    size_t length, struct weft_recv_iov *place)
{
	const struct weft_op *op = weft_op_find(peer, reply->hdr.id);

	place->hdr_length = sizeof(*reply);
	length -= sizeof(*reply);
	if (!op || op->request.opcode != WEFT_OP_READ || reply->hdr.count || reply->hdr.status ||
	    reply->value != op->received || !weft_within(reply->value, length, 0, op->sent))
		return false;
	place->count = weft_buffers_slice(place->pieces, &op->request.result, reply->value, length);
	return true;
}

static bool message_in_place(struct weft_peer *peer, struct weft_eager *eager, size_t length,
			     struct weft_recv_iov *place)
{
	const struct weft_op *op;

	if (eager->hdr.flags & WEFT_SHORT)
		return false;
	place->hdr_length = sizeof(*eager);
	length -= sizeof(*eager);
	if (!(eager->hdr.flags & WEFT_MATCHED))
		weft_eager_match(peer, eager, length);
	op = weft_eager_get(peer, eager, length);
	if (!op)
		return false;
	place->count = weft_buffers_slice(place->pieces, &op->request.result, op->received, length);
	return true;
}

static bool is_message(const struct weft_hdr *hdr)
{
	return hdr->type == WEFT_OP_SEND || hdr->type == WEFT_OP_TSEND;
}

bool weft_recv_in_place(struct weft_channel *channel, void *hdr, size_t length,
			struct weft_recv_iov *place)
{
	uint8_t type = ((const struct weft_hdr *)hdr)->type;

	if (weft_peer_has_postponed(weft_peer_of(channel)))
		return false;
	if (type == WEFT_OP_WRITE)
		return weft_write_in_place(weft_peer_of(channel), hdr, length, place);
	if (is_message(hdr))
		return message_in_place(weft_peer_of(channel), hdr, length, place);
	return type == WEFT_TYPE_REPLY &&
	       result_in_place(weft_peer_of(channel), hdr, length, place);
}

void weft_recv_in_place_advance(struct weft_channel *channel, void *hdr, size_t length)
{
	struct weft_peer *peer = weft_peer_of(channel);
	struct weft_access *access = hdr;
	struct weft_ctrl_msg *reply = hdr;

	if (access->hdr.type == WEFT_OP_WRITE) {
		size_t offset = weft_access_offset(access) + length;

		access->offset_low = (uint32_t)offset;
		access->offset_high = (uint16_t)(offset >> 32);
		return;
	}
	if (is_message(hdr))
		weft_credit_spend(peer, length);
	else
		reply->value += length;
	weft_op_find(peer, reply->hdr.id)->received += length;
}
