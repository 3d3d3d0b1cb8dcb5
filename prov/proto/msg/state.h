/* What messages keep in the structures of core/. Only this folder names these fields. */
#pragma once

#include <weft/base/list.h>
#include <weft/base/map.h>
#include "proto/core/wire.h"

struct weft_recv;
struct weft_sender;

struct weft_msg_worker {
	size_t budget;		    /* for unexpected messages: neither used nor granted */
	struct weft_list holders;   /* peers with credit, the longest idle first */
	struct weft_map wants_tick; /* peers, by their channel's id */
	struct weft_map departed; /* by AV index, the name ids of socket addresses that were lost */
	size_t closing_peers;
};

struct weft_msg_peer {
	struct weft_list holder;	/* in the worker's list, while granted may be reclaimed */
	uint32_t credit;		/* that this side may spend */
	uint32_t granted, grant_window; /* that the peer may spend */
	uint32_t received, acked;   /* its messages, and those of them that it has been told of */
	bool asked : 1, denied : 1; /* of this side's request for credit */
	bool closing : 1, said_closing : 1, dismissed : 1;
	bool disconnects : 1, said_disconnect : 1, heard_disconnect : 1; /* see disconnect.h */
	bool wants_tick;
	uint8_t watched_in; /* the last round of sender_watch.c that found a receive for it */
};

struct weft_msg_active {
	/* As sender: see held.h. */
	uint32_t rndv_count; /* sends that wait for their match, held ones too */
	uint32_t cancels;    /* those of them that are being cancelled */
	uint32_t handed_over;
	uint8_t doublings;
	bool stall_checked;
	struct weft_map held;
	size_t held_cursor;
	uint64_t stalled_since; /* or 0 */
	uint64_t held_seen_at;	/* by a snapshot, with no progress since; or 0 */

	/* Of its unexpected messages: the latest, and those that a fenced send waits for. */
	struct weft_sender *sender, *fenced_sender;
	struct weft_map rts_by_id; /* its unexpected ones, once they are listed */
};

struct weft_msg_op_flags {
	bool rndv : 1;		/* its RTS has left */
	bool lacked_credit : 1; /* and it would have been eager */
	bool streaming : 1;	/* its payload is in the control queue */
	bool streamed : 1;	/* its payload has begun to leave, so it cannot be cancelled */
	bool cancelling : 1, revoked : 1; /* see cancel.h */
	bool abandoned : 1; /* it has been reported, and only its id is still in use */
	/* It waits to hear that all earlier sends are matched, perhaps with its own reply here. */
	bool after_matches : 1, answered : 1;
};

struct weft_msg_op {
	uint64_t cancelled_at;
	/* Of a get. */
	struct weft_recv *multi; /* the multi-receive buffer that it fills a part of, or NULL */
	size_t lost;		 /* bytes that do not fit */
	struct weft_hdr rts;
};
