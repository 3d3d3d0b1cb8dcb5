#include <weft/base/alloc.h>
#include "mw.h"

enum {
	/* Each takes one of the device's keys, which all processes share. */
	WINDOWS_MAX = 1024
};

void weft_mw_pool_open(struct weft_mw_pool *pool, struct weft_nic *nic,
		       weft_abort_bind_fn *abort_bind)
{
	*pool = (struct weft_mw_pool){ .nic = nic, .abort_bind = abort_bind };
	weft_list_init(&pool->free);
}

/* This is the only way to end a window at once, and without its queue pair. */
static void dealloc(struct weft_mw *mw)
{
	int err = ibv_dealloc_mw(mw->handle);

	if (err)
		weft_warn(MR, "the device did not release a memory window: %s", fi_strerror(err));
	weft_list_remove(&mw->node);
	mw->handle = NULL;
	mw->bound = false;
	mw->pool->count--;
}

void weft_mw_pool_close(struct weft_mw_pool *pool)
{
	struct weft_mw *mw, *next;

	weft_list_for_each_safe(mw, next, &pool->free, node) {
		dealloc(mw);
		free(mw);
	}
}

struct weft_mw *weft_mw_get(struct weft_mw_pool *pool)
{
	struct weft_mw *mw = weft_list_pop(&pool->free, struct weft_mw, node);
	struct ibv_mw *handle;

	if (likely(mw) || pool->count == WINDOWS_MAX)
		return mw;
	mw = weft_malloc(sizeof(*mw));
	handle = mw ? ibv_alloc_mw(pool->nic->pd, IBV_MW_TYPE_2) : NULL;
	if (!handle) {
		free(mw);
		return NULL;
	}
	*mw = (struct weft_mw){ .rkey = handle->rkey, .handle = handle, .pool = pool };
	pool->count++;
	return mw;
}

void weft_mw_bind(struct weft_mw *mw, struct weft_list *bound, const struct weft_pin *pin,
		  const void *base, size_t length, struct ibv_send_wr *wr)
{
	struct ibv_mw *handle = mw->handle;

	/* The library reads the last rkey from here when the request is posted, which may be later. */
	handle->rkey = mw->rkey;
	weft_mw_set_bind_wr(wr, handle, pin, base, length);
	mw->iova = wr->bind_mw.bind_info.addr;
	mw->rkey = wr->bind_mw.rkey;
	mw->bound = true;
	weft_list_add_tail(bound, &mw->node);
}

void weft_mw_invalidated(struct weft_list *bound, uint32_t rkey)
{
	struct weft_mw *mw;

	weft_list_for_each(mw, bound, node) {
		if (mw->rkey == rkey) {
			weft_list_remove(&mw->node);
			mw->bound = false;
			return;
		}
	}
}

/* A bound window keeps its queue pair from being destroyed, and would serve its next peer. */
void weft_mw_revoke_all(struct weft_list *bound)
{
	struct weft_mw *mw, *next;

	weft_list_for_each_safe(mw, next, bound, node)
		dealloc(mw);
}

void weft_mw_close(struct weft_mw *mw)
{
	if (unlikely(mw->bound)) {
		/* A bind that ran later would name keys which the device may have given out again. */
		mw->pool->abort_bind(mw->pool, mw->bind_id);
		dealloc(mw);
	}
	if (mw->handle)
		weft_list_add_tail(&mw->pool->free, &mw->node);
	else
		free(mw);
}
