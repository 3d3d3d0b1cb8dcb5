/* What rc.h embeds for receiving and for credits. Types only. */
#pragma once

#include <pthread.h>
#include <weft/base/freelist.h>
#include <weft/link/pin.h>

enum {
	RC_POLL_BATCH = 16,
	RC_RECV_SLABS_MAX = 64,
	/* Of a queue pair's own receive queue. */
	RC_RECV_DEPTH = 128,
	/* The receives that a peer needs at least: for its credit, and for an answer. */
	RC_FLOOR = 2,
	/* Those of all windows together, beyond that: enough to fill any wire. */
	RC_EXTRA_BASE = 1024,
};

enum rc_message_kind {
	/* These three carry the channel's messages. */
	RC_DATA,
	RC_FIRST_FRAGMENT, /* value: the length of the whole message */
	RC_NEXT_FRAGMENT,
	RC_RECLAIM, /* asks an idle peer for its credits; value: 1 for one in each RETURN */
	RC_RETURN,  /* value: the credits given back, with the one that this takes */
	RC_FIN,
	RC_CREDIT, /* an answer on its own, which takes no credit */
};

enum rc_header_flags {
	RC_ASK = 1 << 0,    /* for credits; the sender has set a receive aside for the answer */
	RC_ANSWER = 1 << 1, /* brings at least one credit, and the window */
	RC_WAKE = 1 << 2,   /* of an ask: the answer has to be urgent */
	RC_MORE = 1 << 3,   /* of an ask: further fragments are waiting */
};

/* Starts every message on the wire. */
struct rc_header {
	uint8_t credits; /* newly granted */
	uint8_t window;
	uint8_t flags;
	uint8_t kind;
	uint32_t value;
};

/* A slab that a thread is registering. Its fields are the thread's until it is done. */
struct rc_growth {
	pthread_t thread;
	size_t buffers; /* 0: there is no thread */
	struct weft_pin pin;
	int error;
	atomic_bool done;
};

/* Buffers in the order of posting, by their wr_id. */
struct rc_recv_list {
	uint64_t first, last;
	uint32_t count;
};

struct rc_own_queue {
	struct rc_recv_list list;
	uint32_t posted; /* and not completed */
};

struct rc_link_rx {
	struct ibv_srq *srq; /* NULL: each queue pair has its own queue */
	uint32_t count;	     /* of buffers */
	uint32_t capacity;   /* what the queues have room for */
	uint32_t limit;	     /* the same, or just count for a while after a failure to grow */
	uint32_t slack;	     /* so many may wait to be posted again, and back no credit */
	uint32_t used_count, slab_count;
	uint64_t used[RC_POLL_BATCH];

	/* The receives that are spoken for. */
	uint32_t floors;  /* one for each peer */
	uint32_t answers; /* one for each ask of this side's */
	uint32_t extra;	  /* the rest of the windows */
	uint32_t expired; /* the part of that which silent peers have not given back */

	uint32_t extra_max, peers_max; /* by their shares of the memlock limit */
	bool peers_by_memlock;	       /* and not by the device or FI_WEFT_MAX_QPS */
	bool keeps_answers;	       /* the whole of each floor is registered from the start */

	/* Without a shared queue. */
	struct rc_recv_list free;
	uint64_t *next; /* in its list, by a buffer's number */

	uint64_t last_move; /* when this side last asked, or posted a saved message */
	uint64_t next_review, next_growth;
	struct weft_freelist reassemblies;
	struct rc_growth growth;
	struct weft_pin slabs[RC_RECV_SLABS_MAX];
};

struct rc_credits {
	/* Of the next message to the peer: the credits that it is owed, and any answer. */
	struct rc_header header;
	uint32_t received; /* messages and fragments; it wraps */

	/* As a sender. */
	uint32_t held;
	uint32_t low; /* a message that leaves fewer has to ask, or to wake the peer */
	uint8_t peer_window;
	bool asking, fin_waits;

	/* As a receiver. The window is 0 until the peer is admitted. */
	uint8_t window;
	uint8_t asks; /* since the peer was last idle, up to a few */
	uint8_t idle_reviews;
	bool reclaiming, expired;
	bool announced;	   /* the window, for this queue pair */
	bool answer_wakes; /* an urgent answer is due; it and one credit are kept out of header */
	uint32_t reviewed; /* what had been received at the last review */

	uint64_t admit_deadline;
	struct rc_own_queue own;
};
