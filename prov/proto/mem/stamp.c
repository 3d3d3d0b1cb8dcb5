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

/* The pages after its first that hold a word of it. */
static size_t later_pages(struct iovec buffer, size_t page)
{
	return (buffer.iov_len + page - WORD - second_page(buffer, page)) / page;
}

void weft_stamp_set(struct iovec buffer, uint64_t stamp)
{
	size_t page = (size_t)getpagesize(), second = second_page(buffer, page);
	size_t count = later_pages(buffer, page);
	char *bytes = buffer.iov_base;

	if (second >= WORD)
		memcpy(bytes, &stamp, WORD);
#pragma GCC unroll 8
	for (size_t i = 0; i < count; i++)
		memcpy(bytes + second + i * page, &stamp, WORD);
}

bool weft_stamp_is_left(struct iovec buffer, uint64_t stamp)
{
	size_t page = (size_t)getpagesize(), second = second_page(buffer, page);
	size_t count = later_pages(buffer, page);
	const char *bytes = buffer.iov_base;

#pragma GCC unroll 8
	for (size_t i = 0; i < count; i++) {
		if (!memcmp(bytes + second + i * page, &stamp, WORD))
			return true;
	}
	return second >= WORD && !memcmp(bytes, &stamp, WORD);
}
