#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <weft/base/alloc.h>
#include <weft/base/pool.h>

enum {
	SEGMENT_CHUNKS = WEFT_POOL_KEPT / WEFT_POOL_CHUNK,
	/* So that a program whose bursts follow each other closely keeps their memory. */
	CALM_TRIMS = 2,
};

/* The first chunks come from the heap. Later ones are mapped, since free() seldom returns pages. */
struct segment {
	char *base;
	uint32_t first_chunk, free_count;
};

static size_t segment_size(const struct weft_pool *pool)
{
	return WEFT_POOL_KEPT * pool->object_size;
}

static bool trim_pool(struct weft_trim *trim)
{
	return weft_pool_trim(weft_container(trim, struct weft_pool, trim));
}

void weft_pool_init(struct weft_pool *pool, size_t object_size, size_t index_offset)
{
	*pool = (struct weft_pool){ .object_size = weft_align_up(object_size, 16),
				    .index_offset = index_offset,
				    .trim.run = trim_pool };
	weft_list_init(&pool->trim.node);
}

static void unmap_segment(struct weft_pool *pool, size_t first_chunk)
{
	weft_unpoison(pool->chunks[first_chunk], segment_size(pool));
	munmap(pool->chunks[first_chunk], segment_size(pool));
	memset(&pool->chunks[first_chunk], 0, SEGMENT_CHUNKS * sizeof(*pool->chunks));
	pool->segments--;
}

void weft_pool_fini(struct weft_pool *pool)
{
	for (size_t i = 0; i < pool->capacity / WEFT_POOL_CHUNK; i++) {
		if (i < SEGMENT_CHUNKS)
			free(pool->chunks[i]);
		else if (pool->chunks[i])
			unmap_segment(pool, i);
	}
	free(pool->chunks);
}

void weft_trim_later(struct weft_trim *trim)
{
	if (!trim->trimmer || weft_list_linked(&trim->node))
		return;
	weft_list_add_tail(&trim->trimmer->trims, &trim->node);
	trim->trimmer->wanted(trim->trimmer);
}

void weft_pool_set_trimmer(struct weft_pool *pool, struct weft_trimmer *trimmer)
{
	weft_list_remove(&pool->trim.node);
	pool->trim.trimmer = trimmer;
	if (pool->segments)
		weft_trim_later(&pool->trim);
}

/* The table doubles, so it is full at each power of two. */
static bool make_room(struct weft_pool *pool)
{
	size_t count = pool->capacity / WEFT_POOL_CHUNK;
	char **chunks = pool->chunks;

	if (pool->capacity > UINT32_MAX - WEFT_POOL_KEPT)
		return false;
	if (!(count & (count - 1)))
		chunks = weft_reallocarray(chunks, count ? 2 * count : 1, sizeof(*chunks));
	if (chunks)
		pool->chunks = chunks;
	return chunks;
}

static void add_objects(struct weft_pool *pool, char *base, uint32_t first, uint32_t count)
{
	for (uint32_t i = count; i--;) {
		char *object = base + i * pool->object_size;
		uint32_t index = first + i;

		if (pool->index_offset != WEFT_POOL_NO_INDEX)
			memcpy(object + pool->index_offset, &index, sizeof(index));
		pool->chunks[index / WEFT_POOL_CHUNK] = object;
		*(void **)object = pool->free;
		pool->free = object;
	}
	pool->capacity = (uint32_t)weft_max(pool->capacity, first + count);
}

static bool add_segment(struct weft_pool *pool)
{
	uint32_t first = WEFT_POOL_KEPT;
	char *base;

	while (first < pool->capacity && pool->chunks[first / WEFT_POOL_CHUNK])
		first += WEFT_POOL_KEPT;
	if (first == pool->capacity && !make_room(pool))
		return false;
	base = mmap(NULL, segment_size(pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		    -1, 0);
	if (base == MAP_FAILED) {
		weft_limit_hit(WEFT_LIMIT_MEMORY);
		return false;
	}
	add_objects(pool, base, first, WEFT_POOL_KEPT);
	pool->segments++;
	pool->peak = pool->used;
	pool->calm = 0;
	weft_trim_later(&pool->trim);
	return true;
}

bool weft_pool_grow(struct weft_pool *pool)
{
	char *chunk;

	if (pool->capacity >= WEFT_POOL_KEPT)
		return add_segment(pool);
	chunk = make_room(pool) ? weft_calloc(WEFT_POOL_CHUNK, pool->object_size) : NULL;
	if (chunk)
		add_objects(pool, chunk, pool->capacity, WEFT_POOL_CHUNK);
	return chunk;
}

static int by_address(const void *one, const void *other)
{
	uintptr_t a = (uintptr_t)((const struct segment *)one)->base;
	uintptr_t b = (uintptr_t)((const struct segment *)other)->base;

	return (a > b) - (a < b);
}

/* NULL for an object from the heap. */
static struct segment *segment_of(const struct weft_pool *pool, struct segment *sorted,
				  const void *object)
{
	for (size_t count = pool->segments; count > 1; count -= count / 2) {
		if ((uintptr_t)sorted[count / 2].base <= (uintptr_t)object)
			sorted += count / 2;
	}
	return (uintptr_t)object - (uintptr_t)sorted->base < segment_size(pool) ? sorted : NULL;
}

/* The heap's objects go first in the list, so that the segments that stay can empty too. */
static void unlist_free_segments(struct weft_pool *pool, struct segment *sorted)
{
	void *lists[2], **ends[2] = { &lists[0], &lists[1] };

	for (void *object = pool->free; object; object = *(void **)object) {
		struct segment *segment = segment_of(pool, sorted, object);

		if (segment)
			segment->free_count++;
	}
	for (void *object = pool->free; object; object = *(void **)object) {
		const struct segment *segment = segment_of(pool, sorted, object);

		if (segment && segment->free_count == WEFT_POOL_KEPT)
			continue;
		*ends[segment != NULL] = object;
		ends[segment != NULL] = object;
	}
	*ends[1] = NULL;
	*ends[0] = lists[1];
	pool->free = lists[0];
}

static void release_segments(struct weft_pool *pool)
{
	struct segment *sorted = weft_calloc(pool->segments, sizeof(*sorted));
	size_t count = 0;

	if (!sorted)
		return;
	for (uint32_t i = SEGMENT_CHUNKS; i < pool->capacity / WEFT_POOL_CHUNK;
	     i += SEGMENT_CHUNKS) {
		if (pool->chunks[i])
			sorted[count++] = (struct segment){ pool->chunks[i], i, 0 };
	}
	qsort(sorted, count, sizeof(*sorted), by_address);
	unlist_free_segments(pool, sorted);
	for (size_t i = 0; i < count; i++) {
		if (sorted[i].free_count == WEFT_POOL_KEPT)
			unmap_segment(pool, sorted[i].first_chunk);
	}
	free(sorted);
	while (!pool->chunks[pool->capacity / WEFT_POOL_CHUNK - 1])
		pool->capacity -= WEFT_POOL_KEPT;
}

/* It walks the free objects only each time that half of those in use have come back. */
bool weft_pool_trim(struct weft_pool *pool)
{
	if (pool->segments && pool->used <= pool->peak / 2) {
		if (++pool->calm < CALM_TRIMS)
			return true;
		release_segments(pool);
		pool->peak = 0;
	}
	pool->peak = (uint32_t)weft_max(pool->peak, pool->used);
	pool->calm = 0;
	return pool->segments;
}

bool weft_trimmer_run(struct weft_trimmer *trimmer)
{
	struct weft_trim *trim, *next;

	weft_list_for_each_safe(trim, next, &trimmer->trims, node) {
		if (!trim->run(trim))
			weft_list_remove(&trim->node);
	}
	return !weft_list_empty(&trimmer->trims);
}
