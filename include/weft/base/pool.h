/*
 * Objects of one size, recycled without malloc. An object keeps its address and index. New objects
 * are zeroed; a free one loses its first pointer's worth of bytes, and keeps the rest until the pool
 * is trimmed.
 *
 * Locking: the caller's.
 */
#pragma once

#include <weft/base/list.h>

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
/* A pool keeps this many objects for good. It gets further ones in segments of as many. */
#define WEFT_POOL_KEPT 4096

/* Gives back what a burst has made its pools take. It is under the same lock as they are. */
struct weft_trimmer {
	struct weft_list trims; /* those that may have something to give back */
	/* Asks for calls of weft_trimmer_run(), a fraction of a second apart, until one gives false. */
	void (*wanted)(struct weft_trimmer *trimmer);
};

/* A pool's place in a trimmer, or that of anything else that a burst makes grow. */
struct weft_trim {
	struct weft_list node;
	struct weft_trimmer *trimmer;	     /* or NULL */
	bool (*run)(struct weft_trim *trim); /* returns whether it wants to run again */
};

struct weft_pool {
	void *free;
	uint32_t used;
	uint32_t capacity; /* above every index */
	char **chunks;	   /* NULL where a segment was */
	size_t object_size;
	size_t index_offset;

	uint32_t segments;
	uint32_t peak; /* the most in use since the last release */
	uint32_t calm; /* trims at under half of that */
	struct weft_trim trim;
};

#define WEFT_POOL_NO_INDEX SIZE_MAX

/* Each object's index is stored for good in the uint32_t at index_offset. */
void weft_pool_init(struct weft_pool *pool, size_t object_size, size_t index_offset);
/* Frees every object, in use or not. It has no trimmer, or one that will not run again. */
void weft_pool_fini(struct weft_pool *pool);
bool weft_pool_grow(struct weft_pool *pool);
/* Unmaps the unused segments once a burst is over. Returns whether any segments are left. */
bool weft_pool_trim(struct weft_pool *pool);
/* It may be NULL. */
void weft_pool_set_trimmer(struct weft_pool *pool, struct weft_trimmer *trimmer);
void weft_trim_later(struct weft_trim *trim);
bool weft_trimmer_run(struct weft_trimmer *trimmer);

/* For a caller that has looked at pool->free, which is the object. */
static inline void weft_pool_take(struct weft_pool *pool, void *object)
{
	pool->free = *(void **)object;
	pool->used++;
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
	pool->used--;
}

/* Safe for an index from a peer: NULL when out of range. The object may be a free one. */
static inline void *weft_pool_at(const struct weft_pool *pool, uint32_t index)
{
	if (index >= pool->capacity || !pool->chunks[index / WEFT_POOL_CHUNK])
		return NULL;
	return pool->chunks[index / WEFT_POOL_CHUNK] + index % WEFT_POOL_CHUNK * pool->object_size;
}
