/* The C library's allocators, saying so when memory has run out. Release with free. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <weft/base/compiler.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>

static inline void *weft_allocated(void *memory)
{
	if (unlikely(!memory))
		weft_limit_hit(WEFT_LIMIT_MEMORY);
	return memory;
}

static inline void *weft_malloc(size_t size)
{
	return weft_allocated(malloc(size));
}

/* Whole cache lines, so that no other thread's object shares one. Not zeroed. */
static inline void *weft_alloc_lines(size_t size)
{
	size_t whole = weft_align_up(size, WEFT_CACHE_LINE);

	return weft_allocated(whole < size ? NULL : aligned_alloc(WEFT_CACHE_LINE, whole));
}

/* Also in whole cache lines, since it serves long-lived objects. */
static inline void *weft_calloc(size_t count, size_t size)
{
	size_t total;
	void *memory = __builtin_mul_overflow(count, size, &total) ? weft_allocated(NULL) :
								     weft_alloc_lines(total);

	return memory ? memset(memory, 0, total) : NULL;
}

static inline void *weft_reallocarray(void *old, size_t count, size_t size)
{
	return weft_allocated(reallocarray(old, count, size));
}
