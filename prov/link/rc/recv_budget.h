/*
 * Who may have a link's receives. No receive is ever promised twice, so no send finds none.
 *
 * A peer's floor is one receive for its credit, and one for the answer to this side's ask. With
 * those it depends on no other peer. A peer whose floor cannot be had takes another link. What is
 * left is the extra of the windows.
 *
 * Where nothing limits registration, a shared queue keeps only a few receives for all answers, and
 * grows when more are needed. It keeps the room to grow by one for each peer. If the device
 * refuses all the same, a connection that is left waiting is broken, and finds no floor when it returns.
 */
#pragma once

#include "rc.h"

enum rc_room {
	RC_ROOM_NOW,
	RC_ROOM_GROWING,
	RC_ROOM_IN_WINDOWS, /* their peers may give it back */
	RC_ROOM_NONE,
};

/* Whether there is room for a new peer. These two make the pool grow a little ahead of the need. */
enum rc_room weft_rc_budget_floor(struct rc_link *link);
/* Whether a receive can be set aside for a further answer. */
bool weft_rc_budget_answer(struct rc_link *link);

/* The receives that windows may take now. */
uint32_t weft_rc_budget_grantable(const struct rc_link_rx *rx);
/* The largest window that is fair to the other peers. */
uint32_t weft_rc_budget_window(const struct rc_conn *conn);

/* A difference that stops at zero. */
static inline uint32_t rc_less(size_t amount, size_t part)
{
	return (uint32_t)(amount - weft_min(amount, part));
}
