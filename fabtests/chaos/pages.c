#include <inttypes.h>
#include <sys/mman.h>
#include "pages.h"

#define SIZE sizeof(ledger->member->moving[0])

static void *window;

static void announce(struct member *own, enum pages pages)
{
	own->pages = (own->pages / PAGES_STATES + 1) * PAGES_STATES + pages;
}

/* A hole that is not mapped at all might be filled by somebody else. */
static void map(struct member *own, enum pages pages)
{
	announce(own, PAGES_CHANGING);
	if (pages == PAGES_HOLE)
		rig_true(mmap(window, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
			      0) == window);
	else
		rig_true(mremap(own->moving[pages], 0, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
				window) == window);
	announce(own, pages);
}

void *pages_open(int rank)
{
	struct member *own = &ledger->member[rank];

	/* Reads fetch the first word, which tells the two parts apart. */
	for (enum pages pages = 0; pages < PAGES_HOLE; pages++)
		own->moving[pages][0] = 1 + pages;
	window = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	rig_true(window != MAP_FAILED);
	map(own, PAGES_FIRST);
	return window;
}

void pages_obey(int rank)
{
	struct member *own = &ledger->member[rank];
	enum pages wanted = own->wanted_pages;

	if (own->pages % PAGES_STATES != wanted)
		map(own, wanted);
}

struct pages_access pages_begin(int target, bool writes)
{
	struct member *owner = &ledger->member[target];

	return (struct pages_access){ target, owner->pages,
				      writes ? 1 + owner->moving_writes++ % (ACCOUNTS_MAX - 1) :
					       0 };
}

static enum pages pages_throughout(const struct pages_access *access)
{
	return ledger->member[access->target].pages == access->pages ?
		       access->pages % PAGES_STATES :
		       PAGES_CHANGING;
}

void pages_judge_success(const struct pages_access *access, uint64_t value)
{
	struct member *owner = &ledger->member[access->target];
	enum pages pages = pages_throughout(access);

	rig_check(pages != PAGES_HOLE, "an access to a hole of rank %d succeeded", access->target);
	for (enum pages part = 0; part < PAGES_HOLE; part++) {
		if (owner->moving[part][access->word] == value &&
		    (pages == part || pages == PAGES_CHANGING)) {
			owner->tally[TALLY_REMAPPED] += pages == part;
			return;
		}
	}
	rig_check(false, "a %s of %" PRIx64 " missed the pages that rank %d has mapped",
		  access->word ? "write" : "read", value, access->target);
}

void pages_judge_fault(const struct pages_access *access)
{
	enum pages pages = pages_throughout(access);

	rig_check(pages >= PAGES_HOLE, "rank %d has no hole, and an access met one",
		  access->target);
	ledger->member[access->target].tally[TALLY_HOLED] += pages == PAGES_HOLE;
}
