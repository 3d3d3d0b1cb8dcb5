#include <errno.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "replay_buffer.h"

static void put_page(struct weft_freelist *pages, struct tcp_page *page)
{
	if (unlikely(page->copy))
		free(page->copy);
	weft_freelist_put(pages, page);
}

static struct tcp_page *add_page(struct tcp_replay *replay, struct weft_freelist *pages)
{
	struct tcp_page *page = weft_freelist_get(pages);

	if (unlikely(!page))
		return NULL;
	page->next = NULL;
	page->start = replay->end;
	page->end = replay->end;
	page->count = 1;
	page->copy = NULL;
	page->pieces[0] = (struct iovec){ page->bytes, 0 };
	if (replay->last)
		replay->last->next = page;
	else
		replay->first = replay->cursor = page;
	replay->last = page;
	return page;
}

static bool copy_piece(struct tcp_replay *replay, struct weft_freelist *pages, const char *bytes,
		       size_t length)
{
	while (length) {
		struct tcp_page *page = replay->last;
		size_t part;

		if (!page || page->count > 1 || page->pieces->iov_len == TCP_PAGE_ROOM)
			page = add_page(replay, pages);
		if (unlikely(!page))
			return false;
		part = weft_min(length, TCP_PAGE_ROOM - page->pieces->iov_len);
		weft_copy(page->bytes + page->pieces->iov_len, bytes, part);
		page->pieces->iov_len += part;
		page->end = replay->end += part;
		bytes += part;
		length -= part;
	}
	return true;
}

bool weft_replay_copy(struct tcp_replay *replay, struct weft_freelist *pages,
		      const struct iovec *pieces, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!copy_piece(replay, pages, pieces[i].iov_base, pieces[i].iov_len))
			return false;
	}
	return true;
}

void weft_replay_refer(struct tcp_replay *replay, const struct iovec *pieces, size_t count)
{
	struct tcp_page *page = replay->last;

	for (size_t i = 0; i < count; i++) {
		page->pieces[page->count++] = pieces[i];
		page->end = replay->end += pieces[i].iov_len;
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

bool weft_replay_revoke(struct tcp_replay *replay, const void *base, size_t length)
{
	for (struct tcp_page *page = replay->first; page; page = page->next) {
		if (!page->copy && refers_to(page, base, length) && !copy_referred(page))
			return false;
	}
	return true;
}

size_t weft_replay_unwritten(struct tcp_replay *replay, struct iovec *pieces, size_t room)
{
	uint64_t offset = replay->written;
	size_t count = 0;

	if (offset == replay->end)
		return 0;
	while (replay->cursor->end <= offset)
		replay->cursor = replay->cursor->next;
	for (struct tcp_page *page = replay->cursor; page && count + page->count <= room;
	     page = page->next) {
		count += weft_iov_slice(pieces + count, page->pieces, offset - page->start,
					page->end - offset);
		offset = page->end;
	}
	return count;
}

void weft_replay_acknowledge(struct tcp_replay *replay, struct weft_freelist *pages,
			     uint64_t offset)
{
	struct tcp_page *page;

	replay->acknowledged = offset;
	while ((page = replay->first) && page->end <= offset) {
		replay->first = page->next;
		if (replay->last == page)
			replay->last = NULL;
		if (replay->cursor == page)
			replay->cursor = page->next;
		put_page(pages, page);
	}
}

void weft_replay_rewind(struct tcp_replay *replay)
{
	replay->written = replay->acknowledged;
	replay->cursor = replay->first;
}

void weft_replay_clear(struct tcp_replay *replay, struct weft_freelist *pages)
{
	replay->written = replay->end;
	weft_replay_acknowledge(replay, pages, replay->end);
}
