#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <weft/base/alloc.h>
#include <weft/base/lock.h>
#include <weft/base/map.h>
#include "view.h"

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
	return weft_hash(weft_hash(file->inode) + offset / WEFT_VIEW_GRAIN) + writable;
}

static bool holds(const struct weft_view *view, const struct weft_file *file, size_t length,
		  bool writable)
{
	return view->file.device == file->device && view->file.inode == file->inode &&
	       view->file.mark == file->mark && view->writable == writable &&
	       weft_within(file->offset, length, view->file.offset, view->size);
}

struct weft_view *weft_view_find(const struct weft_file *file, size_t length, bool writable)
{
	struct weft_view *view;

	weft_lock(&views.lock);
	view = weft_map_get(&views.by_key, key_of(file, file->offset, writable));
	if (view && holds(view, file, length, writable))
		view->users++;
	else
		view = NULL;
	weft_unlock(&views.lock);
	return view;
}

bool weft_view_fits(size_t size)
{
	struct rlimit space = { .rlim_cur = RLIM_INFINITY };
	size_t count, bytes;

	weft_lock(&views.lock);
	count = views.count;
	bytes = views.bytes + size;
	weft_unlock(&views.lock);
	if (count >= VIEWS_MAX || bytes > BYTES_MAX)
		return false;
	getrlimit(RLIMIT_AS, &space);
	if (bytes <= space.rlim_cur / SHARE)
		return true;
	weft_shortage(WEFT_LIMIT_MEMORY);
	return false;
}

static void unmap(const struct weft_view *view)
{
	static const size_t page_sizes[] = { 1, 2 << 20, 512 << 20, 1 << 30 };

	/* A mapping of huge pages was rounded up to them, and can be unmapped only whole. */
	for (size_t i = 0; i < ARRAY_SIZE(page_sizes); i++) {
		if (!munmap(view->pages, weft_align_up(view->size, page_sizes[i])) ||
		    errno != EINVAL)
			break;
	}
}

struct weft_view *weft_view_add(const struct weft_view *mapped, uint64_t offset)
{
	struct weft_view *view = weft_malloc(sizeof(*view));

	if (!view) {
		unmap(mapped);
		return NULL;
	}
	*view = *mapped;
	view->users = 1;
	view->key = key_of(&view->file, offset, view->writable);
	weft_lock(&views.lock);
	views.count++;
	views.bytes += view->size;
	/* One that is replaced, or finds no room, is only not shared. */
	weft_map_put(&views.by_key, view->key, view);
	weft_unlock(&views.lock);
	return view;
}

void weft_view_put(struct weft_view *view)
{
	bool last;

	weft_lock(&views.lock);
	last = !--view->users;
	if (last) {
		if (weft_map_get(&views.by_key, view->key) == view)
			weft_map_remove(&views.by_key, view->key);
		views.bytes -= view->size;
		if (!--views.count)
			weft_map_clear(&views.by_key);
	}
	weft_unlock(&views.lock);
	if (last) {
		unmap(view);
		free(view);
	}
}
