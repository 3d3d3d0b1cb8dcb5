#include <stdlib.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "late_pin.h"
#include "pin_cache.h"

static int rail_opened(void *owner, unsigned int rail, struct weft_nic *nic)
{
	struct weft_mem_domain *md = owner;
	int err = weft_pin_cache_open(nic, md->rails.settings, &md->pin_caches[rail]);

	if (err)
		return err;
	md->nics[rail] = nic;
	/* The trial is slow, so it must not be left to a holder of a worker's lock. */
	md->has_windows[rail] =
		md->links & WEFT_LINK_BIT(WEFT_LINK_RC) && weft_nic_has_windows(nic);
	md->windows_leak[rail] = md->has_windows[rail] && weft_nic_windows_leak(nic);
	return 0;
}

int weft_md_open(const struct weft_rail *rails, unsigned int rail_count,
		 const struct weft_settings *settings, bool remaps, struct weft_mem_domain **opened)
{
	struct weft_mem_domain *md = weft_calloc(1, sizeof(*md));
	int err;

	if (!md)
		return -FI_ENOMEM;
	md->remaps = remaps;
	md->pid = getpid();
	md->links = settings->links;
	md->policy = settings->atomics;
	md->atomics_in_calls = settings->mpich_quirks && md->policy == WEFT_ATOMICS_CPU;
	md->single_copy = settings->single_copy;
	md->unexpected_limit = settings->unexpected_limit;
	md->timeout = settings->timeout;
	md->max_qps = (unsigned int)settings->max_qps;
	pthread_mutex_init(&md->mutex, NULL);
	pthread_mutex_init(&md->list_lock, NULL);
	weft_list_init(&md->workers);
	weft_list_init(&md->late_pins.queue);

	if (rail_count) {
		err = weft_rails_open(&md->rails, rails, rail_count, settings, rail_opened, md);
		if (err)
			weft_warn(DOMAIN, "%s cannot be opened (%s), so its peers get another link",
				  rails->resource.name, fi_strerror(-err));
	}
	*opened = md;
	return 0;
}

void weft_md_close(struct weft_mem_domain *md)
{
	weft_late_pins_close(md);
	for (unsigned int rail = 0; rail < WEFT_RAILS_MAX; rail++) {
		if (md->nics[rail])
			weft_pin_cache_close(md->pin_caches[rail]);
	}
	weft_rails_close(&md->rails);
	weft_map_clear(&md->regions);
	weft_map_clear(&md->started);
	pthread_mutex_destroy(&md->mutex);
	pthread_mutex_destroy(&md->list_lock);
	free(md);
}
