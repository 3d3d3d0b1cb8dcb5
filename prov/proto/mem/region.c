#include <weft/link/listener.h>
#include "region.h"

int weft_region_publish(struct weft_region *region)
{
	struct weft_mem_domain *md = region->md;
	int err = -FI_ENOKEY;

	weft_lock(&md->lock);
	if (!weft_map_get(&md->regions, region->attr.key))
		err = weft_map_put(&md->regions, region->attr.key, region);
	weft_unlock(&md->lock);
	return err;
}

static bool admits(const struct weft_region *region, const struct weft_secret *secret)
{
	const struct weft_secret *key = region->attr.auth_key;

	return !region->closing && (!key || weft_secret_equals(key, secret));
}

struct weft_region *weft_region_find(struct weft_mem_domain *md, struct weft_worker *worker,
				     uint64_t key, const struct weft_secret *secret)
{
	struct weft_region *region;

	weft_lock(&md->lock);
	region = weft_map_get(&md->regions, key);
	if (region && !admits(region, secret))
		region = NULL;
	if (region && weft_map_put(&region->finders, (uintptr_t)worker, worker))
		region->has_other_finders = true;
	weft_unlock(&md->lock);
	return region;
}

bool weft_region_hide(struct weft_region *region)
{
	bool first;

	weft_lock(&region->md->lock);
	first = !region->closing;
	region->closing = true;
	weft_unlock(&region->md->lock);
	return first;
}

void weft_region_unpublish(struct weft_region *region)
{
	weft_lock(&region->md->lock);
	weft_map_remove(&region->md->regions, region->attr.key);
	weft_unlock(&region->md->lock);
}

enum weft_vma_kind weft_region_examine(struct weft_region *region)
{
	enum weft_vma_kind mapping = weft_vma_examine(region->attr.base, region->attr.length,
						      region->attr.access & FI_REMOTE_WRITE);

	store_relaxed(&region->mapping, mapping);
	return mapping;
}
