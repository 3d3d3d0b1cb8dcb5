/*
 * Making or mending one channel. dial.c is the caller's side and answer.c the listener's.
 *
 * Ownership: an incoming one is the listener's until it is authenticated, then the hub's.
 */
#pragma once

#include "internal.h"
#include "talk.h"

/* How soon to look again at a connection that is not quiet yet. */
#define WEFT_QUIESCE_TIME WEFT_MILLISECOND

struct weft_handshake {
	struct weft_list node;
	struct weft_watch watch;
	struct weft_listener *listener;
	struct weft_hub *hub;
	struct weft_channel *channel; /* NULL until an incoming one has found its own */
	/* The state: what to do when the socket is ready, or at the deadline. Either may be NULL. */
	void (*on_socket)(struct weft_handshake *handshake);
	void (*on_time)(struct weft_handshake *handshake);
	uint64_t deadline;
	bool mending;
	unsigned int
		links; /* the caller: those still worth offering; the listener: the one it took */
	unsigned int drops, crossings;
	struct weft_talk talk;
};

/* Calls the peer, in place of any handshake under way. Failure ends the channel. */
void weft_handshake_dial(struct weft_channel *channel);
void weft_handshake_answer(struct weft_hub *hub, struct weft_handshake *handshake);
/* Takes new callers, and steps every handshake that can go on. */
void weft_handshakes_run(struct weft_hub *hub);
/* Closes its socket, and frees it. The channel stays. */
void weft_handshake_end(struct weft_handshake *handshake);
const char *weft_handshake_cause(int err);

/* For the two sides. */
void weft_handshake_adopt(struct weft_hub *hub, struct weft_handshake *handshake);
void weft_handshake_bind(struct weft_handshake *handshake, struct weft_channel *channel);
void weft_handshake_hang_up(struct weft_handshake *handshake);
void weft_handshake_after(struct weft_handshake *handshake, uint64_t delay,
			  void (*on_time)(struct weft_handshake *handshake));
/* Fills in a step about the channel, with the link's address. May give -FI_EAGAIN. */
int weft_handshake_propose(struct weft_handshake *handshake, enum weft_link_kind kind,
			   struct weft_step *step);
/* Takes the peer's address and identity from the step last heard. */
int weft_handshake_join(struct weft_handshake *handshake);
/* Brings the channel up, and ends the handshake. */
void weft_handshake_finish(struct weft_handshake *handshake);
