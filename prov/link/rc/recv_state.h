/* What rc.h embeds for receiving and for credits. Types only. */
#pragma once

#include <weft/link/pin.h>

enum {
	RC_POLL_BATCH = 16
};

struct rc_link_rx {
	struct ibv_srq *srq;
	struct weft_pin pin; /* of the receive buffers */
	uint32_t count;
	uint32_t window; /* what each peer is granted */
	uint32_t used_count;
	uint32_t used[RC_POLL_BATCH]; /* buffers to post again */
};

/* Counts of data messages. They run free, and outlive the queue pair. */
struct rc_credits {
	uint32_t sent, credited, window;
	uint32_t received, reported;
};
