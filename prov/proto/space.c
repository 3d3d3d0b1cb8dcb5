#include <stdlib.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "core.h"

int weft_space_open(const struct weft_site *site, const struct weft_settings *settings, bool remaps,
		    struct weft_space **opened)
{
	struct weft_space *space = weft_calloc(1, sizeof(*space));
	int err;

	if (!space)
		return -FI_ENOMEM;
	space->remaps = remaps;
	space->pid = getpid();
	space->links = settings->links;
	space->policy = settings->atomics;
	space->single_copy = settings->single_copy;
	space->unexpected_limit = settings->unexpected_limit;
	space->timeout = settings->timeout;
	space->max_qps = (unsigned int)settings->max_qps;
	pthread_mutex_init(&space->mutex, NULL);
	weft_list_init(&space->transports);

	if (site->device[0]) {
		err = weft_nic_get(site, settings, &space->nic);
		if (err)
			weft_warn(DOMAIN, "%s cannot be opened (%s), so its peers get another link",
				  site->name, fi_strerror(-err));
	}
	*opened = space;
	return 0;
}

void weft_space_close(struct weft_space *space)
{
	if (space->nic)
		weft_nic_put(space->nic);
	weft_map_clear(&space->regions);
	pthread_mutex_destroy(&space->mutex);
	free(space);
}

void weft_space_stats(struct weft_space *space, struct weft_stats *stats)
{
	struct weft_transport *transport;

	*stats = (struct weft_stats){ 0 };
	pthread_mutex_lock(&space->mutex);
	weft_stats_merge(stats, &space->stats);
	weft_list_for_each(transport, &space->transports, node)
		weft_stats_merge(stats, &transport->stats);
	pthread_mutex_unlock(&space->mutex);
}
