#include <stdlib.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "proto/core/worker.h"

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
		err = weft_nic_get(resource, settings, &md->nic);
		if (err)
			weft_warn(DOMAIN, "%s cannot be opened (%s), so its peers get another link",
				  resource->name, fi_strerror(-err));
	}
	*opened = md;
	return 0;
}

void weft_md_close(struct weft_mem_domain *md)
{
	if (md->nic)
		weft_nic_put(md->nic);
	weft_map_clear(&md->regions);
	pthread_mutex_destroy(&md->mutex);
	free(md);
}

void weft_md_stats(struct weft_mem_domain *md, struct weft_stats *stats)
{
	struct weft_worker *worker;

	*stats = (struct weft_stats){ 0 };
	pthread_mutex_lock(&md->mutex);
	weft_stats_merge(stats, &md->stats);
	weft_list_for_each(worker, &md->workers, node)
		weft_stats_merge(stats, &worker->stats);
	pthread_mutex_unlock(&md->mutex);
}
