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

void weft_pin_region(struct weft_region *region)
{
	const struct weft_region_attr *attr = &region->attr;
	struct weft_mem_domain *md = region->md;
	int err = 0;

	if (md->remaps || !attr->length)
		return;
	for (unsigned int rail = 0; rail < WEFT_RAILS_MAX && md->nics[rail] && !err; rail++)
		err = weft_pin_buffer(md, rail, attr->base, attr->length, pin_access(region, rail),
				      &region->pins[rail]);
	if (!err)
		return;
	weft_info(MR, "%zu bytes at %p are not pinned (%s), and work by messages", attr->length,
		  attr->base, fi_strerror(-err));
	pthread_mutex_lock(&md->mutex);
	weft_count(&md->stats, regions_unpinned);
	pthread_mutex_unlock(&md->mutex);
}
