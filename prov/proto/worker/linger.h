/*
 * What a close, or an exit, waits for. What the application takes for done is owed to its peer, and is
 * waited for as long as that peer lives. Anything else gets WEFT_LINGER_TIME to leave.
 */
#pragma once

#include "proto/core/peer.h"

/* One wait. Start it with weft_linger_begin(). */
struct weft_linger {
	uint64_t deadline; /* for what is not owed */
	uint64_t next_wake, pause;
	bool waking;  /* in this step, the peers that are waited for are woken */
	bool at_exit; /* the waiter is an outsider */
	unsigned int rounds;
};

struct weft_linger weft_linger_begin(uint64_t time);
/* Sends on what the peer is owed. Returns whether any of it is left. */
bool weft_linger_on(const struct weft_linger *linger, struct weft_peer *peer);
/* Makes a pass, and lets other threads have the lock for a moment. */
void weft_linger_step(struct weft_linger *linger, struct weft_link_set *links);

/* An exit waits for a worker between these two, which take the lock. The second is its close's wait. */
void weft_linger_register(struct weft_worker *worker);
void weft_linger_close(struct weft_worker *worker);
