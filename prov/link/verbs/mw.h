/*
 * A link's memory windows. Making one is a system call, so those that a peer has invalidated are
 * kept for the next bind.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include <weft/link/mw.h>
#include "nic_impl.h"

/* On return the bind with that wr_id has either completed, or will never run. */
typedef void weft_abort_bind_fn(struct weft_mw_pool *pool, uint64_t id);

struct weft_mw_pool {
	struct weft_nic *nic;
	weft_abort_bind_fn *abort_bind;
	struct weft_list free;
	uint32_t count; /* free or not */
};

void weft_mw_pool_open(struct weft_mw_pool *pool, struct weft_nic *nic,
		       weft_abort_bind_fn *abort_bind);
/* Every window has been closed. */
void weft_mw_pool_close(struct weft_mw_pool *pool);

/* A window that is not bound, or NULL. */
struct weft_mw *weft_mw_get(struct weft_mw_pool *pool);
/* Fills in the opcode and operands of its bind, and adds it to a connection's list. */
void weft_mw_bind(struct weft_mw *mw, struct weft_list *bound, const struct weft_pin *pin,
		  const void *base, size_t length, struct ibv_send_wr *wr);
/* A receive has said that the peer invalidated that rkey. */
void weft_mw_invalidated(struct weft_list *bound, uint32_t rkey);
/* Before their queue pair is reset or destroyed. They still have to be closed. */
void weft_mw_revoke_all(struct weft_list *bound);

/* Of a receive that has succeeded. Soft-RoCE passes on the kernel's flag, which is another bit. */
static inline bool weft_wc_invalidates(const struct weft_nic *nic, const struct ibv_wc *wc)
{
	return wc->wc_flags & IBV_WC_WITH_INV ||
	       (wc->wc_flags & IBV_WC_IP_CSUM_OK && nic->quirks & WEFT_QUIRK_KERNEL_WC_FLAGS);
}

/* The handle has the window's last rkey, and the request gets the next. */
static inline void weft_mw_set_bind_wr(struct ibv_send_wr *wr, struct ibv_mw *handle,
				       const struct weft_pin *pin, const void *base, size_t length)
{
	wr->opcode = IBV_WR_BIND_MW;
	wr->bind_mw.mw = handle;
	wr->bind_mw.rkey = ibv_inc_rkey(handle->rkey);
	wr->bind_mw.bind_info = (struct ibv_mw_bind_info){ pin->handle, weft_pin_iova(pin, base),
							   length, IBV_ACCESS_REMOTE_READ };
}
