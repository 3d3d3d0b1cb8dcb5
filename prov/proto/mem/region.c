#include <stdlib.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include <weft/base/log.h>
#include "proto/rma/rkey_export.h"

static bool is_remote(const struct weft_region *region)
{
	return region->attr.access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

static unsigned int pin_access(const struct weft_region *region)
{
	uint64_t access = region->attr.access;
	unsigned int flags = 0;

	if (access & (FI_READ | FI_RECV))
		flags |= WEFT_PIN_LOCAL_WRITE;
	/* A large message is read by its receiver. */
	if (access & (FI_REMOTE_READ | FI_SEND))
		flags |= WEFT_PIN_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		flags |= WEFT_PIN_REMOTE_WRITE;
	if (access & FI_REMOTE_WRITE && region->md->policy != WEFT_ATOMICS_CPU)
		flags |= WEFT_PIN_REMOTE_ATOMIC;
	return flags;
}

static void pin(struct weft_region *region)
{
	struct weft_mem_domain *md = region->md;
	int err;

	if (!md->nic || md->remaps || !region->attr.length)
		return;
	err = weft_nic_pin(md->nic, region->attr.base, region->attr.length, pin_access(region),
			   &region->pin);
	if (!err)
		return;
	weft_info(MR, "%zu bytes at %p are not pinned (%s), and work by messages",
		  region->attr.length, region->attr.base, fi_strerror(-err));
	pthread_mutex_lock(&md->mutex);
	weft_count(&md->stats, regions_unpinned);
	pthread_mutex_unlock(&md->mutex);
}

int weft_region_open(struct weft_mem_domain *md, const struct weft_region_attr *attr,
		     struct weft_region **opened)
{
	struct weft_region *region = weft_calloc(1, sizeof(*region));
	int err = 0;

	if (!region)
		return -FI_ENOMEM;
	region->md = md;
	region->attr = *attr;
	region->loan.nic = md->nic;
	region->loan.pin = &region->pin;
	if (md->remaps)
		region->mapping = WEFT_VMA_SPARSE;
	weft_list_init(&region->policy.clients);
	pin(region);

	if (is_remote(region)) {
		weft_lock(&md->lock);
		err = weft_map_get(&md->regions, attr->key) ?
			      -FI_ENOKEY :
			      weft_map_put(&md->regions, attr->key, region);
		weft_unlock(&md->lock);
	}
	if (err) {
		weft_nic_unpin(&region->pin);
		free(region);
		return err;
	}
	*opened = region;
	return 0;
}

static bool admits(const struct weft_region *region, const struct weft_worker *worker)
{
	const struct weft_secret *key = region->attr.auth_key;

	return !region->closing &&
	       (!key || weft_secret_equals(key, weft_cm_secret(&worker->links)));
}

/* Every access begins here, or with what this has put in the worker's cache. */
struct weft_region *weft_region_find(struct weft_worker *worker, uint64_t key)
{
	struct weft_mem_domain *md = worker->md;
	struct weft_region *region;

	weft_lock(&md->lock);
	region = weft_map_get(&md->regions, key);
	if (region && !admits(region, worker))
		region = NULL;
	if (region)
		region->seen = true;
	weft_unlock(&md->lock);
	/* Without memory for that, the next access comes here again. */
	if (region)
		weft_map_put(&worker->regions, key, region);
	return region;
}

/* Something to do under a worker's lock. It returns whether that worker is done with. */
typedef bool region_step(struct weft_region *region, struct weft_worker *worker);

static bool on_each_worker(struct weft_region *region, region_step *step)
{
	struct weft_mem_domain *md = region->md;
	struct weft_worker *worker;
	bool done = true;

	pthread_mutex_lock(&md->mutex);
	weft_list_for_each(worker, &md->workers, node) {
		weft_outsider_enter(worker->links.lock);
		done &= step(region, worker);
		weft_outsider_exit(worker->links.lock);
	}
	pthread_mutex_unlock(&md->mutex);
	return done;
}

/* No lock is held between two looks. */
static int await_each_worker(struct weft_region *region, region_step *step)
{
	uint64_t deadline = weft_revoke_deadline(region->md);
	unsigned int rounds = 0;

	while (!on_each_worker(region, step)) {
		if (weft_now() >= deadline)
			return -FI_EBUSY;
		weft_back_off(&rounds);
	}
	return 0;
}

static bool is_vacated(struct weft_region *region, struct weft_worker *worker)
{
	if (weft_exports_end(worker, region->attr.key))
		return true;
	weft_progress_poll_locked(&worker->links);
	return false;
}

static bool vacate(struct weft_region *region, struct weft_worker *worker)
{
	weft_map_remove(&worker->regions, region->attr.key);
	weft_loan_close(region, worker);
	weft_rkey_revoke(worker, region->attr.key, 0);
	weft_link_set_revoke_zcopy(&worker->links, region->attr.base, region->attr.length);
	return weft_exports_end(worker, region->attr.key);
}

/* The key stays taken until the end, so that every export under it is this region's. */
static int retire(struct weft_region *region)
{
	struct weft_mem_domain *md = region->md;
	bool retry, seen;

	weft_lock(&md->lock);
	retry = region->closing;
	seen = region->seen;
	region->closing = true;
	weft_unlock(&md->lock);

	if (seen && (retry || !on_each_worker(region, vacate)) &&
	    await_each_worker(region, is_vacated)) {
		weft_warn(MR, "a region stays open: a peer that does not move may still touch it");
		return -FI_EBUSY;
	}
	weft_lock(&md->lock);
	weft_map_remove(&md->regions, region->attr.key);
	weft_unlock(&md->lock);
	return 0;
}

int weft_region_close(struct weft_region *region)
{
	int err = is_remote(region) ? retire(region) : 0;

	if (err)
		return err;
	weft_arbiter_unpin(&region->loan);
	free(region);
	return 0;
}

static bool has_told(struct weft_region *region, struct weft_worker *worker)
{
	if (weft_revoke_is_known(worker, region->attr.key))
		return true;
	weft_progress_poll_locked(&worker->links);
	return false;
}

static bool tell_of_counter(struct weft_region *region, struct weft_worker *worker)
{
	weft_rkey_revoke(worker, region->attr.key, WEFT_NOW_COUNTED);
	return weft_revoke_is_known(worker, region->attr.key);
}

int weft_region_bind(struct weft_region *region, struct weft_counter *counter)
{
	struct weft_counter *none = NULL;

	if (!atomic_compare_exchange_strong(&region->counter, &none, counter))
		return -FI_EINVAL;
	if (!is_remote(region) || on_each_worker(region, tell_of_counter) ||
	    !await_each_worker(region, has_told))
		return 0;
	atomic_store(&region->counter, NULL);
	/* Once each lock has been free, nobody is about to count. */
	on_each_worker(region, has_told);
	return -FI_EBUSY;
}

bool weft_buffers_are_mapped(const struct weft_buffers *buffers, size_t length, bool write)
{
	for (size_t i = 0; i < buffers->count; i++) {
		size_t part = weft_min(length, buffers->iov[i].iov_len);

		if (buffers->region[i] && !weft_vma_probe(buffers->iov[i].iov_base, part, write))
			return false;
		length -= part;
	}
	return true;
}

enum weft_vma_kind weft_region_examine(struct weft_region *region)
{
	enum weft_vma_kind mapping = weft_vma_examine(region->attr.base, region->attr.length,
						      region->attr.access & FI_REMOTE_WRITE);

	store_relaxed(&region->mapping, mapping);
	return mapping;
}

bool weft_region_may_lend(struct weft_region *region)
{
	struct weft_mem_domain *md = region->md;
	enum weft_nic_atomics atomics;

	if (!region->pin.handle || !(region->pin.access & WEFT_PIN_REMOTE_ATOMIC))
		return false;
	atomics = weft_nic_atomics(md->nic);
	if (atomics != WEFT_NIC_ATOMICS_HCA)
		return atomics == WEFT_NIC_ATOMICS_GLOB;
	/* The other owners of shared memory would go on using their CPUs. */
	return md->policy == WEFT_ATOMICS_NIC || weft_region_mapping(region) == WEFT_VMA_PRIVATE;
}

void weft_region_lend(struct weft_region *region, struct weft_stats *stats)
{
	if (weft_region_may_lend(region) && weft_arbiter_lend(&region->loan))
		weft_count(stats, loans);
}
