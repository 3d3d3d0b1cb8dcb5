/*
 * Objects of one size, recycled without malloc. The pool grows by chunks and never shrinks, so an
 * object keeps its address and index. New objects are zeroed; a free one loses its first pointer's
 * worth of bytes and keeps the rest.
 *
 * Locking: the caller's.
 */
#pragma once

#include <weft/base/compiler.h>

/* For an owner that wants AddressSanitizer to see a use of a free object. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define weft_poison(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#define weft_unpoison(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
#else
#define weft_poison(start, size) ((void)0)
#define weft_unpoison(start, size) ((void)0)
#endif

#define WEFT_POOL_CHUNK 64

struct weft_pool {
	void *free;
	char **chunks;
	size_t object_size;
	size_t index_offset;
	uint32_t capacity;
};

#define WEFT_POOL_NO_INDEX SIZE_MAX

/* Each object's index is stored for good in the uint32_t at index_offset. */
void weft_pool_init(struct weft_pool *pool, size_t object_size, size_t index_offset);
/* Frees every object, in use or not. */
void weft_pool_fini(struct weft_pool *pool);
bool weft_pool_grow(struct weft_pool *pool);

/* For a caller that has looked at pool->free, which is the object. */
static inline void weft_pool_take(struct weft_pool *pool, void *object)
{
	pool->free = *(void **)object;
}

/* NULL when memory has run out. */
static inline void *weft_pool_get(struct weft_pool *pool)
{
	void *object;

	if (unlikely(!pool->free) && !weft_pool_grow(pool))
		return NULL;
	object = pool->free;
	weft_pool_take(pool, object);
	return object;
}

static inline void weft_pool_put(struct weft_pool *pool, void *object)
{
	*(void **)object = pool->free;
	pool->free = object;
}

/* Safe for an index from a peer: NULL when out of range. The object may be a free one. */
static inline void *weft_pool_at(const struct weft_pool *pool, uint32_t index)
{
	if (index >= pool->capacity)
		return NULL;
	return pool->chunks[index / WEFT_POOL_CHUNK] + index % WEFT_POOL_CHUNK * pool->object_size;
}
