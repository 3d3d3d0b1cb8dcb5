/*
 * The outgoing stream of a tcp connection. Bytes stay here until the peer has acknowledged them, so
 * that they can be handed back to the channel.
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
struct tcp_sendbuf {
	uint64_t acknowledged, written, end; /* in this order */
	struct tcp_page *first, *last;
	struct tcp_page *cursor; /* at or before the page with the next byte to write */
};

/* Adds that many bytes for the caller to fill, if the last page has room for them. Else NULL. */
static inline char *weft_sendbuf_extend(struct tcp_sendbuf *out, size_t length)
{
	struct tcp_page *page = out->last;
	char *bytes;

	if (!page || page->count > 1 || page->pieces->iov_len + length > TCP_PAGE_ROOM)
		return NULL;
	bytes = page->bytes + page->pieces->iov_len;
	page->pieces->iov_len += length;
	page->end = out->end += length;
	return bytes;
}

/* Gives false when memory has run out, with a part added. */
bool weft_sendbuf_copy(struct tcp_sendbuf *out, struct weft_freelist *pages,
		       const struct iovec *pieces, size_t count);
/* Comes right after a copy. */
void weft_sendbuf_refer(struct tcp_sendbuf *out, const struct iovec *pieces, size_t count);
/* Copies the pieces that lie in that memory. Gives false when memory has run out. */
bool weft_sendbuf_revoke(struct tcp_sendbuf *out, const void *base, size_t length);
/* Describes the first of the unwritten bytes. Returns how many entries it has used. */
size_t weft_sendbuf_unwritten(struct tcp_sendbuf *out, struct iovec *pieces, size_t room);
/* The offset is at most written. */
void weft_sendbuf_acknowledge(struct tcp_sendbuf *out, struct weft_freelist *pages,
			      uint64_t offset);
/*
 * Copies all that is not acknowledged. Returns the offset in that copy from which on nothing is missing:
 * a zero-copy payload may have been unmapped.
 */
size_t weft_sendbuf_read(const struct tcp_sendbuf *out, char *to);
void weft_sendbuf_clear(struct tcp_sendbuf *out, struct weft_freelist *pages);
