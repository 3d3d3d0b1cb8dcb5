/*
 * The unexpected messages of one kind, in which a receive finds the oldest that fits. There may be
 * millions, so they are known by their index in a pool, and an index for a mask costs 10 bytes each.
 *
 * Locking: the receive queue's.
 */
#pragma once

#include <weft/base/pool.h>
#include "mask.h"

/* Outside every pool. */
#define WEFT_NO_RECORD UINT32_MAX

/* A place in a ring. A ring is known by its oldest. */
struct weft_record_links {
	uint32_t next, prev;
};

/* What each object in the pool of records starts with. */
struct weft_record {
	struct weft_record_links by_age;
	uint64_t tag;
	uint32_t index;
	uint32_t sender; /* in the pool of senders, whose objects start with their source */
};

struct weft_unmatched {
	const struct weft_pool *records, *senders;
	uint32_t count, oldest;
	uint64_t oldest_seen_at; /* by a snapshot; or 0 */
	uint64_t seed;
	size_t scanned; /* records, for want of an index, since the last was made */
	unsigned int index_count, next_evicted;
	/* Made when a search needs them, and freed with the last message. */
	struct weft_unmatched_index *indexes[WEFT_MASKS_MAX];
};

void weft_unmatched_add(struct weft_unmatched *kind, struct weft_record *record);
void weft_unmatched_remove(struct weft_unmatched *kind, const struct weft_record *record);
/* The oldest that fits, or NULL. A source of 0 is any. */
struct weft_record *weft_unmatched_find(struct weft_unmatched *kind, uint64_t source, uint64_t tag,
					uint64_t ignore);
/* The oldest of that sender, or NULL. */
struct weft_record *weft_unmatched_of_sender(struct weft_unmatched *kind, uint32_t sender);
/* After this, the sources of its senders may be changed. */
void weft_unmatched_unindex(struct weft_unmatched *kind);

static inline struct weft_record *weft_unmatched_next(const struct weft_unmatched *kind,
						      const struct weft_record *record)
{
	return record->by_age.next == kind->oldest ?
		       NULL :
		       weft_pool_at(kind->records, record->by_age.next);
}

/* The body must not add or remove. */
#define weft_unmatched_for_each(record, kind)                                    \
	for ((record) = weft_pool_at((kind)->records, (kind)->oldest); (record); \
	     (record) = weft_unmatched_next(kind, record))
