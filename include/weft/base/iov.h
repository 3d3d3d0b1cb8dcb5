/* Scatter lists, addressed by byte offset. Callers keep offset and length within the list. */
#pragma once

#include <string.h>
#include <sys/uio.h>
#include <weft/base/compiler.h>

/* Copies from unit to twice as many bytes, as a first and a last unit that may overlap. */
WEFT_INLINE void weft_copy_ends(char *to, const char *from, size_t length, size_t unit)
{
	char first[16], last[16];

	memcpy(first, from, unit);
	memcpy(last, from + length - unit, unit);
	memcpy(to, first, unit);
	memcpy(to + length - unit, last, unit);
}

#define WEFT_COPY_SHORT_MAX 64

/* At most that many bytes, which do not overlap, and never with a call. */
WEFT_INLINE void weft_copy_short(char *to, const char *from, size_t length)
{
	if (likely(length >= 8 && length <= 16)) {
		weft_copy_ends(to, from, length, 8);
	} else if (length > 32) {
		weft_copy_ends(to, from, 32, 16);
		weft_copy_ends(to + length - 32, from + length - 32, 32, 16);
	} else if (length > 16) {
		weft_copy_ends(to, from, length, 16);
	} else if (length >= 4) {
		weft_copy_ends(to, from, length, 4);
	} else if (length) {
		to[0] = from[0];
		to[length / 2] = from[length / 2];
		to[length - 1] = from[length - 1];
	}
}

/*
 * Whole words that were stored a moment ago. A load that is wider than its store waits until that and
 * all stores before it have reached the cache, one of which may be to a line that another core holds.
 */
WEFT_INLINE void weft_copy_words(void *to, const void *from, size_t length)
{
#pragma GCC unroll 8
	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, (const char *)from + at, sizeof(word));
		__asm__("" : "+r"(word));
		memcpy((char *)to + at, &word, sizeof(word));
	}
}

/* memmove, without the call for the sizes of headers and words. Returns the end of the copy. */
WEFT_INLINE char *weft_copy(void *to, const void *from, size_t length)
{
	if (length >= 8 && length <= 16)
		weft_copy_ends(to, from, length, 8);
	else if (length > 16 && length <= 32)
		weft_copy_ends(to, from, length, 16);
	else if (length)
		memmove(to, from, length);
	return (char *)to + length;
}

/* The index of the entry that holds the byte at *offset, which becomes an offset into it. */
static inline size_t weft_iov_seek(const struct iovec *iov, size_t *offset)
{
	size_t index = 0;

	while (*offset >= iov[index].iov_len)
		*offset -= iov[index++].iov_len;
	return index;
}

/* Describes a part of iov in slice, which has room for as many entries. Returns their number. */
static inline size_t weft_iov_slice(struct iovec *slice, const struct iovec *iov, size_t offset,
				    size_t length)
{
	size_t count = 0;

	if (!length)
		return 0;
	for (iov += weft_iov_seek(iov, &offset); length; iov++, offset = 0) {
		size_t part = weft_min(length, iov->iov_len - offset);

		if (part)
			slice[count++] = (struct iovec){ (char *)iov->iov_base + offset, part };
		length -= part;
	}
	return count;
}

static inline void weft_iov_scatter(const struct iovec *iov, size_t offset, const void *from,
				    size_t length)
{
	if (!length)
		return;
	for (iov += weft_iov_seek(iov, &offset); length; iov++, offset = 0) {
		size_t part = weft_min(length, iov->iov_len - offset);

		if (part)
			weft_copy((char *)iov->iov_base + offset, from, part);
		from = (const char *)from + part;
		length -= part;
	}
}

/* Copies all of iov, and returns the end of the copy. */
static inline char *weft_iov_gather(void *to, const struct iovec *iov, size_t count)
{
	char *end = to;

	for (size_t i = 0; i < count; i++)
		end = weft_copy(end, iov[i].iov_base, iov[i].iov_len);
	return end;
}
