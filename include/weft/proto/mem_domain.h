/*
 * What the endpoints of one domain share: its device, its regions and its counters.
 *
 * Ownership: the domain's, and closed after its regions and workers.
 * Locking: any thread may call these.
 */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/stats.h>
#include <weft/link/rails.h>
#include <weft/proto/request.h>

struct weft_counter;
struct weft_region;
struct weft_secret;
struct weft_mem_domain;

struct weft_region_attr {
	void *base;
	size_t length;
	uint64_t origin; /* the remote address of base: 0, or base itself under FI_MR_VIRT_ADDR */
	uint64_t access; /* as in fi_mr_reg */
	uint64_t key;	 /* unused, and free to repeat, without remote access */
	/* Only endpoints with this one reach it; NULL for all. It outlives the region. */
	const struct weft_secret *auth_key;
};

/*
 * A device that fails to open costs only its links. A program that remaps may change the pages under
 * an open region, so its regions are reached by address alone. The settings outlive it.
 */
int weft_md_open(const struct weft_rail *rails, unsigned int rail_count,
		 const struct weft_settings *settings, bool remaps,
		 struct weft_mem_domain **opened);
void weft_md_close(struct weft_mem_domain *md);
/* Overwrites stats with the sums over all workers, closed ones too. */
void weft_md_stats(struct weft_mem_domain *md, struct weft_stats *stats);
/* Shows the domain to `weft top`, from before its first worker until after its last. A shortage only hides it. */
void weft_snapshots_start(struct weft_mem_domain *md, const char *domain);
void weft_snapshots_stop(struct weft_mem_domain *md);

/* -FI_ENOKEY for a key in use. */
int weft_region_open(struct weft_mem_domain *md, const struct weft_region_attr *attr,
		     struct weft_region **opened);
/*
 * After 0 no peer touches the memory, or the counter. -FI_EBUSY if one may still do so when the timeout
 * is up: the region then takes no new access, keeps its key, and has to be closed again.
 */
int weft_region_close(struct weft_region *region);
/*
 * Counts remote operations that modify the region. -FI_EINVAL if it has a counter already, and
 * -FI_EBUSY if a peer could not be told within the timeout. It may be counted on until the return.
 */
int weft_region_bind(struct weft_region *region, struct weft_counter *counter);

/* Copies its source and compare bytes, and has it refer to the copy. */
void weft_request_keep(struct weft_request *request, char *copy);
/* For a program that remaps: whether there are pages behind the first bytes that have a descriptor. */
bool weft_buffers_are_mapped(const struct weft_buffers *buffers, size_t length, bool write);

static inline bool weft_request_is_mapped(const struct weft_request *request)
{
	return weft_buffers_are_mapped(&request->source, request->length, false) &&
	       weft_buffers_are_mapped(&request->compare, request->length, false) &&
	       weft_buffers_are_mapped(&request->result, request->length, true);
}
