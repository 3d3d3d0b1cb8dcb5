/*
 * Copying to and from a caller's memory. The protocols touch it nowhere else, but for the arbiter's
 * updates of a target. So another kind of memory needs its cases here, in reg.h and in the arbiter.
 *
 * Callers keep offset and length within the buffers.
 */
#pragma once

#include <weft/base/iov.h>
#include <weft/proto/request.h>

/* For the fast paths, which take only memory that the CPU may touch as it is. */
WEFT_INLINE void weft_host_copy(void *to, const void *from, size_t length)
{
	weft_copy(to, from, length);
}

/* The same for at most 64 bytes that do not overlap. */
WEFT_INLINE void weft_host_copy_short(void *to, const void *from, size_t length)
{
	weft_copy_short(to, from, length);
}

static inline void weft_buffers_write(const struct weft_buffers *to, size_t offset,
				      const void *from, size_t length)
{
	weft_iov_scatter(to->iov, offset, from, length);
}

/* Describes a part for a link, which copies it or leaves it to the kernel. Returns the count. */
static inline size_t weft_buffers_slice(struct iovec *pieces, const struct weft_buffers *buffers,
					size_t offset, size_t length)
{
	return weft_iov_slice(pieces, buffers->iov, offset, length);
}

/* Makes a list of a part, with its descriptors. */
static inline void weft_buffers_cut(struct weft_buffers *part, const struct weft_buffers *buffers,
				    size_t offset, size_t length)
{
	part->count = 0;
	for (size_t i = weft_iov_seek(buffers->iov, &offset); length; i++, offset = 0) {
		size_t size = weft_min(length, buffers->iov[i].iov_len - offset);

		part->iov[part->count] =
			(struct iovec){ (char *)buffers->iov[i].iov_base + offset, size };
		part->region[part->count] = buffers->region[i];
		part->count += size != 0;
		length -= size;
	}
}

/* Describes all of them for a link: as many pieces as there are buffers. */
static inline const struct iovec *weft_buffers_pieces(const struct weft_buffers *buffers)
{
	return buffers->iov;
}

static inline void weft_buffers_read(void *to, const struct weft_buffers *from, size_t offset,
				     size_t length)
{
	struct iovec pieces[WEFT_IOV_MAX];

	weft_iov_gather(to, pieces, weft_buffers_slice(pieces, from, offset, length));
}

/* A part of them in one piece: where it lies, or else in copy. NULL if there are no buffers. */
static inline const char *weft_buffers_view(const struct weft_buffers *buffers, size_t offset,
					    size_t length, char *copy)
{
	if (!buffers->count)
		return NULL;
	if (buffers->count == 1)
		return (const char *)buffers->iov->iov_base + offset;
	weft_buffers_read(copy, buffers, offset, length);
	return copy;
}

/* Copies all of their bytes, and makes them one buffer at the copy. Returns its end. */
static inline char *weft_buffers_keep(struct weft_buffers *buffers, char *copy)
{
	char *end;

	if (!buffers->count)
		return copy;
	end = weft_iov_gather(copy, buffers->iov, buffers->count);
	buffers->iov[0] = (struct iovec){ copy, (size_t)(end - copy) };
	buffers->region[0] = NULL;
	buffers->count = 1;
	return end;
}

/* These two copy the list, and not the bytes. */
static inline void weft_buffers_assign_one(struct weft_buffers *to, const struct weft_buffers *from,
					   size_t index)
{
	weft_copy_words(&to->iov[index], &from->iov[index], sizeof(*to->iov));
	to->region[index] = from->region[index];
}

static inline void weft_buffers_assign(struct weft_buffers *to, const struct weft_buffers *from)
{
	to->count = from->count;
	for (size_t i = 0; i < from->count; i++)
		weft_buffers_assign_one(to, from, i);
}
