#include <weft/link/progress.h>
#include "dormancy.h"

/* Becoming dormant, and being roused, each cost a few system calls. */
#define IDLE_TIME WEFT_MILLISECOND

enum {
	/* Between looks at the clock. */
	IDLE_PASSES = 64
};

static void set_dormant(struct weft_link_set *set, bool dormant)
{
	set->dormancy.dormant = dormant;
	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->rail != WEFT_HOME_RAIL)
			(*link)->ops->set_dormant(*link, dormant);
	}
}

/* The link that stands for the further rails comes last, so it can leave in the middle of a pass. */
static struct weft_link **stand_in_slot(struct weft_link_set *set)
{
	struct weft_link **slot = set->polled;

	while (*slot && *slot != &set->dormancy.stand_in)
		slot++;
	return slot;
}

static bool is_needed(struct weft_link_set *set)
{
	return set->dormancy.streams || set->progress.handshakes || set->closing ||
	       set->events->uses_lanes(set);
}

static bool has_idled(struct weft_dormancy *dormancy)
{
	uint64_t now;

	if (++dormancy->idle_passes % IDLE_PASSES)
		return false;
	now = weft_now();
	dormancy->idle_since = dormancy->idle_since ?: now;
	return now - dormancy->idle_since >= IDLE_TIME;
}

/* It arms the links a pass before it leaves, so that nothing arrives unseen. */
static unsigned int poll_further(struct weft_link *stand_in)
{
	struct weft_link_set *set = stand_in->set;
	struct weft_dormancy *dormancy = &set->dormancy;
	unsigned int work = 0;

	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->rail != WEFT_HOME_RAIL)
			work += (*link)->ops->progress(*link);
	}
	if (work) {
		weft_progress_rouse_rails(set);
	} else if (dormancy->dormant) {
		*stand_in_slot(set) = NULL;
	} else if (has_idled(dormancy) && !is_needed(set)) {
		set_dormant(set, true);
		work++;
	}
	return work;
}

void weft_progress_rouse_rails(struct weft_link_set *set)
{
	set->dormancy.idle_since = 0;
	if (!set->dormancy.dormant)
		return;
	set_dormant(set, false);
	*stand_in_slot(set) = &set->dormancy.stand_in;
}

void weft_dormancy_look(struct weft_link_set *set)
{
	if (!set->dormancy.dormant)
		return;
	set_dormant(set, true);
	*stand_in_slot(set) = &set->dormancy.stand_in;
}

void weft_dormancy_add(struct weft_link_set *set, struct weft_link *link)
{
	static const struct weft_link_ops ops = { .progress = poll_further };
	struct weft_link **slot = stand_in_slot(set);

	if (link->rail == WEFT_HOME_RAIL) {
		slot[1] = *slot;
		*slot = link;
		return;
	}
	set->dormancy.stand_in = (struct weft_link){ .ops = &ops, .set = set };
	*slot = &set->dormancy.stand_in;
	weft_progress_rouse_rails(set);
}
