/* What striping keeps in the structures of core/. Only this folder names these fields. */
#pragma once

#include <weft/base/list.h>

struct weft_stripe_worker {
	struct weft_list peers; /* of struct weft_lanes */
	size_t transfers;	/* of all those */
	uint64_t next_review;
};

struct weft_stripe_active {
	/* The one that this peer is; NULL before its first large transfer. */
	struct weft_lane *lane;
};

struct weft_stripe_op {
	size_t least;	 /* bytes in a piece for a further lane */
	bool copied;	 /* it goes as messages on any lane */
	bool leading;	 /* its first piece is out, and the others wait for that */
	bool by_message; /* a piece has reached the target's CPU, which has not counted it */
};
