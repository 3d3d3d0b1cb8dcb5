#include <weft/base/clock.h>
#include <weft/base/service.h>
#include "late_pin.h"
#include "reg.h"

static unsigned int rails_to_come(const struct weft_region *region)
{
	return atomic_load(&region->late.wanted) & ~atomic_load(&region->late.settled);
}

/* NULL when none waits, and then the thread must end. */
static struct weft_region *take_next(struct weft_mem_domain *md)
{
	struct weft_late_pins *late = &md->late_pins;
	struct weft_region *region;

	weft_lock(&md->lock);
	region = late->current = weft_list_pop(&late->queue, struct weft_region, late.node);
	late->running = region;
	weft_unlock(&md->lock);
	return region;
}

static void *run(void *md)
{
	struct weft_region *region;
	unsigned int rails;

	while ((region = take_next(md))) {
		while ((rails = rails_to_come(region))) {
			weft_pin_region(region, (unsigned int)__builtin_ctz(rails));
			atomic_fetch_or(&region->late.settled, rails & -rails);
		}
	}
	return NULL;
}

/* The last thread has left the lock for good, so the join is short. */
static bool start_thread(struct weft_mem_domain *md)
{
	struct weft_late_pins *late = &md->late_pins;

	weft_late_pins_close(md);
	late->running = late->joinable = !weft_thread_start(&late->thread, run, md);
	return late->running;
}

bool weft_region_want_pin(struct weft_region *region, unsigned int rail)
{
	struct weft_mem_domain *md = region->md;
	unsigned int bit = 1U << rail;

	if (rail == WEFT_HOME_RAIL || md->remaps)
		return false;
	if (!(atomic_load(&region->late.wanted) & bit)) {
		weft_lock(&md->lock);
		if (md->late_pins.running || start_thread(md)) {
			atomic_fetch_or(&region->late.wanted, bit);
			if (!weft_list_linked(&region->late.node))
				weft_list_add_tail(&md->late_pins.queue, &region->late.node);
		}
		weft_unlock(&md->lock);
	}
	return rails_to_come(region) & bit;
}

void weft_late_pins_cancel(struct weft_region *region)
{
	struct weft_mem_domain *md = region->md;
	bool busy = atomic_exchange(&region->late.wanted, 0);

	while (busy) {
		weft_lock(&md->lock);
		weft_list_remove(&region->late.node);
		busy = md->late_pins.current == region;
		weft_unlock(&md->lock);
		if (busy)
			weft_nap();
	}
}

void weft_late_pins_close(struct weft_mem_domain *md)
{
	if (md->late_pins.joinable)
		pthread_join(md->late_pins.thread, NULL);
	md->late_pins.joinable = false;
}
