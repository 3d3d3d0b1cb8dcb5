/*
 * Completions in order, errors among them. It never overruns: a producer reserves room before it
 * accepts the work, and the ring grows to hold all that is reserved.
 *
 * Ownership: the completion queue's.
 * Locking: its own leaf lock.
 */
#pragma once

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
	struct weft_completion *ring;
	size_t capacity; /* 0 or a power of two; at least length + reserved */
	size_t head, reserved;
	atomic_size_t length; /* readable without the lock */
	_Atomic uint64_t signals;
	struct weft_wait wait;
};

void weft_queue_init(struct weft_queue *queue);
void weft_queue_fini(struct weft_queue *queue);

int weft_queue_reserve(struct weft_queue *queue, size_t count);
void weft_queue_unreserve(struct weft_queue *queue, size_t count);
/* Uses up one reservation, and wakes sleepers. */
void weft_queue_push(struct weft_queue *queue, const struct weft_completion *completion);

/*
 * Takes up to count successes, as entries of entry_size bytes, and their sources unless that is
 * NULL. Returns how many; -FI_EAGAIN if it is empty, -FI_EAVAIL if an error is first in line.
 */
ssize_t weft_queue_read(struct weft_queue *queue, void *entries, size_t entry_size, size_t count,
			fi_addr_t *sources);
/* False unless an error is first in line. Its detail becomes the caller's. */
bool weft_queue_read_error(struct weft_queue *queue, struct weft_completion *completion);
/* Takes the lock, as a sleeper's last look must. */
bool weft_queue_is_empty(struct weft_queue *queue);
/* Counts in signals, and wakes sleepers. */
void weft_queue_signal(struct weft_queue *queue);
