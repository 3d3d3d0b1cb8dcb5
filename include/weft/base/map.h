/*
 * A hash table from 64-bit keys to pointers that are never NULL. All zeroes is an empty map.
 *
 * Locking: the caller's.
 */
#pragma once

#include <weft/base/compiler.h>

struct weft_map_slot {
	uint64_t key;
	void *value;
};

struct weft_map {
	struct weft_map_slot *slots;
	size_t capacity; /* a power of two, above count */
	size_t count;
};

static inline uint64_t weft_hash(uint64_t key)
{
	key *= UINT64_C(0x9e3779b97f4a7c15);
	key ^= key >> 32;
	key *= UINT64_C(0xd6e8feb86659fd93);
	return key ^ key >> 32;
}

/* The slot that holds key, or the empty one where it would go. */
static inline struct weft_map_slot *weft_map_probe(const struct weft_map *map, uint64_t key)
{
	size_t mask = map->capacity - 1, index = weft_hash(key) & mask;

	while (map->slots[index].value && map->slots[index].key != key)
		index = (index + 1) & mask;
	return &map->slots[index];
}

static inline void *weft_map_get(const struct weft_map *map, uint64_t key)
{
	return map->count ? weft_map_probe(map, key)->value : NULL;
}

/* Adds or replaces. Replacing cannot fail; adding can, with -FI_ENOMEM. */
int weft_map_put(struct weft_map *map, uint64_t key, void *value);
/* The same for a map that may get large, and where most keys sought are there: it is kept fuller. */
int weft_map_put_dense(struct weft_map *map, uint64_t key, void *value);
/* Returns what was there, or NULL. */
void *weft_map_remove(struct weft_map *map, uint64_t key);
/* Leaves an empty map that may be used again. */
void weft_map_clear(struct weft_map *map);

/* The first used slot from index on, or NULL. */
struct weft_map_slot *weft_map_scan(const struct weft_map *map, size_t index);

/* The body must not add or remove. */
#define weft_map_for_each(slot, map)                 \
	for ((slot) = weft_map_scan(map, 0); (slot); \
	     (slot) = weft_map_scan(map, (size_t)((slot) - (map)->slots) + 1))
