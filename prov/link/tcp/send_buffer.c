#include <errno.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "send_buffer.h"

static void put_page(struct weft_freelist *pages, struct tcp_page *page)
{
	if (unlikely(page->copy))
		free(page->copy);
	weft_freelist_put(pages, page);
}

static struct tcp_page *add_page(struct tcp_sendbuf *out, struct weft_freelist *pages)
{
	struct tcp_page *page = weft_freelist_get(pages);

	if (unlikely(!page))
		return NULL;
	page->next = NULL;
	page->start = out->end;
	page->end = out->end;
	page->count = 1;
	page->copy = NULL;
	page->pieces[0] = (struct iovec){ page->bytes, 0 };
	if (out->last)
		out->last->next = page;
	else
		out->first = out->cursor = page;
	out->last = page;
	return page;
}

static bool copy_piece(struct tcp_sendbuf *out, struct weft_freelist *pages, const char *bytes,
		       size_t length)
{
	while (length) {
		struct tcp_page *page = out->last;
		size_t part;

		if (!page || page->count > 1 || page->pieces->iov_len == TCP_PAGE_ROOM)
			page = add_page(out, pages);
		if (unlikely(!page))
			return false;
		part = weft_min(length, TCP_PAGE_ROOM - page->pieces->iov_len);
		weft_copy(page->bytes + page->pieces->iov_len, bytes, part);
		page->pieces->iov_len += part;
		page->end = out->end += part;
		bytes += part;
		length -= part;
	}
	return true;
}

bool weft_sendbuf_copy(struct tcp_sendbuf *out, struct weft_freelist *pages,
		       const struct iovec *pieces, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!copy_piece(out, pages, pieces[i].iov_base, pieces[i].iov_len))
			return false;
	}
	return true;
}

void weft_sendbuf_refer(struct tcp_sendbuf *out, const struct iovec *pieces, size_t count)
{
	struct tcp_page *page = out->last;

	for (size_t i = 0; i < count; i++) {
		page->pieces[page->count++] = pieces[i];
		page->end = out->end += pieces[i].iov_len;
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

/* An owner that knows the peer to have the bytes may have unmapped them, so the kernel makes the copy. */
static bool copy_safely(struct iovec to, const struct iovec *pieces, size_t count)
{
	ssize_t copied = process_vm_readv(getpid(), &to, 1, pieces, count, 0);

	if (copied >= 0 || errno == EFAULT)
		return copied == (ssize_t)to.iov_len;
	weft_iov_gather(to.iov_base, pieces, count);
	return true;
}

/* Should bytes that are gone be needed after all, the kernel refuses the address that stands for them. */
static bool copy_referred(struct tcp_page *page)
{
	size_t length = page->end - page->start - page->pieces->iov_len;
	struct iovec copy = { weft_malloc(length), length };

	if (!copy.iov_base)
		return false;
	page->copy = copy.iov_base;
	if (!copy_safely(copy, page->pieces + 1, page->count - 1))
		copy.iov_base = (void *)(UINTPTR_MAX - length);
	page->pieces[1] = copy;
	page->count = 2;
	return true;
}

bool weft_sendbuf_revoke(struct tcp_sendbuf *out, const void *base, size_t length)
{
	for (struct tcp_page *page = out->first; page; page = page->next) {
		if (!page->copy && refers_to(page, base, length) && !copy_referred(page))
			return false;
	}
	return true;
}

size_t weft_sendbuf_unwritten(struct tcp_sendbuf *out, struct iovec *pieces, size_t room)
{
	uint64_t offset = out->written;
	size_t count = 0;

	if (offset == out->end)
		return 0;
	while (out->cursor->end <= offset)
		out->cursor = out->cursor->next;
	for (struct tcp_page *page = out->cursor; page && count + page->count <= room;
	     page = page->next) {
		count += weft_iov_slice(pieces + count, page->pieces, offset - page->start,
					page->end - offset);
		offset = page->end;
	}
	return count;
}

void weft_sendbuf_acknowledge(struct tcp_sendbuf *out, struct weft_freelist *pages, uint64_t offset)
{
	struct tcp_page *page;

	out->acknowledged = offset;
	while ((page = out->first) && page->end <= offset) {
		out->first = page->next;
		if (out->last == page)
			out->last = NULL;
		if (out->cursor == page)
			out->cursor = page->next;
		put_page(pages, page);
	}
}

size_t weft_sendbuf_read(const struct tcp_sendbuf *out, char *to)
{
	size_t readable = 0;

	for (const struct tcp_page *page = out->first; page; page = page->next) {
		uint64_t start = weft_max(page->start, out->acknowledged);
		struct iovec pieces[1 + WEFT_PIECES_MAX];
		struct iovec copy = { to + (start - out->acknowledged), page->end - start };
		size_t count =
			weft_iov_slice(pieces, page->pieces, start - page->start, copy.iov_len);

		if (page->count == 1)
			weft_iov_gather(copy.iov_base, pieces, count);
		else if (!copy_safely(copy, pieces, count))
			readable = page->end - out->acknowledged;
	}
	return readable;
}

void weft_sendbuf_clear(struct tcp_sendbuf *out, struct weft_freelist *pages)
{
	out->written = out->end;
	weft_sendbuf_acknowledge(out, pages, out->end);
}
