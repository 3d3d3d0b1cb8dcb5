#include <stdlib.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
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

	if (!space->nic || space->remaps || !region->attr.length)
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
	if (space->remaps)
		region->mapping = WEFT_MAPPING_SPARSE;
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

static bool admits(const struct weft_region *region, const struct weft_transport *transport)
{
	const struct weft_secret *key = region->attr.auth_key;

	return !region->closing &&
	       (!key || weft_secret_equals(key, weft_listener_secret(transport->hub.listener)));
}

/* Every access begins here, or with what this has put in the transport's cache. */
struct weft_region *weft_region_find(struct weft_transport *transport, uint64_t key)
{
	struct weft_space *space = transport->space;
	struct weft_region *region;

	weft_lock(&space->lock);
	region = weft_map_get(&space->regions, key);
	if (region && !admits(region, transport))
		region = NULL;
	if (region)
		region->seen = true;
	weft_unlock(&space->lock);
	/* Without memory for that, the next access comes here again. */
	if (region)
		weft_map_put(&transport->regions, key, region);
	return region;
}

/* Something to do under a transport's lock. It returns whether that transport is done with. */
typedef bool region_step(struct weft_region *region, struct weft_transport *transport);

static bool on_each_transport(struct weft_region *region, region_step *step)
{
	struct weft_space *space = region->space;
	struct weft_transport *transport;
	bool done = true;

	pthread_mutex_lock(&space->mutex);
	weft_list_for_each(transport, &space->transports, node) {
		weft_lock(transport->hub.lock);
		done &= step(region, transport);
		weft_unlock(transport->hub.lock);
	}
	pthread_mutex_unlock(&space->mutex);
	return done;
}

/* No lock is held between two looks. */
static int await_each_transport(struct weft_region *region, region_step *step)
{
	uint64_t deadline = weft_withdrawal_deadline(region->space);
	unsigned int rounds = 0;

	while (!on_each_transport(region, step)) {
		if (weft_now() >= deadline)
			return -FI_EBUSY;
		weft_back_off(&rounds);
	}
	return 0;
}

static bool is_vacated(struct weft_region *region, struct weft_transport *transport)
{
	if (weft_holdings_end(transport, region->attr.key))
		return true;
	weft_hub_drive(&transport->hub);
	return false;
}

static bool vacate(struct weft_region *region, struct weft_transport *transport)
{
	weft_map_remove(&transport->regions, region->attr.key);
	weft_lending_close(region, transport);
	weft_withdraw(transport, region->attr.key, 0);
	weft_hub_reclaim(&transport->hub, region->attr.base, region->attr.length);
	return weft_holdings_end(transport, region->attr.key);
}

/* The key stays taken until the end, so that every holding under it is this region's. */
static int retire(struct weft_region *region)
{
	struct weft_space *space = region->space;
	bool again, seen;

	weft_lock(&space->lock);
	again = region->closing;
	seen = region->seen;
	region->closing = true;
	weft_unlock(&space->lock);

	if (seen && (again || !on_each_transport(region, vacate)) &&
	    await_each_transport(region, is_vacated)) {
		weft_warn(MR, "a region stays open: a peer that does not move may still touch it");
		return -FI_EBUSY;
	}
	weft_lock(&space->lock);
	weft_map_remove(&space->regions, region->attr.key);
	weft_unlock(&space->lock);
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

static bool has_told(struct weft_region *region, struct weft_transport *transport)
{
	if (weft_holders_are_told(transport, region->attr.key))
		return true;
	weft_hub_drive(&transport->hub);
	return false;
}

static bool tell_of_counter(struct weft_region *region, struct weft_transport *transport)
{
	weft_withdraw(transport, region->attr.key, WEFT_NOW_COUNTED);
	return weft_holders_are_told(transport, region->attr.key);
}

int weft_region_bind(struct weft_region *region, struct weft_counter *counter)
{
	struct weft_counter *none = NULL;

	if (!atomic_compare_exchange_strong(&region->counter, &none, counter))
		return -FI_EINVAL;
	if (!is_remote(region) || on_each_transport(region, tell_of_counter) ||
	    !await_each_transport(region, has_told))
		return 0;
	atomic_store(&region->counter, NULL);
	/* Once each lock has been free, nobody is about to count. */
	on_each_transport(region, has_told);
	return -FI_EBUSY;
}

bool weft_buffers_are_mapped(const struct weft_buffers *buffers, size_t length, bool write)
{
	for (size_t i = 0; i < buffers->count; i++) {
		size_t part = weft_min(length, buffers->iov[i].iov_len);

		if (buffers->region[i] &&
		    !weft_mapping_probe(buffers->iov[i].iov_base, part, write))
			return false;
		length -= part;
	}
	return true;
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
