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
	struct weft_wait wait;
};

int weft_queue_reserve(struct weft_queue *queue, size_t count);
void weft_queue_unreserve(struct weft_queue *queue, size_t count);
/* Uses up one reservation, and wakes sleepers. */
void weft_queue_push(struct weft_queue *queue, const struct weft_completion *completion);
