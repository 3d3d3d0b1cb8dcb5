#include <stdlib.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "mem_domain.h"
#include "pin_cache.h"

static int open_rail(struct weft_mem_domain *md, unsigned int rail,
		     const struct weft_resource *resource, const struct weft_settings *settings)
{
	struct weft_nic *nic;
	int err = weft_nic_get(resource, settings, &nic);

	if (err)
		return err;
	err = weft_pin_cache_open(nic, settings, &md->pin_caches[rail]);
	if (err) {
		weft_nic_put(nic);
		return err;
	}
	md->nics[rail] = nic;
	/* The trial is slow, so it must not be left to a holder of a worker's lock. */
	md->has_windows[rail] =
		md->links & WEFT_LINK_BIT(WEFT_LINK_RC) && weft_nic_has_windows(nic);
	md->windows_leak[rail] = md->has_windows[rail] && weft_nic_windows_leak(nic);
	return 0;
}

int weft_md_open(const struct weft_resource *resource, const struct weft_settings *settings,
		 bool remaps, struct weft_mem_domain **opened)
{
	struct weft_mem_domain *md = weft_calloc(1, sizeof(*md));
	int err;

	if (!md)
		return -FI_ENOMEM;
	md->remaps = remaps;
	md->pid = getpid();
	md->links = settings->links;
	md->policy = settings->atomics;
	md->single_copy = settings->single_copy;
	md->unexpected_limit = settings->unexpected_limit;
	md->timeout = settings->timeout;
	md->max_qps = (unsigned int)settings->max_qps;
	pthread_mutex_init(&md->mutex, NULL);
	weft_list_init(&md->workers);

	if (resource->device[0]) {
		err = open_rail(md, WEFT_HOME_RAIL, resource, settings);
		if (err)
			weft_warn(DOMAIN, "%s cannot be opened (%s), so its peers get another link",
				  resource->name, fi_strerror(-err));
	}
	*opened = md;
	return 0;
}

void weft_md_close(struct weft_mem_domain *md)
{
	if (md->nics[WEFT_HOME_RAIL]) {
		weft_pin_cache_close(md->pin_caches[WEFT_HOME_RAIL]);
		weft_nic_put(md->nics[WEFT_HOME_RAIL]);
	}
	weft_map_clear(&md->regions);
	pthread_mutex_destroy(&md->mutex);
	free(md);
}
