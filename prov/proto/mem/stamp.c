#include <string.h>
#include <unistd.h>
#include <weft/base/clock.h>
#include "stamp.h"

#define WORD sizeof(uint64_t)

/* An old one may come back as data, from a buffer whose read failed. */
uint64_t weft_stamp_new(void)
{
	return weft_now() * UINT64_C(0x9e3779b97f4a7c15) | 1;
}

/* The offset at which its second page starts. */
static size_t second_page(struct iovec buffer, size_t page)
{
	return page - ((uintptr_t)buffer.iov_base & (page - 1));
}

bool weft_stamp_cut(struct iovec *buffer)
{
	size_t page = (size_t)getpagesize();
	size_t head = weft_min(second_page(*buffer, page), buffer->iov_len);
	size_t tail = (buffer->iov_len - head) & (page - 1);

	if (head < WORD)
		buffer->iov_len = head;
	else if (tail < WORD)
		buffer->iov_len -= tail;
	return head >= WORD;
}

void weft_stamp_set(struct iovec buffer, uint64_t stamp)
{
	size_t page = (size_t)getpagesize();
	char *bytes = buffer.iov_base;

	if (second_page(buffer, page) >= WORD)
		memcpy(bytes, &stamp, WORD);
	for (size_t at = second_page(buffer, page); at + WORD <= buffer.iov_len; at += page)
		memcpy(bytes + at, &stamp, WORD);
}

bool weft_stamp_is_left(struct iovec buffer, uint64_t stamp)
{
	size_t page = (size_t)getpagesize();
	const char *bytes = buffer.iov_base;

	for (size_t at = second_page(buffer, page); at + WORD <= buffer.iov_len; at += page) {
		if (!memcmp(bytes + at, &stamp, WORD))
			return true;
	}
	return second_page(buffer, page) >= WORD && !memcmp(bytes, &stamp, WORD);
}
