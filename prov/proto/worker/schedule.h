/* Starting the operations that wait in a peer's lists, each on its path. */
#pragma once

#include "proto/stripe/lane.h"

/* For the first in its peer's queue: starts it if it may, and sends what it can. */
enum weft_step weft_op_step(struct weft_op *op);
/* The links' event: sends what it can for each peer in the backlog. Returns how many moved. */
unsigned int weft_backlog_drain(struct weft_link_set *links);
/* Starts the pieces that have just been cut, which would otherwise wait for the next pass. */
void weft_pieces_start(struct weft_lanes *lanes);
