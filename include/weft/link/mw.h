/*
 * A type 2 memory window: one peer's right to read a part of a pin, for one operation.
 *
 * The peer ends it with a message that has WEFT_INVALIDATE. It also ends with its queue pair, after
 * which a read or an invalidation would break the next one. So the peer uses the rkey only while
 * the channel's epoch is the one in which the window was bound.
 *
 * Ownership: from weft_channel_bind() until it is closed, which comes before the link set closes.
 * Locking: the worker's lock.
 */
#pragma once

#include <weft/base/list.h>

/* mlx5 binds no more. */
#define WEFT_MW_MAX (UINT64_C(1) << 31)

struct weft_mw {
	uint64_t iova;
	uint32_t rkey;

	/* The link's. */
	bool bound;	       /* it may still be readable */
	void *handle;	       /* NULL once the window is gone */
	struct weft_list node; /* among its connection's while bound, or the pool's while free */
	struct weft_mw_pool *pool;
	uint64_t bind_id; /* the wr_id of its last bind */
};

/*
 * On return the peer cannot read through it, and the pin may go. The channel may be in any state.
 * It makes a system call unless the peer has invalidated it. If the bind has not completed, the
 * channel reconnects.
 */
void weft_mw_close(struct weft_mw *mw);
