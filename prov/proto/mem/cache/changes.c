#include <weft/base/lock.h>
#include "changes.h"

#define LOG_SIZE 1024

static struct {
	_Alignas(WEFT_CACHE_LINE) _Atomic uint64_t count;
	atomic_uint reads; /* odd while a thread may be awake whose change is not logged yet */
	struct {
		_Atomic uintptr_t start, end;
		atomic_bool early;
	} slots[LOG_SIZE];
} changes;

void weft_changes_begin(void)
{
	changes.reads++;
}

void weft_changes_end(void)
{
	changes.reads += changes.reads % 2;
}

void weft_changes_add(uintptr_t start, uintptr_t end, bool early)
{
	uint64_t number = changes.count;

	changes.slots[number % LOG_SIZE].start = start;
	changes.slots[number % LOG_SIZE].end = end;
	changes.slots[number % LOG_SIZE].early = early;
	changes.count = number + 1;
}

static struct weft_pages read_change(uint64_t number, bool *early)
{
	struct weft_pages range = { changes.slots[number % LOG_SIZE].start,
				    changes.slots[number % LOG_SIZE].end };

	*early = changes.slots[number % LOG_SIZE].early;
	if (changes.count - number < LOG_SIZE)
		return range;
	*early = true;
	return WEFT_ALL_PAGES;
}

uint64_t weft_changes_count(void)
{
	return changes.count;
}

struct weft_pages weft_changes_at(uint64_t number)
{
	bool early;

	return read_change(number, &early);
}

bool weft_changes_touch(struct weft_pages range, uint64_t since, bool early_only)
{
	for (uint64_t count = changes.count; since < count; since++) {
		bool early;
		struct weft_pages change = read_change(since, &early);

		if (weft_pages_overlap(change, range) && (early || !early_only))
			return true;
	}
	return false;
}

void weft_changes_await(void)
{
	unsigned int reads = changes.reads, rounds = 0;

	while (reads % 2 && changes.reads == reads)
		weft_back_off(&rounds);
}
