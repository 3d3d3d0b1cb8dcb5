/*
 * Completions in order, errors among them. It never overruns: a producer reserves room before it
 * accepts the work, and the ring grows to hold all that is reserved.
 *
 * Ownership: the completion queue's.
 * Locking: its own leaf lock.
 */
#pragma once

#include <string.h>
#include <weft/proto/wait.h>

struct weft_completion {
	/* A struct fi_cq_tagged_entry, of which every format is a prefix. */
	void *context;
	uint64_t flags;
	size_t length;
	void *buffer;
	uint64_t data, tag;

	fi_addr_t source;
	int error;   /* positive, or 0; the next two are set only with it */
	size_t lost; /* olen */
	/*
	 * From malloc, or NULL, and the queue's once pushed: the sender's struct weft_name for
	 * FI_EADDRNOTAVAIL, else a line of text that names the peer, the link and the cause.
	 */
	void *detail;
};

#define WEFT_DETAIL_MAX 256

struct weft_queue {
	struct weft_lock lock;
	struct weft_completion *ring, *end, *head, *tail;
	size_t capacity; /* at least length + reserved */
	size_t reserved;
	atomic_size_t length; /* readable without the lock */
	_Atomic uint64_t signals;
	struct weft_wait wait;
};

void weft_queue_init(struct weft_queue *queue);
void weft_queue_fini(struct weft_queue *queue);

int weft_queue_reserve(struct weft_queue *queue, size_t count);
void weft_queue_unreserve(struct weft_queue *queue, size_t count);
/* False unless an error is first in line. Its detail becomes the caller's. */
bool weft_queue_read_error(struct weft_queue *queue, struct weft_completion *completion);
/* Takes the lock, as a sleeper's last look must. */
bool weft_queue_is_empty(struct weft_queue *queue);
/* Counts in signals, and wakes sleepers. */
void weft_queue_signal(struct weft_queue *queue);

static inline struct weft_completion *weft_queue_after(const struct weft_queue *queue,
						       struct weft_completion *slot)
{
	return likely(++slot != queue->end) ? slot : queue->ring;
}

/* Uses up one reservation, and wakes sleepers. */
WEFT_INLINE void weft_queue_push(struct weft_queue *queue, const struct weft_completion *completion)
{
	struct weft_completion *slot;

	weft_lock(&queue->lock);
	slot = queue->tail;
	slot->context = completion->context;
	slot->flags = completion->flags;
	slot->length = completion->length;
	slot->buffer = completion->buffer;
	slot->data = completion->data;
	slot->tag = completion->tag;
	slot->source = completion->source;
	slot->error = completion->error;
	if (completion->error) {
		slot->lost = completion->lost;
		slot->detail = completion->detail;
	}
	queue->tail = weft_queue_after(queue, slot);
	queue->reserved--;
	store_relaxed(&queue->length, load_relaxed(&queue->length) + 1);
	weft_unlock(&queue->lock);
	weft_wait_wake(&queue->wait);
}

/* Leaves that many entries, from head on. Under the lock. */
static inline void weft_queue_keep(struct weft_queue *queue, struct weft_completion *head,
				   size_t length)
{
	/* A queue that is kept short stays in the same few cache lines, however large its ring. */
	if (likely(!length))
		queue->tail = head = queue->ring;
	queue->head = head;
	store_relaxed(&queue->length, length);
}

/*
 * Takes up to count successes, as entries of entry_size bytes, and their sources unless that is
 * NULL. Returns how many; -FI_EAGAIN if it is empty, -FI_EAVAIL if an error is first in line.
 */
WEFT_INLINE ssize_t weft_queue_read(struct weft_queue *queue, void *entries, size_t entry_size,
				    size_t count, fi_addr_t *sources)
{
	struct weft_completion *slot;
	size_t length, taken = 0;

	if (!load_relaxed(&queue->length))
		return -FI_EAGAIN;

	weft_lock(&queue->lock);
	length = load_relaxed(&queue->length);
	slot = queue->head;
	if (unlikely(!length || slot->error)) {
		weft_unlock(&queue->lock);
		return length ? -FI_EAVAIL : -FI_EAGAIN;
	}
	while (taken < count) {
		memcpy((char *)entries + taken * entry_size, slot, entry_size);
		if (sources)
			sources[taken] = slot->source;
		slot = weft_queue_after(queue, slot);
		if (++taken == length || unlikely(slot->error))
			break;
	}
	weft_queue_keep(queue, slot, length - taken);
	weft_unlock(&queue->lock);
	return (ssize_t)taken;
}
