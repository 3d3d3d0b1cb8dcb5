#include <errno.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "replay_buffer.h"

/* Enough for a stream at full speed to need no allocation. */
enum {
	SPARE_PAGES_MAX = 2048
};

static void put_page(struct tcp_pages *pages, struct tcp_page *page)
{
	if (unlikely(page->copy))
		free(page->copy);
	if (pages->count == SPARE_PAGES_MAX) {
		free(page);
		return;
	}
	page->next = pages->first;
	pages->first = page;
	pages->count++;
}

static struct tcp_page *add_page(struct tcp_journal *journal, struct tcp_pages *pages)
{
	struct tcp_page *page = pages->first;

	if (likely(page)) {
		pages->first = page->next;
		pages->count--;
	} else {
		page = weft_alloc_lines(TCP_PAGE_SIZE);
		if (!page)
			return NULL;
	}
	page->next = NULL;
	page->start = journal->end;
	page->end = journal->end;
	page->count = 1;
	page->copy = NULL;
	page->pieces[0] = (struct iovec){ page->bytes, 0 };
	if (journal->last)
		journal->last->next = page;
	else
		journal->first = journal->cursor = page;
	journal->last = page;
	return page;
}

static bool copy_piece(struct tcp_journal *journal, struct tcp_pages *pages, const char *bytes,
		       size_t length)
{
	while (length) {
		struct tcp_page *page = journal->last;
		size_t part;

		if (!page || page->count > 1 || page->pieces->iov_len == TCP_PAGE_ROOM)
			page = add_page(journal, pages);
		if (unlikely(!page))
			return false;
		part = weft_min(length, TCP_PAGE_ROOM - page->pieces->iov_len);
		weft_copy(page->bytes + page->pieces->iov_len, bytes, part);
		page->pieces->iov_len += part;
		page->end = journal->end += part;
		bytes += part;
		length -= part;
	}
	return true;
}

bool weft_journal_copy(struct tcp_journal *journal, struct tcp_pages *pages,
		       const struct iovec *pieces, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!copy_piece(journal, pages, pieces[i].iov_base, pieces[i].iov_len))
			return false;
	}
	return true;
}

void weft_journal_refer(struct tcp_journal *journal, const struct iovec *pieces, size_t count)
{
	struct tcp_page *page = journal->last;

	for (size_t i = 0; i < count; i++) {
		page->pieces[page->count++] = pieces[i];
		page->end = journal->end += pieces[i].iov_len;
	}
}

static bool refers_to(const struct tcp_page *page, const void *base, size_t length)
{
	for (size_t i = 1; i < page->count; i++) {
		if (weft_within((uintptr_t)page->pieces[i].iov_base, page->pieces[i].iov_len,
				(uintptr_t)base, length))
			return true;
	}
	return false;
}

/*
 * An owner that knows the peer to have the bytes may have unmapped them, so the kernel makes the
 * copy. Should they be needed after all, the socket refuses the address that stands for them.
 */
static bool copy_referred(struct tcp_page *page)
{
	size_t length = page->end - page->start - page->pieces->iov_len;
	struct iovec copy = { weft_malloc(length), length };
	ssize_t copied;

	if (!copy.iov_base)
		return false;
	page->copy = copy.iov_base;
	copied = process_vm_readv(getpid(), &copy, 1, page->pieces + 1, page->count - 1, 0);
	if (copied < 0 && errno != EFAULT)
		weft_iov_gather(page->copy, page->pieces + 1, page->count - 1);
	else if (copied != (ssize_t)length)
		copy.iov_base = (void *)(UINTPTR_MAX - length);
	page->pieces[1] = copy;
	page->count = 2;
	return true;
}

bool weft_journal_give_back(struct tcp_journal *journal, const void *base, size_t length)
{
	for (struct tcp_page *page = journal->first; page; page = page->next) {
		if (!page->copy && refers_to(page, base, length) && !copy_referred(page))
			return false;
	}
	return true;
}

size_t weft_journal_unwritten(struct tcp_journal *journal, struct iovec *pieces, size_t room)
{
	uint64_t offset = journal->written;
	size_t count = 0;

	if (offset == journal->end)
		return 0;
	while (journal->cursor->end <= offset)
		journal->cursor = journal->cursor->next;
	for (struct tcp_page *page = journal->cursor; page && count + page->count <= room;
	     page = page->next) {
		count += weft_iov_slice(pieces + count, page->pieces, offset - page->start,
					page->end - offset);
		offset = page->end;
	}
	return count;
}

void weft_journal_acknowledge(struct tcp_journal *journal, struct tcp_pages *pages, uint64_t offset)
{
	struct tcp_page *page;

	journal->acknowledged = offset;
	while ((page = journal->first) && page->end <= offset) {
		journal->first = page->next;
		if (journal->last == page)
			journal->last = NULL;
		if (journal->cursor == page)
			journal->cursor = page->next;
		put_page(pages, page);
	}
}

void weft_journal_rewind(struct tcp_journal *journal)
{
	journal->written = journal->acknowledged;
	journal->cursor = journal->first;
}

void weft_journal_clear(struct tcp_journal *journal, struct tcp_pages *pages)
{
	journal->written = journal->end;
	weft_journal_acknowledge(journal, pages, journal->end);
}

void weft_pages_free(struct tcp_pages *pages)
{
	struct tcp_page *page;

	while ((page = pages->first)) {
		pages->first = page->next;
		free(page);
	}
	pages->count = 0;
}
