/* The connection manager's state. Locking: the worker's lock. */
#pragma once

#include <weft/link/cm.h>
#include "link/core/core.h"
#include "link/ip/ip.h"

/* The sharing of queue pairs among more peers than may have one. */
struct weft_qp_budget {
	struct weft_map holders; /* channels on rc, by id */
	uint64_t contender;	 /* the id of a busy channel that wants one, or 0 */
	bool watching;		 /* the traffic of all these has been noted, to be compared */
	bool denied;		 /* see weft_cm_take_qp_shortage() */
	uint64_t due, pause;
};

/* What a handshake knows of why a channel gets the connection that it does. */
struct weft_change {
	bool moved; /* the old one was left by consent, and did not fail */
	bool leads; /* this side is the client */
	/* At first contact, of the two domains' own ports. */
	bool home_failed, home_down;
	enum weft_link_kind home_link;
};

/* The channels that have left their own pair of rails, or have lately come back. */
struct weft_detours {
	struct weft_list all;
	struct weft_map by_id; /* of their channels */
	uint64_t due;	       /* when to look at them next */
	bool slowed; /* some have longer pauses between their trials, for there being many */
};

struct weft_cm {
	unsigned int ctx_index;
	struct weft_list handshakes;
	struct weft_list queued; /* first connects that wait for a slot */
	unsigned int slots_used;
	struct weft_list disconnects;
	struct weft_qp_budget budget;
	struct weft_ip ip;
	struct weft_detours detours;
	uint64_t ports_due; /* when to look again for channels on ports that are down; or 0 */
};
