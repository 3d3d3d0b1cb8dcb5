/*
 * A few rc links with hundreds of connections among them, and nothing above the links: the test makes
 * the handshake's calls itself. The mock device demands a receive for every send.
 */
#pragma once

#include "link/core/core.h"
#include "link/rc/rc.h"
#include "../device.h"

enum {
	NODES_MAX = 6,
	PAIRS_MAX = 400,
};

enum mode {
	POLLING,
	ASLEEP, /* only its service thread runs: for a timer, or for an urgent message */
	STOPPED,
};

struct node_attr {
	bool own_queues;
	uint32_t max_srq_wr; /* 0: any */
	uint64_t memlock;    /* 0: unlimited */
	uint64_t taken;	     /* the part of that which others have pinned */
};

struct node {
	struct weft_link_set set;
	struct weft_stats stats;
	struct node_attr attr;
	struct rc_link *link;
	struct weft_owner_lock lock;
	enum mode mode;
	bool running;
	struct weft_list busy; /* its ends that have something to send */
};

struct end {
	struct weft_channel channel;
	struct node *node;
	struct pair *pair;
	struct weft_list busy_node;
	char address[WEFT_LINK_ADDRESS_SIZE];
	size_t size;					/* of its messages */
	uint32_t plain, urgent;				/* that are yet to be sent */
	uint32_t sent, received;			/* messages */
	uint32_t last_urgent;				/* how many had been sent with that one */
	uint32_t offloads[WEFT_OFFLOAD_UNANSWERED + 1]; /* that have ended, by status */
	uint32_t position;				/* that goes with the address */
	bool offered, broken, saw_fin;
};

enum step {
	UNUSED,
	OFFER,
	ACCEPT,
	JOIN,
	READY,
	UP,
	ENDING,
};

struct pair {
	struct end ends[2];
	enum step step;
	unsigned int client;
	bool declined;
	bool starved; /* it may be declined although it was connected */
	uint64_t began;
};

extern struct node nodes[NODES_MAX];
extern struct pair pairs[PAIRS_MAX];
/* Called while a link is delivering a message, if it is set. */
extern void (*while_delivering)(void);

static inline struct end *other_end(const struct end *end)
{
	return &end->pair->ends[end == end->pair->ends];
}

static inline struct rc_conn *conn_of(const struct end *end)
{
	return rc_conn_of(end->channel.conn);
}

static inline struct mock_qp *qp_of(const struct end *end)
{
	return (struct mock_qp *)conn_of(end)->qp;
}

static inline uint64_t node_counter(const struct node *node, enum weft_stat stat)
{
	return load_relaxed(&node->stats.value[stat]);
}

/* nodes.c */
void crowd_open(void);
/* Ends every pair, and demands that each link then has all its receives back. */
void crowd_close(void);
struct node *node_open(struct node_attr attr);
/* One pass or tick, if its mode allows that now. Returns how much it did. */
unsigned int node_run(struct node *node);
/* Runs every node and every handshake once. If nothing moves, time passes. */
void crowd_turn(void);
/* False if that has not come true in that time. */
#define crowd_await(condition, time)                          \
	({                                                    \
		uint64_t deadline = weft_now() + (time);      \
                                                              \
		while (!(condition) && weft_now() < deadline) \
			crowd_turn();                         \
		(condition);                                  \
	})
/* Registrations count against this node's limit until the next call. */
void node_enter(struct node *node);

/* pairs.c */
extern const struct weft_link_events end_events;
extern const struct weft_cm_ops end_cm_ops;
void pair_begin(struct pair *pair, struct node *client, struct node *server);
/* Takes the next step of a handshake or of the end, if the side that has to may run. */
bool pair_step(struct pair *pair);
void end_queue(struct end *end, uint32_t count, size_t size, bool urgent);
void end_send_fin(struct end *end);

/* cases.c */
extern void (*const crowd_cases[])(void);
extern const size_t crowd_case_count;
