/*
 * The registration cache: weft's own pins of buffers that have no descriptor. They have local rights
 * only. A hit is proved current as it is handed out, and memory for which that cannot be done is
 * not cached.
 *
 * Ownership: one for each NIC, shared by its domains. The bounds are the process's.
 * Locking: any thread may call these. Its locks come after a worker's.
 */
#pragma once

#include <weft/link/pin.h>

struct weft_mem_domain;
struct weft_pin_cache;
struct weft_settings;

/* It may cover more than was asked for. */
struct weft_cached_pin {
	struct weft_pin pin;
};

int weft_pin_cache_open(struct weft_nic *nic, const struct weft_settings *settings,
			struct weft_pin_cache **opened);
/* The domain has put all its pins. After the NIC's last domain, none is registered. */
void weft_pin_cache_close(struct weft_pin_cache *cache);

/*
 * These three may be called under a worker's lock: they never register or deregister, nor wait for
 * either. The access is 0 or WEFT_PIN_LOCAL_WRITE, perhaps with WEFT_PIN_BIND.
 */

/* A hit, with a reference; or NULL. Proving a hit takes three or four system calls. */
struct weft_cached_pin *weft_pin_cache_find(struct weft_mem_domain *md, unsigned int rail,
					    const void *base, size_t length, unsigned int access);
/*
 * Once for an operation that missed. Notes that the buffer was seen, and says whether it is being
 * reused, or else whether pinning it once is cheaper than copying it.
 */
bool weft_pin_cache_is_worth(struct weft_mem_domain *md, unsigned int rail, const void *base,
			     size_t length);
/* What this leaves to deregister is collected soon, by the next add or by the service thread. */
void weft_pin_cache_put(struct weft_cached_pin *pin);

/* These two deregister, so no worker's lock should be held. */

/* Memory that cannot be cached gets a pin for this one use. NULL if it has to be copied. */
struct weft_cached_pin *weft_pin_cache_add(struct weft_mem_domain *md, unsigned int rail,
					   const void *base, size_t length, unsigned int access);
/* Deregisters every pin that is not in use, on all NICs. Returns whether there was one. */
bool weft_pin_cache_shrink(void);
