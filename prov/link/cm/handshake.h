/*
 * Making, mending or moving one channel. The caller's side is dial.c, up to the greeting, and then
 * offer.c. The listener's is answer.c. move.c has what comes before the offer of a move.
 *
 * Ownership: an incoming one is the listener's until it is authenticated, then the hub's.
 */
#pragma once

#include "link/core/link_impl.h"
#include "handshake_io.h"

/* How soon to look again at a connection that is not ready yet. */
#define WEFT_LOOK_TIME WEFT_MILLISECOND

struct weft_handshake;
typedef void weft_handshake_state(struct weft_handshake *handshake);

struct weft_handshake {
	struct weft_list node;
	struct weft_watch watch;
	struct weft_listener *listener;
	struct weft_link_set *set;
	struct weft_channel *channel; /* NULL until an incoming one has found its own */
	/* What to do when the socket is ready, or at the deadline. Either may be NULL. */
	weft_handshake_state *on_socket, *on_time;
	uint64_t deadline;
	uint64_t expires; /* that of a request is given up then; else 0 */
	struct weft_talk talk;

	/* The caller: those still worth offering. The listener: the one that it has accepted. */
	unsigned int links;
	bool mending;
	bool moving;	 /* the former link still works, and nothing is lost by giving up */
	bool has_conn;	 /* the channel's connection is the one for this offer */
	bool conn_broke; /* since it was prepared */
	bool capped;
	struct weft_step proposal;

	/* The caller's. */
	struct weft_connect_params
		*params;    /* of a request, until the passive listener has answered */
	bool enquires;	    /* nothing but weft_cm_probe() has asked for the channel */
	bool outdated;	    /* something else has since, so a refusal may be older than that */
	uint64_t turn_ends; /* 0 unless it counts among the hub's calls */
	uint64_t give_up_at;
	unsigned int drops, crossings;
	struct weft_check {
		uint64_t spent, last_look;
		unsigned int failures;
		uint8_t reconnects;
	} check;
	char *diagnosis; /* of the first link that did not work */
};

/* handshake.c */
/* Takes new callers, and steps every handshake that can go on. */
void weft_handshakes_run(struct weft_link_set *set);
void weft_handshake_adopt(struct weft_link_set *set, struct weft_handshake *handshake);
/* Takes the place of any handshake under way. Unless it is moving, the channel goes down. */
void weft_handshake_bind(struct weft_handshake *handshake, struct weft_channel *channel);
void weft_handshake_hang_up(struct weft_handshake *handshake);
/* Closes its socket, and frees it. The channel stays. */
void weft_handshake_end(struct weft_handshake *handshake);
void weft_handshake_after(struct weft_handshake *handshake, uint64_t delay,
			  weft_handshake_state *on_time);
/* The same while the other side has nothing to say, so that anything from it is a hang-up. */
void weft_handshake_pause(struct weft_handshake *handshake, uint64_t delay,
			  weft_handshake_state *on_time);
/*
 * Bounds it from now on, if its channel was requested and has not opened: an application waits for
 * the outcome, and the other side may never act.
 */
void weft_handshake_limit(struct weft_handshake *handshake);
/* The socket has failed, or the other side has broken the rules. -FI_EAGAIN is neither. */
void weft_handshake_failed(struct weft_handshake *handshake, int err);
/* Fills in the proposal, but for its kind and address. */
void weft_handshake_introduce(struct weft_handshake *handshake, enum weft_link_kind kind);
/* The same with the address of a connection on that link. May give -FI_EAGAIN. */
int weft_handshake_propose(struct weft_handshake *handshake, enum weft_link_kind kind);
/* Takes the peer's address and identity from the step last heard. May give -FI_EAGAIN. */
int weft_handshake_join(struct weft_handshake *handshake);
/* Brings the channel up, and ends the handshake. */
void weft_handshake_finish(struct weft_handshake *handshake);

/* dial.c */
/* Calls the peer. Failure ends the channel. */
void weft_dial(struct weft_channel *channel);
/* Calls it about a move. Failure leaves the channel as it was. */
void weft_dial_to_move(struct weft_channel *channel, enum weft_link_kind kind);
/* Starts as many queued calls as may have their turn. */
void weft_dial_queued(struct weft_link_set *set);
void weft_dial_end_turn(struct weft_handshake *handshake);
void weft_dial_failed(struct weft_handshake *handshake, int err);
void weft_dial_crossed(struct weft_handshake *handshake);
/* Ends the handshake and its channel. */
void weft_dial_give_up(struct weft_handshake *handshake, int err, const char *cause);

/* offer.c */
void weft_offer(struct weft_handshake *handshake);

/* answer.c */
void weft_answer(struct weft_link_set *set, struct weft_handshake *handshake);
/* The same for one that a passive listener has heard, and that has its new channel. */
void weft_answer_request(struct weft_channel *channel, struct weft_handshake *handshake);
void weft_answer_hear(struct weft_handshake *handshake);
void weft_answer_failed(struct weft_handshake *handshake, int err);

/* listener_aliases.c */
/* Adds the endpoint's aliases to the proposal, if it has any. */
int weft_aliases_enclose(struct weft_handshake *handshake);
/* Where the offer came with aliases, puts the one that this side knows in place of its name. */
int weft_aliases_choose(struct weft_handshake *handshake);
/* Passes on those that an answer came with. */
int weft_aliases_hear(struct weft_handshake *handshake);

/* move.c */
void weft_move_ask(struct weft_handshake *handshake);
void weft_move_consider(struct weft_handshake *handshake);
/* Ends a handshake that is still moving, and mends the channel if it has paused. */
void weft_move_abandon(struct weft_handshake *handshake);

/* diagnosis.c */
const char *weft_handshake_cause(int err);
const char *weft_refusal_cause(unsigned int refusal);
void weft_whereabouts_of(const struct weft_link_set *set, struct weft_whereabouts *whereabouts);
/* Why the connection that the step last heard is about could not be made, here or there. */
void weft_diagnose_error(struct weft_handshake *handshake, enum weft_link_kind kind, int err);
void weft_diagnose_path(struct weft_handshake *handshake, enum weft_link_kind kind,
			enum weft_probe_result passage);
/* Says that the channel goes by a slower link, if a diagnosis is the reason. */
void weft_diagnosis_report(const struct weft_handshake *handshake);

static inline enum weft_link_kind weft_handshake_best_link(const struct weft_handshake *handshake)
{
	return (enum weft_link_kind)__builtin_ctz(handshake->links);
}
