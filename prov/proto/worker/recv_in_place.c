/*
 * Payloads that a link receives straight into their place: those of writes, of eager messages, and of
 * the replies to reads and gets. What is left of the message, if only its head, is then handled like any other.
 * So nothing here fails, counts or completes: in any doubt the link is refused.
 */
#include <weft/base/iov.h>
#include "proto/msg/credit.h"
#include "recv_in_place.h"
#include "proto/msg/rxq.h"
#include "proto/rma/target.h"

/*
 * A fragment with completion data is applied only if its entry has room. A link that met a hole could
 * not go on with its stream.
 */
static bool locate_write(struct weft_peer *peer, const struct weft_access *access, size_t length,
			 struct weft_recv_iov *landing)
{
	const struct weft_range *ranges = (const void *)(access + 1);
	size_t count = access->hdr.count, offset = weft_access_offset(access), total = 0;
	struct weft_target target;

	if (peer->inbound_status || access->hdr.flags & WEFT_HAS_DATA || count > WEFT_IOV_MAX)
		return false;
	for (size_t i = 0; i < count; i++) {
		if (ranges[i].length > WEFT_TRANSFER_MAX)
			return false;
		total += ranges[i].length;
	}
	landing->hdr_length = sizeof(*access) + count * sizeof(*ranges);
	length -= landing->hdr_length;
	/* The offset of what is left must fit the head. */
	if (!weft_within(offset, length, 0, weft_min(total, WEFT_TRANSFER_MAX - 1)) ||
	    weft_target_find(&target, peer->ep, ranges, count,
			     weft_access_needed(WEFT_OP_WRITE, 0)) ||
	    target.sparse)
		return false;
	landing->count = weft_iov_slice(landing->pieces, target.iov, offset, length);
	return true;
}

static bool locate_result(struct weft_peer *peer, const struct weft_ctrl_msg *reply, size_t length,
			  struct weft_recv_iov *landing)
{
	const struct weft_op *op = weft_op_find(peer, reply->hdr.id);

	landing->hdr_length = sizeof(*reply);
	length -= sizeof(*reply);
	if (!op || op->request.opcode != WEFT_OP_READ || reply->hdr.count || reply->hdr.status ||
	    reply->value != op->received || !weft_within(reply->value, length, 0, op->sent))
		return false;
	landing->count =
		weft_iov_slice(landing->pieces, op->request.result.iov, reply->value, length);
	return true;
}

static bool locate_message(struct weft_peer *peer, struct weft_eager *eager, size_t length,
			   struct weft_recv_iov *landing)
{
	const struct weft_op *op;

	landing->hdr_length = sizeof(*eager);
	length -= sizeof(*eager);
	if (!(eager->hdr.flags & WEFT_MATCHED))
		weft_eager_match(peer, eager, length);
	op = weft_eager_pull(peer, eager, length);
	if (!op)
		return false;
	landing->count =
		weft_iov_slice(landing->pieces, op->request.result.iov, op->received, length);
	return true;
}

static bool is_message(const struct weft_hdr *hdr)
{
	return hdr->type == WEFT_OP_SEND || hdr->type == WEFT_OP_TSEND;
}

bool weft_landing_locate(struct weft_channel *channel, void *hdr, size_t length,
			 struct weft_recv_iov *landing)
{
	uint8_t type = ((const struct weft_hdr *)hdr)->type;

	if (weft_peer_of(channel)->active->postponed)
		return false;
	if (type == WEFT_OP_WRITE)
		return locate_write(weft_peer_of(channel), hdr, length, landing);
	if (is_message(hdr))
		return locate_message(weft_peer_of(channel), hdr, length, landing);
	return type == WEFT_TYPE_REPLY &&
	       locate_result(weft_peer_of(channel), hdr, length, landing);
}

void weft_landing_advance(struct weft_channel *channel, void *hdr, size_t length)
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
