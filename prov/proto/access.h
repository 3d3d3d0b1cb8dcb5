/* What the long way and the express one share in sending an access as a message. */
#pragma once

#include "op.h"

/* Behind this many unanswered accesses of its kind, the caller is taken to be streaming. */
#define WEFT_STREAM_MIN 4

/* For the last fragment of an access. */
static inline unsigned int weft_access_link_flags(const struct weft_peer *peer, enum weft_verb verb)
{
	return peer->busy->started[WEFT_PATH_MESSAGE][verb] > WEFT_STREAM_MIN ? WEFT_FOLLOWED : 0;
}
