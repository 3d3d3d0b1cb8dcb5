/*
 * A hash table from 64-bit keys to pointers that are never NULL. All zeroes is an empty map.
 *
 * Locking: the caller's.
 */
#pragma once

#include <weft/base/list.h>

struct weft_map_slot {
	uint64_t key;
	void *value;
};

struct weft_map {
	struct weft_map_slot *slots;
	size_t capacity; /* a power of two, above count */
	size_t count;
	struct weft_map_slot recent; /* the last result of weft_map_get_cached(), or no value */
};

static inline uint64_t weft_hash(uint64_t key)
{
	key *= UINT64_C(0x9e3779b97f4a7c15);
	key ^= key >> 32;
	key *= UINT64_C(0xd6e8feb86659fd93);
	return key ^ key >> 32;
}

/* A cheaper hash, such as the top bits of one product, heaps up the keys of some strides. */
static inline size_t weft_map_home(const struct weft_map *map, uint64_t key)
{
	return weft_hash(key) & (map->capacity - 1);
}

/* The slot that holds key, or the empty one where it would go. */
static inline struct weft_map_slot *weft_map_probe(const struct weft_map *map, uint64_t key)
{
	size_t index = weft_map_home(map, key);

	while (unlikely(map->slots[index].key != key) && map->slots[index].value)
		index = (index + 1) & (map->capacity - 1);
	return &map->slots[index];
}

static inline void *weft_map_get(const struct weft_map *map, uint64_t key)
{
	return likely(map->count) ? weft_map_probe(map, key)->value : NULL;
}

/*
 * The same, faster when one key is looked up many times in a row. It writes to the map, unless that is
 * empty. The values of such a map may change only by the functions below.
 */
static inline void *weft_map_get_cached(struct weft_map *map, uint64_t key)
{
	if (likely(map->recent.key == key && map->recent.value))
		return map->recent.value;
	if (!map->count)
		return NULL;
	map->recent = (struct weft_map_slot){ key, weft_map_probe(map, key)->value };
	return map->recent.value;
}

/* Adds or replaces. Replacing cannot fail; adding can, with -FI_ENOMEM. */
int weft_map_put(struct weft_map *map, uint64_t key, void *value);
/* The same for a map that may get large, and where most keys sought are there: it is kept fuller. */
int weft_map_put_dense(struct weft_map *map, uint64_t key, void *value);
/* Returns what was there, or NULL. A large map gives its memory back with its last entry. */
void *weft_map_remove(struct weft_map *map, uint64_t key);
/* Leaves an empty map that may be used again. */
void weft_map_clear(struct weft_map *map);

/*
 * For a map with several nodes under a key. Its value is then the oldest of a ring that has no head.
 * Linking can fail with -FI_ENOMEM. Unlinking makes a large map smaller once it is nearly empty.
 */
int weft_map_link(struct weft_map *map, uint64_t key, struct weft_list *node);
void weft_map_unlink(struct weft_map *map, uint64_t key, struct weft_list *node);

static inline struct weft_list *weft_ring_next(const struct weft_list *oldest,
					       const struct weft_list *node)
{
	return node->next == oldest ? NULL : node->next;
}

/* The first used slot from index on, or NULL. */
struct weft_map_slot *weft_map_scan(const struct weft_map *map, size_t index);

/* The body must not add or remove. */
#define weft_map_for_each(slot, map)                 \
	for ((slot) = weft_map_scan(map, 0); (slot); \
	     (slot) = weft_map_scan(map, (size_t)((slot) - (map)->slots) + 1))
