/*
 * An endpoint that listens on all addresses, and whose name is a socket address, may be known by any
 * of them. So its first offer carries these aliases, and so does its answer to one.
 */
#pragma once

#include "handshake.h"

/* Adds the endpoint's aliases to the proposal, if it has any. */
int weft_cm_aliases_attach(struct weft_handshake *handshake);
/* If the offer came with aliases, puts the one that this side knows in place of its name. */
int weft_cm_aliases_choose(struct weft_handshake *handshake);
/* Passes on those that an answer came with. */
int weft_cm_aliases_learn(struct weft_handshake *handshake);
