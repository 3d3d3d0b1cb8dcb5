/*
 * Asking a peer to leave a connection that works. What follows its consent is a reconnect like any
 * other, and messages need no more than that. But a break can lose the answer to an offload, so each
 * side first lets its own finish.
 */
#pragma once

#include "handshake.h"

/* The first step of the client, and that of the server. */
void weft_migrate_request(struct weft_handshake *handshake);
void weft_migrate_consider(struct weft_handshake *handshake);
