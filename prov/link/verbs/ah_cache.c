#include <weft/base/alloc.h>
#include "ah_cache.h"
#include "resolver.h"

enum {
	/* Further ports wait for their turn. */
	RESOLVERS_MAX = 64
};

struct weft_ah_request {
	struct weft_resolver resolver;
	struct ibv_pd *pd;
	struct ibv_ah_attr path;
	struct ibv_ah *handle;
};

static int create_handle(struct weft_resolver *resolver)
{
	struct weft_ah_request *request =
		weft_container(resolver, struct weft_ah_request, resolver);

	request->handle = ibv_create_ah(request->pd, &request->path);
	return request->handle ? 0 : weft_verbs_error();
}

static uint64_t port_key(const uint8_t *gid, uint16_t lid)
{
	uint64_t halves[2];

	memcpy(halves, gid, sizeof(halves));
	return weft_hash(weft_hash(halves[0] ^ lid) ^ halves[1]);
}

static bool leads_to(const struct weft_ah *ah, const struct weft_qp_address *to)
{
	return ah && ah->lid == to->lid && !memcmp(ah->gid, to->gid, sizeof(to->gid));
}

static bool leads_from(const struct weft_ah *ah, const struct weft_nic_port *from)
{
	return ah->generation == from->generation && ah->traffic_class == from->traffic_class;
}

static void stop_sharing(struct weft_ah_cache *cache, struct weft_ah *ah)
{
	if (ah->shared)
		weft_map_remove(&cache->by_port, port_key(ah->gid, ah->lid));
	ah->shared = false;
}

/* Returns whether its thread has ended. A failure is not kept for later peers, who try anew. */
static bool collect(struct weft_ah_cache *cache, struct weft_ah *ah, bool wait)
{
	struct weft_ah_request *request = ah->request;

	if (!request || (!wait && !weft_resolver_is_done(&request->resolver)))
		return !request;
	ah->error = weft_resolver_join(&request->resolver);
	ah->handle = request->handle;
	ah->request = NULL;
	cache->resolvers--;
	free(request);
	if (ah->error)
		stop_sharing(cache, ah);
	else
		weft_count(cache->stats, address_handles);
	return true;
}

static int create(struct weft_ah_cache *cache, const struct weft_nic_port *from,
		  const struct weft_qp_address *to, const struct ibv_ah_attr *path,
		  struct weft_ah **created)
{
	uint64_t key = port_key(to->gid, to->lid);
	struct weft_ah *ah = weft_calloc(1, sizeof(*ah));
	struct weft_ah_request *request = weft_calloc(1, sizeof(*request));
	int err = -FI_ENOMEM;

	if (ah && request) {
		request->pd = cache->nic->pd;
		request->path = *path;
		err = weft_resolver_start(&request->resolver, create_handle, cache->timeout);
	}
	if (err) {
		free(ah);
		free(request);
		return err;
	}
	cache->resolvers++;
	ah->request = request;
	ah->generation = from->generation;
	ah->traffic_class = from->traffic_class;
	ah->lid = to->lid;
	memcpy(ah->gid, to->gid, sizeof(to->gid));
	weft_list_init(&ah->node);
	/* One that cannot go into the map still works for this peer. */
	ah->shared = !weft_map_get(&cache->by_port, key) && !weft_map_put(&cache->by_port, key, ah);
	*created = ah;
	return 0;
}

/* Its users may have stopped asking, so its thread may have failed unseen. */
static struct weft_ah *find(struct weft_ah_cache *cache, const struct weft_nic_port *from,
			    const struct weft_qp_address *to)
{
	struct weft_ah *ah = weft_map_get(&cache->by_port, port_key(to->gid, to->lid));

	if (!leads_to(ah, to))
		return NULL;
	collect(cache, ah, false);
	if (!leads_from(ah, from))
		stop_sharing(cache, ah);
	return ah->shared ? ah : NULL;
}

int weft_ah_get(struct weft_ah_cache *cache, const struct weft_qp_address *to, struct weft_ah **ah)
{
	const struct weft_nic_port from = weft_path_source(cache->nic, cache->tclass);
	struct ibv_ah_attr path;
	int err = weft_path_ah_attr(&from, to, &path);

	if (err)
		return err;
	if (!leads_to(*ah, to) || !leads_from(*ah, &from)) {
		struct weft_ah *found = find(cache, &from, to);

		if (!found)
			err = cache->resolvers < RESOLVERS_MAX ?
				      create(cache, &from, to, &path, &found) :
				      -FI_EAGAIN;
		if (err)
			return err;
		weft_ah_put(cache, ah);
		weft_list_remove(&found->node);
		found->users++;
		*ah = found;
	}
	if (!collect(cache, *ah, false))
		return -FI_EAGAIN;
	err = (*ah)->error;
	if (err)
		weft_ah_put(cache, ah);
	return err;
}

void weft_ah_put(struct weft_ah_cache *cache, struct weft_ah **ah)
{
	if (*ah && !--(*ah)->users)
		weft_list_add_tail(&cache->unused, &(*ah)->node);
	*ah = NULL;
}

static void sweep(struct weft_ah_cache *cache, uint64_t completed, bool wait)
{
	struct weft_ah *ah, *next;

	weft_list_for_each_safe(ah, next, &cache->unused, node) {
		if (!collect(cache, ah, wait) || ah->last_send > completed)
			continue;
		stop_sharing(cache, ah);
		weft_list_remove(&ah->node);
		if (ah->handle)
			ibv_destroy_ah(ah->handle);
		free(ah);
	}
}

void weft_ah_cache_sweep(struct weft_ah_cache *cache, uint64_t completed)
{
	sweep(cache, completed, false);
}

void weft_ah_cache_open(struct weft_ah_cache *cache, struct weft_nic *nic, struct weft_stats *stats,
			uint64_t timeout)
{
	*cache = (struct weft_ah_cache){ .nic = nic, .stats = stats, .timeout = timeout };
	weft_list_init(&cache->unused);
}

void weft_ah_cache_close(struct weft_ah_cache *cache)
{
	sweep(cache, UINT64_MAX, true);
	weft_map_clear(&cache->by_port);
}
