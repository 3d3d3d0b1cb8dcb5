#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "reg.h"

int weft_pin_buffer(struct weft_mem_domain *md, unsigned int rail, const void *base, size_t length,
		    unsigned int access, struct weft_pin *pin)
{
	return weft_nic_pin(md->nics[rail], base, length, access, pin);
}

static unsigned int pin_access(const struct weft_region *region, unsigned int rail)
{
	uint64_t access = region->attr.access;
	unsigned int flags = 0;

	if (access & (FI_READ | FI_RECV))
		flags |= WEFT_PIN_LOCAL_WRITE;
	if (access & (FI_REMOTE_READ | FI_SEND))
		flags |= weft_pin_send_access(region->md, rail);
	if (access & FI_REMOTE_READ)
		flags |= WEFT_PIN_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		flags |= WEFT_PIN_REMOTE_WRITE;
	if (access & FI_REMOTE_WRITE && region->md->policy != WEFT_ATOMICS_CPU)
		flags |= WEFT_PIN_REMOTE_ATOMIC;
	return flags;
}

static const struct weft_pin no_pin;

static int pin_on(struct weft_region *region, unsigned int rail)
{
	struct weft_pin *pin =
		rail == WEFT_HOME_RAIL ? &region->home_pin : weft_malloc(sizeof(*pin));
	int err = pin ? weft_pin_buffer(region->md, rail, region->attr.base, region->attr.length,
					pin_access(region, rail), pin) :
			-FI_ENOMEM;

	if (!err)
		atomic_store_explicit(&region->pins[rail], pin, memory_order_release);
	else if (rail != WEFT_HOME_RAIL)
		free(pin);
	return err;
}

void weft_pin_region(struct weft_region *region, unsigned int rail)
{
	const struct weft_region_attr *attr = &region->attr;
	struct weft_mem_domain *md = region->md;
	int err = md->remaps || !attr->length || !md->nics[rail] ? 0 : pin_on(region, rail);

	if (!err)
		return;
	weft_info(MR, "%zu bytes at %p are not pinned on %s (%s), and work by messages there",
		  attr->length, attr->base, md->rails.rail[rail].resource.name, fi_strerror(-err));
	pthread_mutex_lock(&md->mutex);
	weft_count(&md->stats, regions_unpinned);
	pthread_mutex_unlock(&md->mutex);
}

void weft_region_pins_open(struct weft_region *region)
{
	weft_list_init(&region->late.node);
	for (unsigned int rail = 0; rail < WEFT_RAILS_MAX; rail++)
		atomic_init(&region->pins[rail], &no_pin);
	weft_pin_region(region, WEFT_HOME_RAIL);
}

void weft_region_pins_close(struct weft_region *region)
{
	if (region->home_pin.handle)
		weft_nic_unpin(&region->home_pin);
	for (unsigned int rail = WEFT_HOME_RAIL + 1; rail < WEFT_RAILS_MAX; rail++) {
		struct weft_pin *pin = (struct weft_pin *)weft_region_pin_on(region, rail);

		if (pin == &no_pin)
			continue;
		weft_nic_unpin(pin);
		free(pin);
	}
}
