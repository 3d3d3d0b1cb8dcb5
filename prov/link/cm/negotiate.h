/* The client's side of a handshake, after the hello: offering links, and probing the path. */
#pragma once

#include "handshake.h"

/* Offers the best link that is left. */
void weft_negotiate(struct weft_handshake *handshake);
