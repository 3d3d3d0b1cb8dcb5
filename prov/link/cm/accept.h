/* The server's side of a handshake, from the client's first message on. */
#pragma once

#include "link/listener/accept_queue.h"
#include "handshake.h"

/* Takes over a client from the accept queue. */
void weft_accept_incoming(struct weft_link_set *set, struct weft_incoming *client);
/* The state that waits for the client's next message. */
void weft_accept_recv(struct weft_handshake *handshake);
