/*
 * What the endpoints of one domain share: its device, its regions and its counters.
 *
 * Ownership: the domain's, and closed after its regions and transports.
 * Locking: any thread may call these.
 */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/stats.h>
#include <weft/link/site.h>

struct weft_counter;
struct weft_region;
struct weft_space;

struct weft_region_attr {
	void *base;
	size_t length;
	uint64_t origin; /* the remote address of base: 0, or base itself under FI_MR_VIRT_ADDR */
	uint64_t access; /* as in fi_mr_reg */
	uint64_t key;	 /* unused, and free to repeat, without remote access */
};

/* A device that fails to open costs only its links. */
int weft_space_open(const struct weft_site *site, const struct weft_settings *settings,
		    struct weft_space **opened);
void weft_space_close(struct weft_space *space);
/* Overwrites stats with the sums over all transports, closed ones too. */
void weft_space_stats(struct weft_space *space, struct weft_stats *stats);

/* -FI_ENOKEY for a key in use. */
int weft_region_open(struct weft_space *space, const struct weft_region_attr *attr,
		     struct weft_region **opened);
/* On return no peer touches the memory, or the counter. */
void weft_region_close(struct weft_region *region);
/* Counts remote operations that modify the region; -FI_EINVAL if it has a counter already. */
int weft_region_bind(struct weft_region *region, struct weft_counter *counter);
