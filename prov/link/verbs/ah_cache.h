/*
 * Address handles, one for each remote port. Each is made by a thread; see resolver.h.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include <weft/base/map.h>
#include <weft/base/stats.h>
#include "path.h"

struct weft_ah {
	struct ibv_ah *handle; /* NULL until it is made */
	uint64_t last_send;    /* the queue's count after the last send with it */
	uint32_t users;
	int error;
	uint8_t gid[16];
	uint16_t lid;
	uint8_t traffic_class;
	unsigned int generation;	 /* of the own port */
	bool shared;			 /* it is in by_port */
	struct weft_ah_request *request; /* NULL once its thread has been joined */
	struct weft_list node;		 /* among the unused */
};

struct weft_ah_cache {
	struct weft_nic *nic;
	struct weft_stats *stats;
	uint64_t timeout; /* for trying again to make a handle */
	uint32_t tclass;  /* of the handles that it gives from now on */
	struct weft_map by_port;
	struct weft_list unused;
	uint32_t resolvers;
};

void weft_ah_cache_open(struct weft_ah_cache *cache, struct weft_nic *nic, struct weft_stats *stats,
			uint64_t timeout);
/* None has a user, and no queue pair may still send with one. Waits for the threads. */
void weft_ah_cache_close(struct weft_ah_cache *cache);
/* Frees the unused handles whose sends are among that many completed ones. */
void weft_ah_cache_sweep(struct weft_ah_cache *cache, uint64_t completed);

/*
 * Makes *ah, which is NULL or an earlier result, lead to that port. Gives -FI_EAGAIN until its
 * handle is made.
 */
int weft_ah_get(struct weft_ah_cache *cache, const struct weft_qp_address *to, struct weft_ah **ah);
/* Leaves *ah NULL. */
void weft_ah_put(struct weft_ah_cache *cache, struct weft_ah **ah);
