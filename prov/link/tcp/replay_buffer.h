/*
 * One direction of a tcp connection, as a stream of bytes that outlives its sockets. Bytes stay
 * here until the peer has acknowledged them, so that they can be sent again after a reconnect.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include <weft/base/freelist.h>
#include <weft/link/link.h>

#define TCP_PAGE_SIZE 4096

/* Copied bytes, and after them perhaps the pieces of one zero-copy message. */
struct tcp_page {
	struct tcp_page *next;
	uint64_t start, end; /* in the stream */
	size_t count;
	void *copy; /* from malloc, of pieces that were revoked; or NULL */
	struct iovec pieces[1 + WEFT_PIECES_MAX]; /* the first is in bytes */
	char bytes[];
};

#define TCP_PAGE_ROOM (TCP_PAGE_SIZE - sizeof(struct tcp_page))

/* All zeroes is an empty one. */
struct tcp_replay {
	uint64_t acknowledged, written, end; /* in this order */
	struct tcp_page *first, *last;
	struct tcp_page *cursor; /* at or before the page with the next byte to write */
};

/* Adds that many bytes for the caller to fill, if the last page has room for them. Else NULL. */
static inline char *weft_replay_extend(struct tcp_replay *replay, size_t length)
{
	struct tcp_page *page = replay->last;
	char *bytes;

	if (!page || page->count > 1 || page->pieces->iov_len + length > TCP_PAGE_ROOM)
		return NULL;
	bytes = page->bytes + page->pieces->iov_len;
	page->pieces->iov_len += length;
	page->end = replay->end += length;
	return bytes;
}

/* Gives false when memory has run out, with a part added. */
bool weft_replay_copy(struct tcp_replay *replay, struct weft_freelist *pages,
		      const struct iovec *pieces, size_t count);
/* Comes right after a copy. */
void weft_replay_refer(struct tcp_replay *replay, const struct iovec *pieces, size_t count);
/* Copies the pieces that lie in that memory. Gives false when memory has run out. */
bool weft_replay_revoke(struct tcp_replay *replay, const void *base, size_t length);
/* Describes the first of the unwritten bytes. Returns how many entries it has used. */
size_t weft_replay_unwritten(struct tcp_replay *replay, struct iovec *pieces, size_t room);
/* The offset is at most written. */
void weft_replay_acknowledge(struct tcp_replay *replay, struct weft_freelist *pages,
			     uint64_t offset);
/* Makes all that is not acknowledged unwritten again. */
void weft_replay_rewind(struct tcp_replay *replay);
void weft_replay_clear(struct tcp_replay *replay, struct weft_freelist *pages);
