/*
 * Flow control for the receives. A credit stands for a posted receive, and a peer's
 * window is the credits that it holds, has used, or is owed. An idle peer's window is one.
 *
 * Any message returns the credits that are owed. A sender that has used half of its window asks, and
 * only then gets a message of their own. That answer takes no credit: the asker has set a receive
 * aside for it. Each answer also resizes the window.
 *
 * Two rules keep a sender from waiting for ever, whether the receiver polls or not. Either it holds a
 * credit, or it is asking. And the message that takes its last credit is urgent.
 *
 * Nothing is sent without a credit or a receive that was set aside, not even a FIN: on iWARP, a send
 * that finds no receive ends the connection. recv_budget.h says who gets the receives.
 */
#pragma once

#include "rc.h"

/*
 * Gives the peer its floor, for as long as the connection lasts. A channel's next one takes it over.
 * -FI_EAGAIN while the receives grow or others give some back, and -FI_ENOMEM if there are none.
 */
int weft_rc_credits_admit(struct rc_conn *conn);
/* The connection has no queue pair, and will get none. */
void weft_rc_credits_leave(struct rc_conn *conn);
/* Gives the peer of a new queue pair its first window, whose receives are then posted. */
int weft_rc_credits_open(struct rc_conn *conn);
void weft_rc_credits_join(struct rc_conn *conn, uint32_t peer_window);

/*
 * How many of the wanted messages may be sent now. Some keep the last credit for an urgent one. A
 * connection that has long been unable to ask for more is broken, and then has fewer than it holds.
 */
uint32_t weft_rc_credits_usable(struct rc_conn *conn, uint32_t wanted, bool urgent);
/* Takes one that is usable. Returns flags for the message. */
unsigned int weft_rc_credits_spend(struct rc_conn *conn, bool more);

/* Has the service thread make a pass soon. These get rarer while nothing moves. */
void weft_rc_poll_later(struct rc_link *link);

/* Before and after the payload of what has arrived. False if the peer has broken the rules. */
bool weft_rc_credits_take(struct rc_conn *conn, struct rc_header header);
bool weft_rc_credits_account(struct rc_conn *conn, struct rc_header header);

/* At the end of a pass. False if an answer or a FIN is left to send. */
bool weft_rc_return_credits(struct rc_conn *conn);
/* The FIN waits for all messages, and for a credit. A peer that gets none sees a failure. */
void weft_rc_send_fin(struct weft_conn *base);

static inline bool rc_fin_waits(const struct rc_conn *conn)
{
	return conn->credits.fin_waits && conn->state == RC_STARTED;
}

/* Whether that many messages need do no more than count down the credits. */
static inline bool rc_credits_are_ample(const struct rc_credits *credits, uint32_t count)
{
	return credits->held > credits->low + (count - 1);
}

static inline bool rc_credits_may_take(const struct rc_credits *credits, uint32_t granted)
{
	return credits->held + granted <= RC_WINDOW_MAX;
}

/* For a message whose receive is free again. False if the peer had no credit for it. */
static inline bool rc_credits_owe_one(struct rc_credits *credits)
{
	if (unlikely(credits->header.credits >= credits->window))
		return false;
	credits->header.credits++;
	return true;
}
