#include <stdlib.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "describe.h"

static bool is_remote(const struct weft_region *region)
{
	return region->attr.access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

static unsigned int pin_access(const struct weft_region *region)
{
	uint64_t access = region->attr.access;
	unsigned int flags = 0;

	if (access & (FI_READ | FI_RECV))
		flags |= WEFT_PIN_WRITE;
	/* A large message is read by its receiver. */
	if (access & (FI_REMOTE_READ | FI_SEND))
		flags |= WEFT_PIN_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		flags |= WEFT_PIN_REMOTE_WRITE;
	if (access & FI_REMOTE_WRITE && region->space->policy != WEFT_ATOMICS_CPU)
		flags |= WEFT_PIN_REMOTE_ATOMIC;
	return flags;
}

static void pin(struct weft_region *region)
{
	struct weft_space *space = region->space;
	int err;

	if (!space->nic || !region->attr.length)
		return;
	err = weft_nic_pin(space->nic, region->attr.base, region->attr.length, pin_access(region),
			   &region->pin);
	if (!err)
		return;
	weft_info(MR, "%zu bytes at %p are not pinned (%s), and work by messages",
		  region->attr.length, region->attr.base, fi_strerror(-err));
	pthread_mutex_lock(&space->mutex);
	weft_count(&space->stats, regions_unpinned);
	pthread_mutex_unlock(&space->mutex);
}

int weft_region_open(struct weft_space *space, const struct weft_region_attr *attr,
		     struct weft_region **opened)
{
	struct weft_region *region = weft_calloc(1, sizeof(*region));
	int err = 0;

	if (!region)
		return -FI_ENOMEM;
	region->space = space;
	region->attr = *attr;
	region->loan.nic = space->nic;
	region->loan.pin = &region->pin;
	weft_list_init(&region->lending.clients);
	pin(region);

	if (is_remote(region)) {
		weft_lock(&space->lock);
		err = weft_map_get(&space->regions, attr->key) ?
			      -FI_ENOKEY :
			      weft_map_put(&space->regions, attr->key, region);
		weft_unlock(&space->lock);
	}
	if (err) {
		weft_nic_unpin(&region->pin);
		free(region);
		return err;
	}
	*opened = region;
	return 0;
}

struct weft_region *weft_region_find(struct weft_transport *transport, uint64_t key)
{
	struct weft_space *space = transport->space;
	struct weft_region *region;

	weft_lock(&space->lock);
	region = weft_map_get(&space->regions, key);
	if (region)
		region->seen = true;
	weft_unlock(&space->lock);
	/* Without memory for that, the next access comes here again. */
	if (region)
		weft_map_put(&transport->regions, key, region);
	return region;
}

/* Takes it out of every transport's cache, and back from every peer. */
static void withdraw(struct weft_region *region, bool closing)
{
	struct weft_space *space = region->space;
	struct weft_transport *transport;
	bool seen;

	if (!is_remote(region))
		return;
	weft_lock(&space->lock);
	if (closing)
		weft_map_remove(&space->regions, region->attr.key);
	seen = region->seen;
	weft_unlock(&space->lock);
	if (!seen)
		return;

	pthread_mutex_lock(&space->mutex);
	weft_list_for_each(transport, &space->transports, node) {
		weft_lock(transport->hub.lock);
		weft_map_remove(&transport->regions, region->attr.key);
		if (closing)
			weft_lending_close(region, transport);
		weft_withdraw(transport, region->attr.key);
		if (closing) {
			weft_await_offloads(transport);
			weft_hub_reclaim(&transport->hub, region->attr.base, region->attr.length);
		} else {
			weft_await_releases(transport);
		}
		weft_unlock(transport->hub.lock);
	}
	pthread_mutex_unlock(&space->mutex);
}

void weft_region_close(struct weft_region *region)
{
	withdraw(region, true);
	weft_arbiter_unpin(&region->loan);
	free(region);
}

int weft_region_bind(struct weft_region *region, struct weft_counter *counter)
{
	struct weft_counter *none = NULL;

	if (!atomic_compare_exchange_strong(&region->counter, &none, counter))
		return -FI_EINVAL;
	withdraw(region, false);
	return 0;
}

enum weft_mapping weft_region_examine(struct weft_region *region)
{
	enum weft_mapping mapping = weft_mapping_examine(region->attr.base, region->attr.length,
							 region->attr.access & FI_REMOTE_WRITE);

	store_relaxed(&region->mapping, mapping);
	return mapping;
}

bool weft_region_may_lend(struct weft_region *region)
{
	struct weft_space *space = region->space;
	enum weft_nic_atomics atomics;

	if (!region->pin.handle || !(region->pin.access & WEFT_PIN_REMOTE_ATOMIC))
		return false;
	atomics = weft_nic_atomics(space->nic);
	if (atomics != WEFT_NIC_EXCLUSIVE)
		return atomics == WEFT_NIC_COHERENT;
	/* The other owners of shared memory would go on using their CPUs. */
	return space->policy == WEFT_ATOMICS_NIC ||
	       weft_region_mapping(region) == WEFT_MAPPING_PRIVATE;
}

void weft_region_lend(struct weft_region *region, struct weft_stats *stats)
{
	if (weft_region_may_lend(region) && weft_arbiter_lend(&region->loan))
		weft_count(stats, loans);
}
