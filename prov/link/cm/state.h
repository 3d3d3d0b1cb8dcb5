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
	uint64_t due, pause;
};

struct weft_cm {
	unsigned int ctx_index;
	struct weft_list handshakes;
	struct weft_list queued; /* first connects that wait for a slot */
	unsigned int slots_used;
	struct weft_list disconnects;
	struct weft_qp_budget budget;
	struct weft_ip ip;
};
