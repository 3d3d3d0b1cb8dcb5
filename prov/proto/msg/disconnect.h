/*
 * Ending the connection to a peer whose address was removed, with nothing lost on either side. Each
 * side waits until all that it began is confirmed, says that it quits, and takes a new connection for
 * what it posts later. When both have, this one is closed.
 */
#pragma once

#include "proto/core/worker.h"

void weft_disconnect_heard(struct weft_peer *peer);
/* Returns whether this side has a step left to take. */
bool weft_disconnect_review(struct weft_peer *peer);
