#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <weft/base/alloc.h>
#include <weft/base/lock.h>
#include <weft/base/map.h>
#include "file_map.h"

/* Each is a sixteenth of what Linux allows by default. */
#define VIEWS_MAX 4096
#define BYTES_MAX (UINT64_C(8) << 40)
#define SHARE 16

static struct {
	struct weft_lock lock;
	struct weft_map by_key;
	size_t count, bytes;
} views;

/* Keeps the parent's table reachable, for a leak checker. */
static struct weft_map inherited __attribute__((used));

/* A child has none of the mappings. */
static void forget_in_child(void)
{
	inherited = views.by_key;
	memset(&views, 0, sizeof(views));
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static uint64_t key_of(const struct weft_file *file, uint64_t offset, bool writable)
{
	return weft_hash(weft_hash(file->inode) + offset / WEFT_FILE_MAP_GRAIN) + writable;
}

static bool holds(const struct weft_file_map *file_map, const struct weft_file *file, size_t length,
		  bool writable)
{
	return file_map->file.device == file->device && file_map->file.inode == file->inode &&
	       file_map->file.mark == file->mark && file_map->writable == writable &&
	       weft_within(file->offset, length, file_map->file.offset, file_map->size);
}

struct weft_file_map *weft_file_map_find(const struct weft_file *file, size_t length, bool writable)
{
	struct weft_file_map *file_map;

	weft_lock(&views.lock);
	file_map = weft_map_get(&views.by_key, key_of(file, file->offset, writable));
	if (file_map && holds(file_map, file, length, writable))
		file_map->users++;
	else
		file_map = NULL;
	weft_unlock(&views.lock);
	return file_map;
}

bool weft_file_map_fits(size_t size)
{
	struct rlimit md = { .rlim_cur = RLIM_INFINITY };
	size_t count, bytes;

	weft_lock(&views.lock);
	count = views.count;
	bytes = views.bytes + size;
	weft_unlock(&views.lock);
	if (count >= VIEWS_MAX || bytes > BYTES_MAX)
		return false;
	getrlimit(RLIMIT_AS, &md);
	if (bytes <= md.rlim_cur / SHARE)
		return true;
	weft_limit_hit(WEFT_LIMIT_MEMORY);
	return false;
}

static void unmap(const struct weft_file_map *file_map)
{
	static const size_t page_sizes[] = { 1, 2 << 20, 512 << 20, 1 << 30 };

	/* A mapping of huge pages was rounded up to them, and can be unmapped only whole. */
	for (size_t i = 0; i < ARRAY_SIZE(page_sizes); i++) {
		if (!munmap(file_map->pages, weft_align_up(file_map->size, page_sizes[i])) ||
		    errno != EINVAL)
			break;
	}
}

struct weft_file_map *weft_file_map_add(const struct weft_file_map *mapped, uint64_t offset)
{
	struct weft_file_map *file_map = weft_malloc(sizeof(*file_map));

	if (!file_map) {
		unmap(mapped);
		return NULL;
	}
	*file_map = *mapped;
	file_map->users = 1;
	file_map->key = key_of(&file_map->file, offset, file_map->writable);
	weft_lock(&views.lock);
	views.count++;
	views.bytes += file_map->size;
	/* One that is replaced, or finds no room, is only not shared. */
	weft_map_put(&views.by_key, file_map->key, file_map);
	weft_unlock(&views.lock);
	return file_map;
}

void weft_file_map_put(struct weft_file_map *file_map)
{
	bool last;

	weft_lock(&views.lock);
	last = !--file_map->users;
	if (last) {
		if (weft_map_get(&views.by_key, file_map->key) == file_map)
			weft_map_remove(&views.by_key, file_map->key);
		views.bytes -= file_map->size;
		if (!--views.count)
			weft_map_clear(&views.by_key);
	}
	weft_unlock(&views.lock);
	if (last) {
		unmap(file_map);
		free(file_map);
	}
}
