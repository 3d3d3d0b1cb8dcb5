/*
 * Opening, closing and binding a region, which concerns the workers of its domain.
 *
 * The caller is an outsider to them, and makes no progress on any. Where it has to wait for one, it
 * has that worker's owner or the service thread do the work.
 */
#include <stdlib.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "proto/core/op_pin.h"
#include "proto/mem/late_pin.h"
#include "proto/rma/rkey_export.h"
#include "proto/rma/target.h"

static void destroy(struct weft_region *region)
{
	weft_loan_fini(region);
	weft_pin_cache_unshare(&region->shared);
	weft_late_pins_cancel(region);
	weft_region_pins_close(region);
	weft_map_clear(&region->finders);
	free(region);
}

int weft_region_open(struct weft_mem_domain *md, const struct weft_region_attr *attr,
		     struct weft_region **opened)
{
	struct weft_region *region = weft_calloc(1, sizeof(*region));
	int err;

	if (!region)
		return -FI_ENOMEM;
	region->md = md;
	region->attr = *attr;
	if (md->remaps)
		region->mapping = WEFT_VMA_SPARSE;
	weft_loan_init(region);
	weft_region_pins_open(region);
	err = weft_region_is_remote(region) ? weft_region_publish(region) : 0;
	if (err)
		destroy(region);
	else
		*opened = region;
	return err;
}

/* Something to do under a worker's lock. It returns whether that worker is done with. */
typedef bool region_step(struct weft_region *region, struct weft_worker *worker);

static bool on_worker(struct weft_region *region, struct weft_worker *worker, region_step *step)
{
	bool done;

	weft_outsider_enter(worker->links.lock);
	done = step(region, worker);
	weft_outsider_exit(worker->links.lock);
	/* After the exit, since the service thread does not wait for a lock. */
	if (!done)
		weft_progress_tick_soon(&worker->links);
	return done;
}

static bool on_each_worker(struct weft_region *region, region_step *step)
{
	struct weft_mem_domain *md = region->md;
	struct weft_worker *worker;
	bool all = true;

	pthread_mutex_lock(&md->mutex);
	weft_list_for_each(worker, &md->workers, node)
		all &= on_worker(region, worker, step);
	pthread_mutex_unlock(&md->mutex);
	return all;
}

/* For a region that is hidden. */
static bool on_each_finder(struct weft_region *region, region_step *step)
{
	struct weft_mem_domain *md = region->md;
	struct weft_map_slot *slot;
	bool all = true;

	if (region->has_other_finders)
		return on_each_worker(region, step);
	if (!region->finders.count)
		return true;
	pthread_mutex_lock(&md->mutex);
	weft_map_for_each(slot, &region->finders) {
		if (weft_map_get(&md->started, slot->key))
			all &= on_worker(region, slot->value, step);
	}
	pthread_mutex_unlock(&md->mutex);
	return all;
}

/* No lock is held between two looks. */
static int await(struct weft_region *region,
		 bool (*on_each)(struct weft_region *region, region_step *step), region_step *step)
{
	uint64_t deadline = weft_revoke_deadline(region->md);

	while (!on_each(region, step)) {
		if (weft_now() >= deadline)
			return -FI_EBUSY;
		weft_nap();
	}
	return 0;
}

static bool is_unused(struct weft_region *region, struct weft_worker *worker)
{
	return weft_exports_end(worker, region->attr.key);
}

static bool revoke_access(struct weft_region *region, struct weft_worker *worker)
{
	weft_target_forget_region(worker, region);
	weft_loan_close(region, worker);
	weft_rkey_revoke(worker, region->attr.key, 0);
	weft_link_set_revoke_zcopy(&worker->links, region->attr.base, region->attr.length);
	return is_unused(region, worker);
}

/* The key stays taken until the end, so that every export under it is this region's. */
static int retire(struct weft_region *region)
{
	bool unused = weft_region_hide(region) && on_each_finder(region, revoke_access);

	if (!unused && await(region, on_each_finder, is_unused)) {
		weft_warn(MR, "a region stays open: a peer that does not move may still touch it");
		return -FI_EBUSY;
	}
	weft_region_unpublish(region);
	return 0;
}

static bool close_windows(struct weft_region *region, struct weft_worker *worker)
{
	weft_close_windows(worker, region);
	return true;
}

int weft_region_close(struct weft_region *region)
{
	int err = weft_region_is_remote(region) ? retire(region) : 0;

	if (err)
		return err;
	/* A device releases no pin that has a window. */
	if (atomic_load(&region->windows))
		on_each_worker(region, close_windows);
	destroy(region);
	return 0;
}

static bool is_counted(struct weft_region *region, struct weft_worker *worker)
{
	return weft_revoke_is_known(worker, region->attr.key);
}

static bool start_counting(struct weft_region *region, struct weft_worker *worker)
{
	weft_rkey_revoke(worker, region->attr.key, WEFT_NOW_COUNTED);
	return is_counted(region, worker);
}

int weft_region_bind(struct weft_region *region, struct weft_counter *counter)
{
	struct weft_counter *none = NULL;

	if (!atomic_compare_exchange_strong(&region->counter, &none, counter))
		return -FI_EINVAL;
	if (!weft_region_is_remote(region) || on_each_worker(region, start_counting) ||
	    !await(region, on_each_worker, is_counted))
		return 0;
	atomic_store(&region->counter, NULL);
	/* Once each lock has been free, nobody is about to count. */
	on_each_worker(region, is_counted);
	return -FI_EBUSY;
}
