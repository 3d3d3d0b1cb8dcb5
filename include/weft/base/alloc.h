/* The C library's allocators, saying so when memory has run out. Release with free. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <weft/base/compiler.h>
#include <weft/base/log.h>

static inline void *weft_allocated(void *memory)
{
	if (unlikely(!memory))
		weft_shortage(WEFT_LIMIT_MEMORY);
	return memory;
}

static inline void *weft_malloc(size_t size)
{
	return weft_allocated(malloc(size));
}

static inline void *weft_calloc(size_t count, size_t size)
{
	return weft_allocated(calloc(count, size));
}

static inline void *weft_reallocarray(void *old, size_t count, size_t size)
{
	return weft_allocated(reallocarray(old, count, size));
}
