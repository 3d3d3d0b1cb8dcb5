/* Messages as they arrive: matched at once, or queued as unexpected. */
#pragma once

#include "proto/core/op.h"

void weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length);
/*
 * For an eager message whose payload is still arriving. If a receive waits that holds it all, that
 * becomes a get, and the header says so.
 */
void weft_eager_match(struct weft_peer *peer, struct weft_eager *eager, size_t length);
/* That get, if it lacks just so many bytes. Else NULL. */
struct weft_op *weft_eager_get(struct weft_peer *peer, const struct weft_eager *eager,
			       size_t length);
void weft_rts_arrived(struct weft_peer *peer, const void *message, size_t length);
