/*
 * One direction of a tcp connection as a stream of bytes that outlives its sockets. Bytes stay here
 * until the peer has acknowledged them, so that a mended connection can send them again.
 *
 * Locking: the hub's.
 */
#pragma once

#include <weft/link/link.h>

#define TCP_PAGE_SIZE 4096

/* Copied bytes, and after them perhaps the pieces of one steady or borrowed message. */
struct tcp_page {
	struct tcp_page *next;
	uint64_t start, end; /* in the stream */
	size_t count;
	void *copy; /* from malloc, of borrowed pieces that were given back; or NULL */
	struct iovec pieces[1 + WEFT_PIECES_MAX]; /* the first is in bytes */
	char bytes[];
};

#define TCP_PAGE_ROOM (TCP_PAGE_SIZE - sizeof(struct tcp_page))

/* Free pages, shared by a link's journals. */
struct tcp_pages {
	struct tcp_page *first;
	unsigned int count;
};

/* All zeroes is an empty one. */
struct tcp_journal {
	uint64_t acknowledged, written, end; /* in this order */
	struct tcp_page *first, *last;
	struct tcp_page *cursor; /* at or before the page with the next byte to write */
};

/* Adds that many bytes for the caller to fill, if the last page has room for them. Else NULL. */
static inline char *weft_journal_extend(struct tcp_journal *journal, size_t length)
{
	struct tcp_page *page = journal->last;
	char *bytes;

	if (!page || page->count > 1 || page->pieces->iov_len + length > TCP_PAGE_ROOM)
		return NULL;
	bytes = page->bytes + page->pieces->iov_len;
	page->pieces->iov_len += length;
	page->end = journal->end += length;
	return bytes;
}

/* Gives false when memory has run out, with a part added. */
bool weft_journal_copy(struct tcp_journal *journal, struct tcp_pages *pages,
		       const struct iovec *pieces, size_t count);
/* Comes right after a copy. */
void weft_journal_refer(struct tcp_journal *journal, const struct iovec *pieces, size_t count);
/* Copies the pieces that lie in that memory. Gives false when memory has run out. */
bool weft_journal_give_back(struct tcp_journal *journal, const void *base, size_t length);
/* Describes the first of the unwritten bytes. Returns how many entries it has used. */
size_t weft_journal_unwritten(struct tcp_journal *journal, struct iovec *pieces, size_t room);
/* The offset is at most written. */
void weft_journal_acknowledge(struct tcp_journal *journal, struct tcp_pages *pages,
			      uint64_t offset);
/* Makes all that is not acknowledged unwritten again. */
void weft_journal_rewind(struct tcp_journal *journal);
void weft_journal_clear(struct tcp_journal *journal, struct tcp_pages *pages);
void weft_pages_free(struct tcp_pages *pages);
