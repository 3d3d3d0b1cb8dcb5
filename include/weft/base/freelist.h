/*
 * Blocks of one size from the heap. Some are kept for reuse, so steady traffic does not allocate,
 * and the rest go back, so a burst from many peers leaves nothing behind.
 */
#pragma once

#include <weft/base/alloc.h>
#include <weft/base/compiler.h>

struct weft_freelist {
	void *first;
	size_t size;
	uint32_t count, max_count;
};

/* NULL when memory has run out. The block is not cleared. */
static inline void *weft_freelist_get(struct weft_freelist *list)
{
	void *block = list->first;

	if (unlikely(!block))
		return weft_alloc_lines(list->size);
	list->first = *(void **)block;
	list->count--;
	return block;
}

static inline void weft_freelist_put(struct weft_freelist *list, void *block)
{
	if (unlikely(list->count >= list->max_count)) {
		free(block);
		return;
	}
	*(void **)block = list->first;
	list->first = block;
	list->count++;
}

static inline void weft_freelist_clear(struct weft_freelist *list)
{
	while (list->first)
		free(weft_freelist_get(list));
}
