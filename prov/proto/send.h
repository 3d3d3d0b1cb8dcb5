/* The sender's side of messages. */
#pragma once

#include "op.h"

/* For a send that nothing holds up. False if it needs an operation to wait in. */
bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request);
enum weft_step_result weft_send_emit(struct weft_op *op);
void weft_pull_arrived(struct weft_peer *peer, const void *message, size_t length);
