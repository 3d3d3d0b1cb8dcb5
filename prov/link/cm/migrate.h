/*
 * Migrating a working channel to another link. The server pauses until all that it has sent is
 * acknowledged, and accepts. Then the client does the same. Now nothing is in flight, so the two
 * agree on a link as on first contact, and no message can be lost or overtaken.
 */
#pragma once

#include "handshake.h"

/* The first step of the client, and that of the server. */
void weft_migrate_request(struct weft_handshake *handshake);
void weft_migrate_consider(struct weft_handshake *handshake);
