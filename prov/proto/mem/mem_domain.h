/* A memory domain as the protocols see it. */
#pragma once

#include <pthread.h>
#include <weft/base/list.h>
#include <weft/base/lock.h>
#include <weft/base/map.h>
#include <weft/link/nic.h>
#include <weft/proto/mem_domain.h>

/* late_pin.c's state. */
struct weft_late_pins {
	struct weft_list queue;
	struct weft_region *current;
	pthread_t thread;
	bool running, joinable;
};

struct weft_mem_domain {
	struct weft_rails rails;
	/* A rail's are set as it opens, so before any worker has a link on it. */
	struct weft_nic *nics[WEFT_RAILS_MAX];		   /* or NULL */
	struct weft_pin_cache *pin_caches[WEFT_RAILS_MAX]; /* one for each of those */
	bool has_windows[WEFT_RAILS_MAX], windows_leak[WEFT_RAILS_MAX];
	bool remaps;
	pid_t pid;
	unsigned int links;
	enum weft_atomics_policy policy;
	/* The program updates the same words itself between its calls, so nothing else may then. */
	bool atomics_in_calls;
	enum weft_single_copy single_copy;
	size_t unexpected_limit;
	uint64_t timeout;
	unsigned int max_qps;

	/* Guards the next three. It is taken before any worker's lock. */
	pthread_mutex_t mutex;
	struct weft_list workers;
	struct weft_map started; /* the same, by their address */
	struct weft_stats stats; /* its own, and those of closed workers */
	/* A worker comes and goes under this too, so readers need not wait for one who has the mutex. */
	pthread_mutex_t list_lock;
	struct weft_publisher *publisher; /* or NULL */

	/* A leaf, for the table, late pins, a region's finders and closing, and the workers' loan queries. */
	struct weft_lock lock;
	struct weft_map regions;
	struct weft_late_pins late_pins;
};
