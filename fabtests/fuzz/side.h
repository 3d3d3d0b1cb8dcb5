/* One of the two endpoints, and the application that uses it. */
#pragma once

#include <weft/proto/msg_ep.h>
#include <weft/proto/av_table.h>
#include <weft/proto/trigger.h>
#include "proto/core/worker.h"
#include "world.h"

#define SIDES 2
#define REGIONS 6

/* Of a connected endpoint. */
enum phase {
	UNUSED,
	BEGUN,
	OPENED,
	ENDED,
	CLOSING,
};

struct side {
	unsigned int index;
	bool fenced;
	struct weft_worker *worker; /* NULL from the start of its closing */
	struct weft_ep_state *state;
	struct weft_mem_domain *md;
	struct weft_listener *listener;
	struct weft_name name;
	struct weft_av_table table; /* the other side is at address 0 */
	struct weft_cq_ring queue;
	struct weft_triggers triggers;
	struct weft_counter counter;
	struct {
		struct weft_region *region;
		struct block *block;
		bool closed; /* by the script, so an access does not open it */
	} regions[REGIONS];

	/* If it is a connected endpoint. Then the name is the passive listener's. */
	struct weft_msg_ep *connection;
	enum phase phase;
	struct weft_listener *passive;
	struct weft_conn_handler conn_handler;
	struct weft_conn_request *call; /* that has no answer yet */
};

/* What both sides are opened with. */
struct setup {
	struct weft_settings settings;
	struct weft_worker_attr attr;
	bool opaque, keys_differ, connected;
};

extern struct side sides[SIDES];
extern struct setup setup;

static inline struct side *other_side(const struct side *side)
{
	return &sides[!side->index];
}

static inline struct side *take_side(void)
{
	return &sides[take_below(SIDES)];
}

/* side.c */
void side_open(struct side *side, unsigned int index);
void side_adopt_port(struct side *side, struct weft_ep_state *state);
/* Puts the other's present name in its directory. */
void side_introduce(struct side *side);
void side_close(struct side *side);
/* Returns how much it did. */
unsigned int side_progress(struct side *side);
/* One that is up, or NULL. */
struct weft_channel *side_channel(struct side *side);
/* Opens it on first use. Returns its origin. */
uint64_t side_use_region(struct side *side, unsigned int key);
void side_toggle_region(struct side *side, unsigned int key);

/* connections.c: for connected endpoints. */
void connections_open(struct side *side, struct weft_listener_attr attr);
void connections_close(struct side *side);
/* Both close the connection before, if there was one. Accepting returns whether anybody had called. */
void connection_request(struct side *side);
bool connection_accept(struct side *side);
/* These do what the input says; one of them is an event queue's poll. */
void connections_visit(struct side *side);
void connection_step(struct side *side);

/* work.c: operations, and the ledger that sees each end once. */
void work_reset(void);
void work_post(struct side *side, enum weft_opcode opcode);
void work_receive(struct side *side);
/* Takes the completions. */
void work_reap(struct side *side);
void work_cancel_transmits(struct side *side);
void work_cancel_receives(struct side *side);
/* Whether any is still to end; sends and receives may wait for a match for ever. */
bool work_is_open(bool waiting_too);
/* For a side that has closed, and completes nothing. */
void work_abandon(const struct side *side);

/* messages.c: stands between a side's links and its protocols. */
void messages_intercept(struct side *side);
void message_forge(struct side *side);
/* Whether it would send from that memory again, after a reconnect. */
bool link_refers_to(struct side *side, const struct block *block);
/* A handler is part of the way through its message. */
void message_midway(void);

/* neighbours.c */
void neighbours_scribble(struct side *side);
/* A side is in the middle of a single copy. */
void neighbours_copying(void);
