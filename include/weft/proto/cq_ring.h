/*
 * Completions in order, errors among them. It never overruns: a producer reserves room before it
 * accepts the work. The entries are linked in a circle, which grows and shrinks just after its tail,
 * so the producers and the readers share no lock.
 *
 * Ownership: the completion queue's.
 * Locking: each end has a leaf lock. Where the application serialises its calls, a reader needs none,
 * and nor does a worker that is the only producer, since it holds its owner lock.
 */
#pragma once

#include <weft/base/iov.h>
#include <weft/base/owner_lock.h>
#include <weft/base/pool.h>
#include <weft/proto/wait.h>

struct weft_completion {
	/* A struct fi_cq_tagged_entry, of which every format is a prefix. */
	void *context;
	uint64_t flags;
	size_t length;
	void *buffer;
	uint64_t data, tag;

	fi_addr_t source;
	int error;	  /* positive, or 0; the next three are set only with it */
	bool cancellable; /* the operation had no effect, and the entry tells of no other's loss */
	size_t lost;	  /* olen */
	/*
	 * From malloc, or NULL, and the queue's once pushed: the sender's struct weft_name for
	 * FI_EADDRNOTAVAIL, else a line of text that names the peer, the link and the cause.
	 */
	void *detail;
};

#define WEFT_DETAIL_MAX 256

WEFT_INLINE void weft_completion_copy(struct weft_completion *to,
				      const struct weft_completion *from)
{
	to->context = from->context;
	to->flags = from->flags;
	to->length = from->length;
	to->buffer = from->buffer;
	to->data = from->data;
	to->tag = from->tag;
	to->source = from->source;
	to->error = from->error;
	if (from->error) {
		to->cancellable = from->cancellable;
		to->lost = from->lost;
		to->detail = from->detail;
	}
}

struct weft_cq_slot {
	struct weft_cq_slot *next;
	struct weft_completion completion;
};

struct weft_cq_ring {
	struct weft_lock read_lock, write_lock;
	bool has_one_writer;
	struct weft_cq_slot *head, *tail; /* the tail is always free */
	_Atomic uint64_t pushed, taken;
	uint64_t promised; /* all that was pushed or is reserved */
	size_t size;	   /* of the circle */
	struct weft_pool entries;
	atomic_bool is_large;	/* a trim might give memory back */
	const void *trimmed_by; /* the one producer who sees to that, or NULL */

	size_t writers;				   /* under write_lock */
	struct weft_owner_lock *const *owner_lock; /* where the one writer keeps it */

	_Atomic uint64_t cancellable_end; /* what was pushed up to the last such entry */
	_Atomic uint64_t signals;
	struct weft_wait wait;
};

void weft_cq_ring_init(struct weft_cq_ring *ring);
void weft_cq_ring_fini(struct weft_cq_ring *ring);

/*
 * From an application's call, and under that lock, before a producer first writes here, and after
 * its last entry.
 */
void weft_cq_ring_join(struct weft_cq_ring *ring, struct weft_owner_lock *const *owner_lock);
void weft_cq_ring_leave(struct weft_cq_ring *ring, const void *producer);

int weft_cq_ring_reserve(struct weft_cq_ring *ring, size_t count);
void weft_cq_ring_unreserve(struct weft_cq_ring *ring, size_t count);
/*
 * For a producer, under its owner lock: see weft_pool_trim(). It is busy if it has much room reserved.
 * Returns whether that producer is to call again.
 */
bool weft_cq_ring_trim(struct weft_cq_ring *ring, const void *producer, bool busy);

/* False unless an error is first in line. Its detail becomes the caller's. */
bool weft_cq_ring_read_error(struct weft_cq_ring *ring, struct weft_completion *completion);
/*
 * Until its failure has been read, the program takes an operation for pending. Some that cancel it
 * then wait for FI_ECANCELED alone, so this gives that error to a cancellable entry, if there is one.
 */
bool weft_cq_ring_cancel(struct weft_cq_ring *ring, const void *context);
/* Takes the writers' lock, as a sleeper's last look must. Arming has taken the owner locks. */
bool weft_cq_ring_is_empty(struct weft_cq_ring *ring);
/* Counts in signals, and wakes sleepers. */
void weft_cq_ring_signal(struct weft_cq_ring *ring);

/* Without a lock it may be out of date. */
static inline size_t weft_cq_ring_length(struct weft_cq_ring *ring)
{
	uint64_t taken = atomic_load_explicit(&ring->taken, memory_order_acquire);

	return atomic_load_explicit(&ring->pushed, memory_order_acquire) - taken;
}

/* Uses up one reservation, and wakes sleepers. */
void weft_cq_ring_push(struct weft_cq_ring *ring, const struct weft_completion *completion);

/* The same for the only writer, who then has to wake them. */
WEFT_INLINE void weft_cq_ring_put(struct weft_cq_ring *ring,
				  const struct weft_completion *completion)
{
	struct weft_completion *slot = &ring->tail->completion;

	ring->tail = ring->tail->next;
	weft_completion_copy(slot, completion);
	if (completion->error && completion->cancellable)
		store_relaxed(&ring->cancellable_end, load_relaxed(&ring->pushed) + 1);
	atomic_store_explicit(&ring->pushed, load_relaxed(&ring->pushed) + 1, memory_order_release);
}

/* For the only reader, who wants at least one of the entries that it has seen to be there. */
WEFT_INLINE ssize_t weft_cq_ring_take_some(struct weft_cq_ring *ring, void *entries,
					   size_t entry_size, size_t count, fi_addr_t *sources)
{
	struct weft_cq_slot *entry = ring->head;
	size_t taken = 0;

	if (unlikely(entry->completion.error))
		return -FI_EAVAIL;
	do {
		weft_copy_words((char *)entries + taken * entry_size, &entry->completion,
				entry_size);
		if (sources)
			sources[taken] = entry->completion.source;
		entry = entry->next;
	} while (++taken < count && likely(!entry->completion.error));
	ring->head = entry;
	atomic_store_explicit(&ring->taken, load_relaxed(&ring->taken) + taken,
			      memory_order_release);
	return (ssize_t)taken;
}

/* weft_cq_ring_read() for the only reader. */
WEFT_INLINE ssize_t weft_cq_ring_take(struct weft_cq_ring *ring, void *entries, size_t entry_size,
				      size_t count, fi_addr_t *sources)
{
	size_t length = weft_cq_ring_length(ring);

	if (!length)
		return -FI_EAGAIN;
	if (unlikely(!count))
		return ring->head->completion.error ? -FI_EAVAIL : 0;
	return weft_cq_ring_take_some(ring, entries, entry_size, weft_min(count, length), sources);
}

ssize_t weft_cq_ring_take_locked(struct weft_cq_ring *ring, void *entries, size_t entry_size,
				 size_t count, fi_addr_t *sources);

/*
 * Takes up to count successes, as entries of entry_size bytes, and their sources unless that is
 * NULL. Returns how many; -FI_EAGAIN if it is empty, -FI_EAVAIL if an error is first in line.
 */
WEFT_INLINE ssize_t weft_cq_ring_read(struct weft_cq_ring *ring, void *entries, size_t entry_size,
				      size_t count, fi_addr_t *sources)
{
	if (likely(ring->wait.serialised))
		return weft_cq_ring_take(ring, entries, entry_size, count, sources);
	return weft_cq_ring_length(ring) ?
		       weft_cq_ring_take_locked(ring, entries, entry_size, count, sources) :
		       -FI_EAGAIN;
}
