/*
 * Sends that wait here for their match, since the receiver has no room for them or they are large.
 * One that is as small as an inject is held as no more than its payload. A sender is slowed down
 * before their number grows, and refused at a limit.
 */
#pragma once

#include "proto/core/op.h"

/* In the id of an RTS whose payload is held. No operation's has it. */
#define WEFT_HELD_ID (UINT32_C(1) << 31)
/* So many rendezvous sends to one peer wait before its sender is first slowed down. */
#define WEFT_RNDV_SENDS_MIN 1024

/* Ownership: its peer's, by the RTS's id. */
struct weft_held {
	uint16_t length;
	bool pushed, handed_over, uncounted;
	char bytes[];
};

/*
 * A counter is all that tells of an inject, so it tells of its end. Any other send completes at
 * once.
 */
static inline bool weft_held_counts_late(const struct weft_request *request)
{
	return request->flags & WEFT_SILENT && !request->counter;
}

/* For a send that is about to have its RTS sent. Gives the RTS's id, or 0 if it stays an operation. */
uint32_t weft_held_add(struct weft_op *op);
/* The RTS could not be sent. */
void weft_held_remove(struct weft_peer *peer, uint32_t id);
/* The peer has answered that RTS. False if there is none. */
bool weft_held_finish(struct weft_peer *peer, uint32_t id);
/*
 * The peer has asked for that held payload, or that operation's. It will likely want those that follow,
 * so they are sent now, as far as credit allows.
 */
void weft_held_push_after(struct weft_peer *peer, uint32_t id, struct weft_op *op);
/* For a close: once the peer has stopped receiving, sends it what is held, past its limit. */
void weft_held_hand_over(struct weft_peer *peer);
void weft_payload_arrived(struct weft_peer *peer, const void *message, size_t length);
/*
 * Counts the injects as failed. Unless the application is told already, that entry will count for
 * one.
 */
void weft_held_forget_peer(struct weft_peer *peer, bool told);

/* For a send to a peer that is crowded: 0, -FI_EAGAIN or -FI_ENOSPC. */
int weft_held_admit(struct weft_peer *peer, const struct weft_request *request);

/* The peer has received something, or has made room. */
static inline void weft_held_note_progress(struct weft_peer_active *active)
{
	active->msg.stalled_since = 0;
	active->msg.held_seen_at = 0;
	active->msg.stall_checked = false;
	if (!active->msg.rndv_count)
		active->msg.doublings = 0;
}

static inline bool weft_peer_is_crowded(const struct weft_peer *peer)
{
	return peer->active->msg.rndv_count >= WEFT_RNDV_SENDS_MIN;
}

static inline bool weft_peer_has_held(const struct weft_peer *peer)
{
	return peer->active->msg.held.count;
}

/* For a snapshot of a peer that has some: gives their number, and when they were first seen. */
static inline size_t weft_held_see(struct weft_peer *peer, uint64_t now, uint64_t *seen_at)
{
	struct weft_msg_active *msg = &peer->active->msg;

	*seen_at = msg->held_seen_at = msg->held_seen_at ?: now;
	return msg->held.count;
}
