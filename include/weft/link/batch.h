/*
 * Requests that links hold back outside a pass, so that they share a system call or a doorbell.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include <weft/link/link_set.h>

/* Sends what the links hold. Returns how much left. */
unsigned int weft_batch_flush(struct weft_link_set *set);
WEFT_COLD void weft_batch_watch(struct weft_link_set *set);

/* While the batch is corked, links may hold back what is sent. Uncorking sends nothing. */
static inline void weft_batch_cork(struct weft_link_set *set, bool on)
{
	set->batch.open = on;
}

/* Uncorks after a request that has FI_MORE, or follows one. The latter sends the batch. */
static inline void weft_batch_close(struct weft_link_set *set, bool more)
{
	set->batch.open = false;
	set->batch.more = more;
	if (!more)
		weft_batch_flush(set);
}

static inline bool weft_batch_expects_more(const struct weft_link_set *set)
{
	return set->batch.more;
}

/* For a link: whether more is known to follow what is sent now. */
static inline bool weft_batch_is_open(const struct weft_link_set *set)
{
	return set->in_pass || set->batch.open;
}

/* A link has held something back. It leaves with the next pass, or else in a millisecond. */
static inline void weft_batch_hold(struct weft_link_set *set)
{
	if (set->in_pass)
		return;
	set->batch.idle_checks = 0;
	if (unlikely(!load_relaxed(&set->batch.watched)))
		weft_batch_watch(set);
}
