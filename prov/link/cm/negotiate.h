/* The client's side of a handshake, after the hello: offering links, and probing the path. */
#pragma once

#include "handshake.h"

/* Makes the first offer on this socket. */
void weft_negotiate_first(struct weft_handshake *handshake);
