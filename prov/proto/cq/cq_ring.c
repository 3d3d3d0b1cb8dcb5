#include <stdlib.h>
#include <weft/proto/cq_ring.h>

#define RESERVED_MAX (UINT64_C(1) << 31)
/* Free entries beyond these leave the circle, so that a short queue stays in the cache. */
#define SPARE_MAX 128

_Static_assert(offsetof(struct weft_completion, source) == sizeof(struct fi_cq_tagged_entry),
	       "entries are copied from the front of a completion");

static bool has_news(struct weft_wait *wait, uint64_t *seen)
{
	struct weft_cq_ring *ring = weft_container(wait, struct weft_cq_ring, wait);
	uint64_t before = *seen;

	*seen = atomic_load(&ring->signals);
	return *seen != before || !weft_cq_ring_is_empty(ring);
}

void weft_cq_ring_init(struct weft_cq_ring *ring)
{
	*ring = (struct weft_cq_ring){ 0 };
	weft_pool_init(&ring->entries, sizeof(struct weft_cq_slot), WEFT_POOL_NO_INDEX);
	weft_wait_init(&ring->wait, has_news);
}

void weft_cq_ring_fini(struct weft_cq_ring *ring)
{
	weft_wait_fini(&ring->wait);
	for (struct weft_cq_slot *entry = ring->head; entry != ring->tail; entry = entry->next) {
		if (entry->completion.error)
			free(entry->completion.detail);
	}
	weft_pool_fini(&ring->entries);
}

/* False while the only writer may be at work. It cannot leave, since that takes the writers' lock. */
static bool admit_writer(struct weft_cq_ring *ring, struct weft_owner_lock *const *owner_lock)
{
	struct weft_owner_lock *first;

	if (!ring->writers) {
		ring->owner_lock = owner_lock;
		ring->has_one_writer = true;
	} else if (ring->has_one_writer && ring->owner_lock != owner_lock) {
		first = *ring->owner_lock;
		if (first != *owner_lock && !weft_outsider_try_enter(first))
			return false;
		ring->has_one_writer = false;
		if (first != *owner_lock)
			weft_outsider_exit(first);
	}
	ring->writers++;
	return true;
}

/* Joins take turns under the domain's lock, and nothing else waits for one owner lock under another. */
void weft_cq_ring_join(struct weft_cq_ring *ring, struct weft_owner_lock *const *owner_lock)
{
	unsigned int rounds = 0;
	bool admitted = !ring->wait.serialised;

	while (!admitted) {
		weft_lock(&ring->write_lock);
		admitted = admit_writer(ring, owner_lock);
		weft_unlock(&ring->write_lock);
		if (!admitted)
			weft_back_off(&rounds);
	}
}

void weft_cq_ring_leave(struct weft_cq_ring *ring, const void *producer)
{
	weft_lock(&ring->write_lock);
	ring->writers -= ring->wait.serialised;
	if (ring->trimmed_by == producer)
		ring->trimmed_by = NULL;
	weft_unlock(&ring->write_lock);
}

static bool grow(struct weft_cq_ring *ring)
{
	struct weft_cq_slot *entry = weft_pool_get(&ring->entries);

	if (!entry)
		return false;
	if (!ring->size++)
		ring->head = ring->tail = entry->next = entry;
	entry->next = ring->tail->next;
	ring->tail->next = entry;
	return true;
}

static void shrink(struct weft_cq_ring *ring)
{
	struct weft_cq_slot *entry = ring->tail->next;

	ring->tail->next = entry->next;
	ring->size--;
	weft_pool_put(&ring->entries, entry);
}

/* Returns the size that the circle needs for so many further entries. */
static size_t shrink_for(struct weft_cq_ring *ring, size_t count)
{
	size_t needed = ring->promised + count + 1 -
			atomic_load_explicit(&ring->taken, memory_order_acquire);

	while (ring->size > needed + SPARE_MAX)
		shrink(ring);
	return needed;
}

/* A queue that is large only for its many producers is left alone, so that an idle process sleeps. */
bool weft_cq_ring_trim(struct weft_cq_ring *ring, const void *producer, bool busy)
{
	bool again;

	weft_lock(&ring->write_lock);
	again = ring->entries.segments && busy;
	if (ring->entries.segments && (!ring->trimmed_by || ring->trimmed_by == producer)) {
		busy |= weft_cq_ring_length(ring) != 0;
		shrink_for(ring, 0);
		again = weft_pool_trim(&ring->entries) && (busy || ring->entries.calm);
		ring->trimmed_by = again ? producer : NULL;
		store_relaxed(&ring->is_large, ring->entries.segments != 0);
	}
	weft_unlock(&ring->write_lock);
	return again;
}

int weft_cq_ring_reserve(struct weft_cq_ring *ring, size_t count)
{
	size_t needed;
	bool fits;

	if (count > RESERVED_MAX)
		return -FI_ENOMEM;
	weft_lock(&ring->write_lock);
	needed = shrink_for(ring, count);
	while (ring->size < needed && grow(ring))
		;
	store_relaxed(&ring->is_large, ring->entries.segments != 0);
	fits = ring->size >= needed;
	ring->promised += fits ? count : 0;
	weft_unlock(&ring->write_lock);
	return fits ? 0 : -FI_ENOMEM;
}

void weft_cq_ring_unreserve(struct weft_cq_ring *ring, size_t count)
{
	weft_lock(&ring->write_lock);
	ring->promised -= count;
	weft_unlock(&ring->write_lock);
}

void weft_cq_ring_push(struct weft_cq_ring *ring, const struct weft_completion *completion)
{
	weft_lock(&ring->write_lock);
	weft_cq_ring_put(ring, completion);
	weft_unlock(&ring->write_lock);
	weft_wait_wake(&ring->wait);
}

ssize_t weft_cq_ring_take_locked(struct weft_cq_ring *ring, void *entries, size_t entry_size,
				 size_t count, fi_addr_t *sources)
{
	ssize_t result;

	weft_lock(&ring->read_lock);
	/* The most common size is copied without a call. */
	if (entry_size == sizeof(struct fi_cq_tagged_entry))
		result = weft_cq_ring_take(ring, entries, sizeof(struct fi_cq_tagged_entry), count,
					   sources);
	else
		result = weft_cq_ring_take(ring, entries, entry_size, count, sources);
	weft_unlock(&ring->read_lock);
	return result;
}

bool weft_cq_ring_read_error(struct weft_cq_ring *ring, struct weft_completion *completion)
{
	bool found;

	if (!weft_cq_ring_length(ring))
		return false;

	weft_lock(&ring->read_lock);
	found = weft_cq_ring_length(ring) && ring->head->completion.error;
	if (found) {
		*completion = ring->head->completion;
		ring->head = ring->head->next;
		atomic_fetch_add_explicit(&ring->taken, 1, memory_order_release);
	}
	weft_unlock(&ring->read_lock);
	return found;
}

bool weft_cq_ring_cancel(struct weft_cq_ring *ring, const void *context)
{
	struct weft_cq_slot *entry = NULL;
	bool found = false;

	if (load_relaxed(&ring->cancellable_end) <= load_relaxed(&ring->taken))
		return false;
	weft_lock(&ring->read_lock);
	for (size_t left = weft_cq_ring_length(ring); left && !found; left--) {
		entry = entry ? entry->next : ring->head;
		found = entry->completion.error && entry->completion.cancellable &&
			entry->completion.context == context;
	}
	if (found) {
		free(entry->completion.detail);
		entry->completion.detail = NULL;
		entry->completion.error = FI_ECANCELED;
		entry->completion.cancellable = false;
	}
	weft_unlock(&ring->read_lock);
	return found;
}

bool weft_cq_ring_is_empty(struct weft_cq_ring *ring)
{
	bool empty;

	weft_lock(&ring->write_lock);
	empty = !weft_cq_ring_length(ring);
	weft_unlock(&ring->write_lock);
	return empty;
}

void weft_cq_ring_signal(struct weft_cq_ring *ring)
{
	atomic_fetch_add(&ring->signals, 1);
	weft_wait_wake(&ring->wait);
}
