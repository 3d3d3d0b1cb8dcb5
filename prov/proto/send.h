/* The sender's side of messages. */
#pragma once

#include "op.h"

enum weft_step_result weft_send_emit(struct weft_op *op);
void weft_pull_arrived(struct weft_peer *peer, const void *message, size_t length);
