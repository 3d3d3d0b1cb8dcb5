#include <weft/base/alloc.h>
#include "unmatched.h"

enum {
	/* So few are found sooner than they are indexed. */
	SCANNED_MAX = 16,
	/* With all places taken, an index is replaced once scans have cost this many times as much. */
	EVICTION_SCANS = 8,
};

/* A hash table of rings. It is freed, and later made anew, when it gets too small. */
struct weft_unmatched_index {
	struct weft_mask mask;
	bool by_sender; /* in place of its source, which other senders may share */
	uint32_t bucket_count, capacity;
	uint32_t *buckets;		  /* the oldest of each ring */
	struct weft_record_links links[]; /* by a record's index */
};

static struct weft_record *record_at(const struct weft_unmatched *kind, uint32_t at)
{
	return weft_pool_at(kind->records, at);
}

static uint64_t source_of(const struct weft_unmatched *kind, const struct weft_record *record)
{
	return *(const uint64_t *)weft_pool_at(kind->senders, record->sender);
}

static inline uint64_t origin_of(const struct weft_unmatched *kind,
				 const struct weft_unmatched_index *index,
				 const struct weft_record *record)
{
	if (!index)
		return 0;
	return index->by_sender ? record->sender : source_of(kind, record);
}

/* In these four, the ring of all records by age stands for an index of NULL. */
static inline struct weft_record_links *links_at(const struct weft_unmatched *kind,
						 struct weft_unmatched_index *index, uint32_t at)
{
	return index ? &index->links[at] : &record_at(kind, at)->by_age;
}

static inline uint32_t *ring_for(struct weft_unmatched *kind, struct weft_unmatched_index *index,
				 uint64_t source, uint64_t tag)
{
	if (!index)
		return &kind->oldest;
	return &index->buckets[weft_hash(weft_mask_key(index->mask, kind->seed, source, tag)) &
			       (index->bucket_count - 1)];
}

static inline void link_record(struct weft_unmatched *kind, struct weft_unmatched_index *index,
			       const struct weft_record *record)
{
	uint32_t *oldest = ring_for(kind, index, origin_of(kind, index, record), record->tag);
	uint32_t at = record->index, last = at;

	if (*oldest == WEFT_NO_RECORD)
		*oldest = at;
	else
		last = links_at(kind, index, *oldest)->prev;
	*links_at(kind, index, at) = (struct weft_record_links){ *oldest, last };
	links_at(kind, index, last)->next = at;
	links_at(kind, index, *oldest)->prev = at;
}

static inline void unlink_record(struct weft_unmatched *kind, struct weft_unmatched_index *index,
				 const struct weft_record *record)
{
	uint32_t *oldest = ring_for(kind, index, origin_of(kind, index, record), record->tag);
	struct weft_record_links links = *links_at(kind, index, record->index);

	links_at(kind, index, links.next)->prev = links.prev;
	links_at(kind, index, links.prev)->next = links.next;
	if (*oldest == record->index)
		*oldest = links.next == record->index ? WEFT_NO_RECORD : links.next;
}

static void drop_index(struct weft_unmatched *kind, unsigned int place)
{
	free(kind->indexes[place]);
	kind->indexes[place] = kind->indexes[--kind->index_count];
}

void weft_unmatched_unindex(struct weft_unmatched *kind)
{
	while (kind->index_count)
		drop_index(kind, 0);
}

void weft_unmatched_add(struct weft_unmatched *kind, struct weft_record *record)
{
	link_record(kind, NULL, record);
	kind->count++;
	for (unsigned int place = kind->index_count; place--;) {
		struct weft_unmatched_index *index = kind->indexes[place];

		if (record->index >= index->capacity || kind->count > 4 * index->bucket_count)
			drop_index(kind, place);
		else
			link_record(kind, index, record);
	}
}

void weft_unmatched_remove(struct weft_unmatched *kind, const struct weft_record *record)
{
	if (kind->oldest == record->index)
		kind->oldest_seen_at = 0;
	unlink_record(kind, NULL, record);
	kind->count--;
	/* One that is far too large goes too, so that a burst leaves nothing behind. */
	for (unsigned int place = kind->index_count; place--;) {
		if (kind->count <= kind->indexes[place]->bucket_count / SCANNED_MAX)
			drop_index(kind, place);
		else
			unlink_record(kind, kind->indexes[place], record);
	}
}

/* Only the links of records in use are ever touched, so room to grow takes no pages. */
static struct weft_unmatched_index *make_index(struct weft_unmatched *kind, struct weft_mask mask,
					       bool by_sender)
{
	uint32_t buckets = 1U << (31 - __builtin_clz(kind->count - 1));
	uint32_t capacity = kind->records->capacity + kind->records->capacity / 2;
	struct weft_unmatched_index *index = weft_malloc(
		sizeof(*index) + capacity * sizeof(*index->links) + buckets * sizeof(uint32_t));
	struct weft_record *record;

	if (!index)
		return NULL;
	*index = (struct weft_unmatched_index){ mask, by_sender, buckets, capacity,
						(uint32_t *)&index->links[capacity] };
	memset(index->buckets, 0xff, buckets * sizeof(uint32_t));
	weft_unmatched_for_each(record, kind)
		link_record(kind, index, record);
	kind->scanned = 0;
	kind->indexes[kind->index_count++] = index;
	return index;
}

/* NULL if a scan has to do. */
static struct weft_unmatched_index *index_for(struct weft_unmatched *kind, struct weft_mask mask,
					      bool by_sender)
{
	for (unsigned int place = 0; place < kind->index_count; place++) {
		if (weft_mask_equal(kind->indexes[place]->mask, mask) &&
		    kind->indexes[place]->by_sender == by_sender)
			return kind->indexes[place];
	}
	if (kind->count <= SCANNED_MAX)
		return NULL;
	if (kind->index_count == WEFT_MASKS_MAX) {
		if (kind->scanned < (size_t)EVICTION_SCANS * kind->count)
			return NULL;
		drop_index(kind, kind->next_evicted++ % WEFT_MASKS_MAX);
	}
	return make_index(kind, mask, by_sender);
}

WEFT_INLINE bool fits(const struct weft_unmatched *kind, const struct weft_record *record,
		      uint64_t origin, uint64_t tag, uint64_t ignore, bool by_sender)
{
	if (by_sender)
		return record->sender == origin;
	return !((record->tag ^ tag) & ~ignore) && (!origin || origin == source_of(kind, record));
}

WEFT_INLINE struct weft_record *find(struct weft_unmatched *kind, uint64_t origin, uint64_t tag,
				     uint64_t ignore, bool by_sender)
{
	struct weft_record *record = record_at(kind, kind->oldest);
	struct weft_unmatched_index *index;
	uint32_t oldest, at;

	if (!record || fits(kind, record, origin, tag, ignore, by_sender))
		return record;
	index = index_for(kind, (struct weft_mask){ ignore, origin || by_sender }, by_sender);
	at = oldest = *ring_for(kind, index, origin, tag);
	if (oldest == WEFT_NO_RECORD)
		return NULL;
	do {
		record = record_at(kind, at);
		if (fits(kind, record, origin, tag, ignore, by_sender))
			return record;
		kind->scanned += !index;
		at = links_at(kind, index, at)->next;
	} while (at != oldest);
	return NULL;
}

struct weft_record *weft_unmatched_find(struct weft_unmatched *kind, uint64_t source, uint64_t tag,
					uint64_t ignore)
{
	return find(kind, source, tag, ignore, false);
}

struct weft_record *weft_unmatched_of_sender(struct weft_unmatched *kind, uint32_t sender)
{
	return find(kind, sender, 0, UINT64_MAX, true);
}
