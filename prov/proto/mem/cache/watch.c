#include <string.h>
#include "proto/mem/vma.h"
#include "changes.h"
#include "grace.h"
#include "rival.h"
#include "watch.h"

#define UNWATCH_PASSES 8

static struct {
	/* The REMOVE events before settled have had their effect, and those before settling will have. */
	uint64_t settled, settling;
	struct weft_grace grace;
	struct weft_rival_search rivals;
} watcher;

static bool is_anonymous(const struct weft_vma *vma)
{
	return !vma->shared && !vma->inode && !vma->device;
}

static void unwatch_each(bool (*is_needed)(struct weft_pages mapping))
{
	struct weft_vma_reader reader;
	struct weft_vma vma;

	weft_vma_open(&reader);
	while (weft_vma_next(&reader, &vma)) {
		struct weft_pages range = { vma.start, vma.end };

		if (is_needed && (!vma.writable || is_needed(range)))
			continue;
		/* The probe counts as a touch, which would keep a mere reservation from merging. */
		if (!is_anonymous(&vma) ||
		    (vma.writable &&
		     weft_uffd_patiently(weft_uffd_probe, range) == WEFT_WATCH_BROKEN))
			continue;
		/* This shows that it is not a rival's, which some kernels do not check. */
		if (weft_uffd_register(range))
			weft_uffd_unregister(range);
	}
	weft_vma_close(&reader);
}

void weft_watch_end_unneeded(bool (*is_needed)(struct weft_pages mapping))
{
	if (weft_uffd_is_open())
		unwatch_each(is_needed);
}

/* The program may move a mapping to where a pass has already been. */
void weft_watch_end_all(void)
{
	if (!weft_uffd_is_open())
		return;
	for (int pass = 0; pass < UNWATCH_PASSES; pass++) {
		uint64_t count = weft_changes_count();
		bool busy;

		unwatch_each(NULL);
		busy = weft_uffd_stays_busy();
		weft_changes_await();
		if (!busy && weft_changes_count() == count)
			break;
	}
}

void weft_watch_forget(void)
{
	weft_uffd_forget();
	memset(&watcher, 0, sizeof(watcher));
}

/* Closing is not enough: a child may hold the descriptor, and munmap would then wait for ever. */
void weft_watch_stop(void)
{
	weft_watch_end_all();
	weft_uffd_stop();
	weft_grace_end(&watcher.grace);
	weft_watch_forget();
}

bool weft_watch_has_rival(void)
{
	return weft_has_rival(&watcher.rivals, false);
}

/*
 * madvise drops its pages after the event has been read, and nothing tells when. Until then a pin
 * would get the old ones. So the range must wait until every thread has been seen outside that call.
 */
static bool is_settled(struct weft_pages range)
{
	for (bool begun = false; weft_changes_touch(range, watcher.settled, true);) {
		if (watcher.settling == watcher.settled) {
			uint64_t count = weft_changes_count();

			if (begun || !weft_grace_begin(&watcher.grace, weft_uffd_reader_tid()))
				return false;
			watcher.settling = count;
			begun = true;
		}
		if (!weft_grace_is_over(&watcher.grace))
			return false;
		watcher.settled = watcher.settling;
	}
	return true;
}

/* Another process can take pages out of a file or of shared memory, and no event would come. */
static bool find_mappings(struct weft_pages range, struct weft_watch *watch,
			  struct weft_pages *mappings)
{
	struct weft_vma_reader reader;
	uintptr_t next = range.start;
	struct weft_vma vma;

	watch->bounds[0] = next;
	weft_vma_open(&reader);
	while (next < range.end && watch->parts < WEFT_WATCH_PARTS &&
	       weft_vma_find(&reader, next, &vma) && is_anonymous(&vma) && vma.writable) {
		mappings[watch->parts++] = (struct weft_pages){ vma.start, vma.end };
		watch->bounds[watch->parts] = next = weft_min(vma.end, range.end);
	}
	weft_vma_close(&reader);
	return next == range.end;
}

static struct weft_pages part_of(const struct weft_watch *watch, unsigned int index)
{
	return (struct weft_pages){ watch->bounds[index], watch->bounds[index + 1] };
}

/* The anonymous mappings that end where a range starts, and that start where it ends; else zeroes. */
static void find_neighbours(struct weft_pages range, struct weft_pages neighbours[2])
{
	struct weft_vma_reader reader;
	struct weft_vma vma;

	for (int above = 0; above < 2; above++) {
		neighbours[above] = (struct weft_pages){ 0 };
		weft_vma_open(&reader);
		if (weft_vma_find(&reader, above ? range.end : range.start - 1, &vma) &&
		    is_anonymous(&vma) && (above ? vma.start == range.end : vma.end == range.start))
			neighbours[above] = (struct weft_pages){ vma.start, vma.end };
		weft_vma_close(&reader);
	}
}

/*
 * Another thread may have grown the mapping since it was looked up, and registering then splits it.
 * The piece shows as a new neighbour, and merges again once it is watched too.
 */
static bool watch_mapping(struct weft_pages mapping, void (*forget)(struct weft_pages range))
{
	struct weft_pages before[2], after[2];

	find_neighbours(mapping, before);
	forget(mapping);
	if (!weft_uffd_register(mapping))
		return false;
	find_neighbours(mapping, after);
	for (int i = 0; i < 2; i++) {
		if (after[i].end && memcmp(&after[i], &before[i], sizeof(*after)) != 0) {
			forget(after[i]);
			weft_uffd_register(after[i]);
		}
	}
	return true;
}

/* To watch less than a whole mapping would split it, and the program's mremap would then fail. */
static bool watch_part(struct weft_pages part, struct weft_pages mapping,
		       void (*forget)(struct weft_pages range))
{
	enum weft_watch_state state = weft_uffd_patiently(weft_uffd_probe, part);

	if (state != WEFT_WATCH_BROKEN)
		return state == WEFT_WATCH_INTACT && weft_uffd_register(part);
	return !weft_has_rival(&watcher.rivals, true) && watch_mapping(mapping, forget);
}

bool weft_watch_begin(struct weft_pages range, void (*forget)(struct weft_pages range),
		      struct weft_watch *watch)
{
	struct weft_pages mappings[WEFT_WATCH_PARTS] = { 0 };

	weft_changes_await();
	*watch = (struct weft_watch){ .since = weft_changes_count() };
	if (!weft_uffd_is_open() || !find_mappings(range, watch, mappings) || !is_settled(range))
		return false;
	for (unsigned int i = 0; i < watch->parts; i++) {
		if (!watch_part(part_of(watch, i), mappings[i], forget))
			return false;
	}
	return true;
}

/* Not earlier: where no page is yet, the probe would make a page table in the way of a huge page. */
bool weft_watch_complete(struct weft_watch *watch)
{
	for (unsigned int i = 0; i < watch->parts; i++) {
		enum weft_watch_state state =
			weft_uffd_patiently(weft_uffd_probe_owner, part_of(watch, i));

		if (state == WEFT_WATCH_BUSY)
			return false;
		watch->owned |= (unsigned int)(state == WEFT_WATCH_INTACT) << i;
	}
	return true;
}

enum weft_watch_state weft_watch_check(const struct weft_watch *watch, struct weft_pages range)
{
	enum weft_watch_state state = WEFT_WATCH_INTACT;

	for (unsigned int i = 0; i < watch->parts && state == WEFT_WATCH_INTACT; i++) {
		struct weft_pages part = { weft_max(watch->bounds[i], range.start),
					   weft_min(watch->bounds[i + 1], range.end) };
		bool owned = watch->owned & 1U << i;

		if (part.start >= part.end)
			continue;
		if (owned)
			state = weft_uffd_probe_owner(part);
		if (state == WEFT_WATCH_INTACT &&
		    (!owned || part.end - part.start > WEFT_OWNER_PROBE_MAX))
			state = weft_uffd_probe(part);
	}
	weft_changes_await();
	return state;
}
