/*
 * The registration cache: weft's own pins of buffers that have no descriptor. Those that it keeps
 * have local rights only. A hit is proved current as it is handed out, and memory for which
 * that cannot be done is not cached.
 *
 * Ownership: one for each NIC, shared by its domains. The bounds are the process's.
 * Locking: any thread may call these. Its locks come after a worker's.
 */
#pragma once

#include <sys/uio.h>
#include <weft/base/list.h>
#include <weft/link/pin.h>

struct weft_mem_domain;
struct weft_pin_cache;
struct weft_settings;

/* It may cover more than was asked for. */
struct weft_cached_pin {
	struct weft_pin pin;
};

/*
 * Goes with WEFT_PIN_LOCAL_WRITE. The caller proves a hit itself, by the stamps of stamp.h. What an add
 * returns needs none.
 */
#define WEFT_CACHE_STAMPS (1U << 31)

/* Memory whose pages may change while a neighbour has its address. It starts as all zeroes. */
struct weft_shared_range {
	struct weft_list node;
	const void *base;
	size_t length;
	unsigned int generation;
};

int weft_pin_cache_open(struct weft_nic *nic, const struct weft_settings *settings,
			struct weft_pin_cache **opened);
/* The domain has put all its pins. After the NIC's last domain, none is registered. */
void weft_pin_cache_close(struct weft_pin_cache *cache);

/*
 * These may be called under a worker's lock: they never register, nor wait for that.
 * The access is 0, WEFT_PIN_LOCAL_WRITE or WEFT_PIN_BIND.
 */

/* A hit, with a reference; or NULL. Proving a hit takes one to three system calls, and may read the buffer. */
struct weft_cached_pin *weft_pin_cache_find(struct weft_mem_domain *md, unsigned int rail,
					    const void *base, size_t length, unsigned int access);
/*
 * Once for an operation that missed. Notes that the buffer was seen, and says whether it is being
 * reused, or else whether pinning it once is cheaper than copying it. It overlaps if the wire has
 * other bytes to move while it is pinned.
 */
bool weft_pin_cache_is_worth(struct weft_mem_domain *md, unsigned int rail, const void *base,
			     size_t length, unsigned int access, bool overlaps);
bool weft_pin_cache_is_worth_once(struct weft_mem_domain *md, unsigned int rail, size_t length,
				  bool overlaps);
/* Whether an add would now try to keep its pin for later uses. */
bool weft_pin_cache_would_keep(struct weft_mem_domain *md, unsigned int rail, const void *base,
			       size_t length, unsigned int access);
/*
 * What this leaves to deregister is collected soon, by the next add or by the service thread. Only a
 * pin whose key a peer may have is deregistered at once.
 */
void weft_pin_cache_put(struct weft_cached_pin *pin);
/* Stamps have shown that it is stale. It still has to be put. */
void weft_pin_cache_refute(struct weft_cached_pin *pin);

/* Before a neighbour learns the address of memory whose pages will not change while it has that. */
void weft_pin_cache_share(const void *base, size_t length);
/* The same where they may. It can be repeated, and lasts until the next call. */
void weft_pin_cache_share_always(struct weft_shared_range *shared, const void *base, size_t length);
void weft_pin_cache_unshare(struct weft_shared_range *shared);

/* These deregister, so no worker's lock should be held. */

/* Memory that cannot be cached gets a pin for this one use. NULL if it has to be copied. */
struct weft_cached_pin *weft_pin_cache_add(struct weft_mem_domain *md, unsigned int rail,
					   const void *base, size_t length, unsigned int access);
/* For one use of a whole buffer or a piece. Only this may ask for WEFT_PIN_REMOTE_READ. */
struct weft_cached_pin *weft_pin_cache_add_once(struct weft_mem_domain *md, unsigned int rail,
						struct iovec piece, size_t whole,
						unsigned int access);
/* Deregisters every pin that is not in use, on all NICs. Returns whether there was one. */
bool weft_pin_cache_shrink(void);
