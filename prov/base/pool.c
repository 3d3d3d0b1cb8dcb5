#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/pool.h>

void weft_pool_init(struct weft_pool *pool, size_t object_size, size_t index_offset)
{
	*pool = (struct weft_pool){ .object_size = weft_align_up(object_size, 16),
				    .index_offset = index_offset };
}

void weft_pool_fini(struct weft_pool *pool)
{
	for (size_t i = 0; i < pool->capacity / WEFT_POOL_CHUNK; i++)
		free(pool->chunks[i]);
	free(pool->chunks);
}

bool weft_pool_grow(struct weft_pool *pool)
{
	size_t count = pool->capacity / WEFT_POOL_CHUNK;
	char *chunk;

	if (pool->capacity > UINT32_MAX - WEFT_POOL_CHUNK)
		return false;
	/* The table doubles, so it is full at each power of two. */
	if (!(count & (count - 1))) {
		char **chunks =
			weft_reallocarray(pool->chunks, count ? 2 * count : 1, sizeof(*chunks));

		if (!chunks)
			return false;
		pool->chunks = chunks;
	}
	chunk = weft_calloc(WEFT_POOL_CHUNK, pool->object_size);
	if (!chunk)
		return false;
	pool->chunks[count] = chunk;

	for (uint32_t i = WEFT_POOL_CHUNK; i--;) {
		char *object = chunk + i * pool->object_size;
		uint32_t index = pool->capacity + i;

		if (pool->index_offset != WEFT_POOL_NO_INDEX)
			memcpy(object + pool->index_offset, &index, sizeof(index));
		weft_pool_put(pool, object);
	}
	pool->capacity += WEFT_POOL_CHUNK;
	return true;
}
