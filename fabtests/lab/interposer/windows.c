/* Type 2 memory windows. One counts as bound from the post of its bind until its invalidation is polled. */
#include <errno.h>
#include <stdlib.h>

#include "model.h"

struct window {
	struct window *next;
	const struct ibv_mw *mw;
	uint32_t rkey;
	const void *qp, *mr; /* NULL while it is free */
};

enum {
	WINDOWS_NONE,
	WINDOWS_FAIL
};

static struct window *windows;

static int windows_setting(void)
{
	return model_setting("WEFT_LAB_WINDOWS", (const char *const[]){ "none", "fail", NULL });
}

bool model_lacks_windows(void)
{
	return windows_setting() == WINDOWS_NONE;
}

static struct window **find(const struct ibv_mw *mw)
{
	struct window **link = &windows;

	while (*link && (*link)->mw != mw)
		link = &(*link)->next;
	return link;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_pd *real_pd = model_real_pd(pd);
	struct window *window;
	struct ibv_mw *mw;

	errno = EOPNOTSUPP;
	if (windows_setting() >= 0 || model_fails("ibv_alloc_mw", ENOMEM))
		return NULL;
	pthread_mutex_lock(&model_lock);
	mw = model_real_ops(pd->context)->alloc_mw(real_pd, type);
	if (mw) {
		window = model_allocate(sizeof(*window));
		*window = (struct window){ .next = windows, .mw = mw, .rkey = mw->rkey };
		windows = window;
		model_totals.windows++;
	}
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_MWS, mw);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	struct window **link, *window;
	int err;

	pthread_mutex_lock(&model_lock);
	link = find(mw);
	window = *link;
	err = model_real_ops(mw->context)->dealloc_mw(mw);
	if (!err) {
		*link = window->next;
		free(window);
	}
	pthread_mutex_unlock(&model_lock);
	return model_released(INTERPOSER_MWS, "ibv_dealloc_mw", err);
}

void model_hook_windows(struct ibv_context_ops *ops)
{
	ops->alloc_mw = alloc_mw;
	ops->dealloc_mw = dealloc_mw;
}

int model_check_bind(const struct ibv_send_wr *wr)
{
	const struct window *window = *find(wr->bind_mw.mw);

	if (!window || window->qp)
		return model_violation("bind of a window that is not free");
	if (wr->bind_mw.mw->rkey != window->rkey || wr->bind_mw.rkey == window->rkey)
		return model_violation("a bind must go from the window's last rkey to a new one");
	if (wr->bind_mw.bind_info.length > UINT64_C(1) << 31)
		return model_violation("window above 2 GiB");
	return 0;
}

void model_posted_bind(const void *qp, const struct ibv_send_wr *wr)
{
	struct window *window = *find(wr->bind_mw.mw);

	if (!window)
		model_fatal("a bind was posted unchecked");
	window->rkey = wr->bind_mw.rkey;
	window->qp = qp;
	window->mr = wr->bind_mw.bind_info.mr;
}

void model_invalidated(const struct ibv_context *context, uint32_t rkey)
{
	for (struct window *window = windows; window; window = window->next) {
		if (window->mw->context == context && window->rkey == rkey)
			window->qp = window->mr = NULL;
	}
}

int model_check_unbound(const void *object, const char *what)
{
	for (const struct window *window = windows; window; window = window->next) {
		if (window->qp == object || window->mr == object)
			return model_violation("%s with a window bound", what);
	}
	return 0;
}
