#include <weft/base/alloc.h>
#include <weft/base/service.h>
#include "route.h"

enum {
	/* Further ports wait for their turn. */
	MAKERS_MAX = 64
};

struct weft_route_maker {
	pthread_t thread;
	struct ibv_pd *pd;
	struct ibv_ah_attr path;
	uint64_t deadline;
	atomic_bool abandoned;
	/* The thread's, until it is done. */
	struct ibv_ah *handle;
	int error;
	atomic_bool done;
};

static void *make(void *argument)
{
	struct weft_route_maker *maker = argument;

	/* The kernel gives up on a neighbour after a second, so one lost request is enough. */
	do {
		maker->handle = ibv_create_ah(maker->pd, &maker->path);
		maker->error = maker->handle ? 0 : weft_verbs_error();
	} while (maker->error == -FI_ETIMEDOUT && weft_now() < maker->deadline &&
		 !atomic_load(&maker->abandoned));
	atomic_store(&maker->done, true);
	return NULL;
}

static uint64_t port_key(const uint8_t *gid, uint16_t lid)
{
	uint64_t halves[2];

	memcpy(halves, gid, sizeof(halves));
	return weft_hash(weft_hash(halves[0] ^ lid) ^ halves[1]);
}

static bool leads_to(const struct weft_verbs_route *route, const struct weft_qp_address *to)
{
	return route && route->lid == to->lid && !memcmp(route->gid, to->gid, sizeof(to->gid));
}

static void unlist(struct weft_verbs_routes *routes, struct weft_verbs_route *route)
{
	if (route->listed)
		weft_map_remove(&routes->by_port, port_key(route->gid, route->lid));
	route->listed = false;
}

/* Returns whether its thread has ended. A failure is not kept for later peers, who try anew. */
static bool settle(struct weft_verbs_routes *routes, struct weft_verbs_route *route, bool wait)
{
	struct weft_route_maker *maker = route->maker;

	if (!maker || (!wait && !atomic_load(&maker->done)))
		return !maker;
	atomic_store(&maker->abandoned, true);
	pthread_join(maker->thread, NULL);
	route->handle = maker->handle;
	route->error = maker->error;
	route->maker = NULL;
	routes->makers--;
	free(maker);
	if (route->error)
		unlist(routes, route);
	else
		weft_count(routes->stats, address_handles);
	return true;
}

static int create(struct weft_verbs_routes *routes, const struct weft_qp_address *to,
		  const struct ibv_ah_attr *path, struct weft_verbs_route **created)
{
	uint64_t key = port_key(to->gid, to->lid);
	struct weft_verbs_route *route = weft_calloc(1, sizeof(*route));
	struct weft_route_maker *maker = weft_calloc(1, sizeof(*maker));
	int err = -FI_ENOMEM;

	if (route && maker) {
		maker->pd = routes->nic->pd;
		maker->path = *path;
		maker->deadline = weft_now() + routes->patience;
		err = weft_thread_start(&maker->thread, make, maker);
	}
	if (err) {
		free(route);
		free(maker);
		return err;
	}
	routes->makers++;
	route->maker = maker;
	route->lid = to->lid;
	memcpy(route->gid, to->gid, sizeof(to->gid));
	weft_list_init(&route->node);
	/* One that is not listed works, and is only not shared. */
	route->listed =
		!weft_map_get(&routes->by_port, key) && !weft_map_put(&routes->by_port, key, route);
	*created = route;
	return 0;
}

/* Its users may have stopped asking, so its thread may have failed unseen. */
static struct weft_verbs_route *find(struct weft_verbs_routes *routes,
				     const struct weft_qp_address *to)
{
	struct weft_verbs_route *route = weft_map_get(&routes->by_port, port_key(to->gid, to->lid));

	if (!leads_to(route, to))
		return NULL;
	settle(routes, route, false);
	return route->listed ? route : NULL;
}

int weft_verbs_route_get(struct weft_verbs_routes *routes, const struct weft_qp_address *to,
			 struct weft_verbs_route **route)
{
	struct ibv_ah_attr path;
	int err = weft_path_choose(&routes->nic->port, to, &path);

	if (err)
		return err;
	if (!leads_to(*route, to)) {
		struct weft_verbs_route *found = find(routes, to);

		if (!found)
			err = routes->makers < MAKERS_MAX ? create(routes, to, &path, &found) :
							    -FI_EAGAIN;
		if (err)
			return err;
		weft_verbs_route_put(routes, route);
		weft_list_remove(&found->node);
		found->users++;
		*route = found;
	}
	if (!settle(routes, *route, false))
		return -FI_EAGAIN;
	err = (*route)->error;
	if (err)
		weft_verbs_route_put(routes, route);
	return err;
}

void weft_verbs_route_put(struct weft_verbs_routes *routes, struct weft_verbs_route **route)
{
	if (*route && !--(*route)->users)
		weft_list_add_tail(&routes->unused, &(*route)->node);
	*route = NULL;
}

static void sweep(struct weft_verbs_routes *routes, uint64_t completed, bool wait)
{
	struct weft_verbs_route *route, *next;

	weft_list_for_each_safe(route, next, &routes->unused, node) {
		if (!settle(routes, route, wait) || route->last_send > completed)
			continue;
		unlist(routes, route);
		weft_list_remove(&route->node);
		if (route->handle)
			ibv_destroy_ah(route->handle);
		free(route);
	}
}

void weft_verbs_routes_sweep(struct weft_verbs_routes *routes, uint64_t completed)
{
	sweep(routes, completed, false);
}

void weft_verbs_routes_open(struct weft_verbs_routes *routes, struct weft_nic *nic,
			    struct weft_stats *stats, uint64_t patience)
{
	*routes = (struct weft_verbs_routes){ .nic = nic, .stats = stats, .patience = patience };
	weft_list_init(&routes->unused);
}

void weft_verbs_routes_close(struct weft_verbs_routes *routes)
{
	sweep(routes, UINT64_MAX, true);
	weft_map_clear(&routes->by_port);
}
