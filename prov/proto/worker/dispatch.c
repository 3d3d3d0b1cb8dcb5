#include "proto/atomic/loan.h"
#include "proto/msg/ack.h"
#include "proto/msg/cancel.h"
#include "proto/msg/held.h"
#include "proto/msg/recv.h"
#include "proto/msg/rndv.h"
#include "proto/rma/doubt.h"
#include "proto/rma/postpone.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/rkey_export.h"
#include "proto/rma/target_am.h"
#include "proto/stripe/lane.h"
#include "dispatch.h"
#include "reply.h"

void weft_dispatch(struct weft_channel *channel, const void *message, size_t length)
{
	static const struct {
		void (*handle)(struct weft_peer *peer, const void *message, size_t length);
		size_t least;
	} types[WEFT_TYPES] = {
		[WEFT_OP_WRITE] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_READ] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_ATOMIC] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_FETCH] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_COMPARE] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_SEND] = { weft_eager_arrived, WEFT_SHORT_EAGER_SIZE },
		[WEFT_OP_TSEND] = { weft_eager_arrived, WEFT_SHORT_EAGER_SIZE },
		[WEFT_TYPE_REPLY] = { weft_reply_arrived, sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_RKEY_REQUEST] = { weft_rkey_request_arrived,
					     sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_RKEY] = { weft_rkey_arrived, sizeof(struct weft_rkey_info) },
		[WEFT_TYPE_REVOKE] = { weft_revoke_arrived, sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_REVOKE_ACK] = { weft_revoke_ack_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_RTS] = { weft_rts_arrived, sizeof(struct weft_rts) },
		[WEFT_TYPE_GET] = { weft_get_arrived, sizeof(struct weft_get) },
		[WEFT_TYPE_CREDIT_REQUEST] = { weft_credit_request_arrived,
					       sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_CREDIT_GRANT] = { weft_credit_grant_arrived,
					     sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_CREDIT_RECLAIM] = { weft_credit_reclaim_arrived,
					       sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_CREDIT_RETURN] = { weft_credit_return_arrived,
					      sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_RECALL] = { weft_recall_arrived, sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_LOAN_RETURN] = { weft_loan_return_arrived,
					    sizeof(struct weft_loan_return) },
		[WEFT_TYPE_ACK] = { weft_ack_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_CANCEL] = { weft_cancel_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_PAYLOAD] = { weft_payload_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_STOPPED] = { weft_stopped_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_PIECE_REQUEST] = { weft_piece_request_arrived, sizeof(struct weft_get) },
		[WEFT_TYPE_PIECE_RTS] = { weft_piece_rts_arrived, sizeof(struct weft_rts) },
		[WEFT_TYPE_RETIRE] = { weft_retire_arrived, sizeof(struct weft_hdr) },
	};
	struct weft_peer *peer = weft_peer_of(channel);
	/* Read once: a neighbour can change what lies in its ring. */
	const volatile struct weft_hdr *hdr = message;
	uint8_t type = length >= sizeof(*hdr) ? hdr->type : WEFT_TYPES;

	if (unlikely(weft_peer_has_postponed(peer)) && weft_postpone_behind(peer, message, length))
		return;
	if (likely(type < WEFT_TYPES && length >= types[type].least))
		types[type].handle(peer, message, length);
	else
		weft_peer_reject(peer);
}
