/*
 * This side's memory as the target of an access. Every byte that the CPU reads or writes for an
 * initiator, this worker included, is checked and reached through here.
 */
#pragma once

#include "proto/atomic/arbiter.h"
#include "proto/atomic/latch.h"
#include "proto/atomic/loan.h"

/* Valid until the lock is dropped. */
struct weft_target {
	struct weft_worker *worker;
	size_t length;
	bool sparse; /* some of its pages may be missing, so only the calls below touch it */
	bool latched;
	struct weft_buffers buffers;
};

WEFT_COLD struct weft_region *weft_target_region_slow(struct weft_worker *worker, uint64_t key);
/* The worker no longer finds a region that is closing. */
void weft_target_forget_region(struct weft_worker *worker, const struct weft_region *region);
/*
 * Checks all of an operation's ranges, so that one bad range keeps the others untouched. The access
 * is a weft_access_needed().
 */
enum weft_status weft_target_find(struct weft_target *target, const struct weft_ep_state *ep,
				  const struct weft_range *ranges, size_t count, uint64_t access);
enum weft_status weft_target_write(const struct weft_target *target, size_t offset,
				   const void *bytes, size_t length);
enum weft_status weft_target_read(const struct weft_target *target, size_t offset, void *bytes,
				  size_t length);
/* For a link, which would not survive a hole: leaves a list in which that one fragment is a copy. */
enum weft_status weft_target_stage(struct weft_target *target, size_t offset, size_t length);
/* Room for one fragment on its way into a reply. NULL without memory. */
char *weft_target_results(struct weft_worker *worker);
/* These two go around an update of elements of that size. The first may give WEFT_LATCHED. */
enum weft_status weft_target_latch(struct weft_target *target, size_t size, size_t offset,
				   size_t length);

static inline void weft_target_unlatch(const struct weft_target *target)
{
	if (unlikely(target->latched))
		weft_latch_drop();
}

/* The update has all but its target, its count and what concerns the memory. */
enum weft_status weft_target_update(const struct weft_target *target, struct weft_update *update,
				    size_t offset, size_t length);
/* Counts a finished access. With data it also gives an entry, which the caller has reserved. */
void weft_target_report(const struct weft_target *target, struct weft_peer *peer,
			enum weft_opcode opcode, uint64_t access, const uint64_t *data);

/* Valid until the lock is dropped. NULL for a key that is not in use. */
static inline struct weft_region *weft_target_region(struct weft_worker *worker, uint64_t key)
{
	return weft_map_get_cached(&worker->rma.regions, key) ?:
								weft_target_region_slow(worker, key);
}

/* The capabilities that the endpoint must have. The region must have the remote rights among them. */
static inline uint64_t weft_access_needed(enum weft_opcode opcode, unsigned int op)
{
	uint64_t class = weft_opcode_is_atomic(opcode) ? FI_ATOMIC : FI_RMA;

	if (opcode == WEFT_OP_WRITE || opcode == WEFT_OP_ATOMIC)
		return class | FI_REMOTE_WRITE;
	if (opcode == WEFT_OP_READ || op == FI_ATOMIC_READ)
		return class | FI_REMOTE_READ;
	return class | FI_REMOTE_READ | FI_REMOTE_WRITE;
}

/*
 * The one check of a target's rights and bounds. What a NIC or a neighbour may do without asking is
 * checked here too, when its rkey is given.
 */
static inline enum weft_status weft_target_check(const struct weft_ep_state *ep,
						 const struct weft_region *region, uint64_t address,
						 size_t length, uint64_t access)
{
	if (unlikely(!region))
		return WEFT_NO_KEY;
	if (unlikely((ep->attr.caps & (region->attr.access | FI_RMA | FI_ATOMIC) & access) !=
		     access))
		return WEFT_NO_RIGHT;
	if (unlikely(!weft_within(address, length, region->attr.origin, region->attr.length)))
		return WEFT_OUT_OF_RANGE;
	return WEFT_OK;
}

static inline void weft_target_count(struct weft_ep_state *ep, enum weft_opcode opcode)
{
	bool writes = weft_opcode_event(opcode) == WEFT_EVENT_WRITE;

	weft_count_event(ep, writes ? WEFT_EVENT_REMOTE_WRITE : WEFT_EVENT_REMOTE_READ, 0, false);
}

static inline struct weft_update weft_update_for(enum weft_opcode opcode, uint8_t datatype,
						 uint8_t op)
{
	enum weft_atomic_family family = (enum weft_atomic_family)(opcode - WEFT_OP_ATOMIC);

	return (struct weft_update){ .kernel = weft_kernel_find(family, datatype, op),
				     .datatype = datatype,
				     .op = op,
				     .size = weft_datatype_size(datatype) };
}

/*
 * The fast path past all the above, for one range that is accessed whole. It declines whatever is
 * wrong or unusual, and leaves the explanation to the general path.
 */
struct weft_resolved {
	struct weft_region *region; /* NULL if it declines */
	char *bytes;
};

WEFT_INLINE struct weft_resolved weft_resolve_small(const struct weft_peer *peer,
						    const struct weft_range *range, uint64_t access)
{
	struct weft_worker *worker = weft_worker_of(peer);
	struct weft_region *region = weft_map_get_cached(&worker->rma.regions, range->key);
	enum weft_vma_kind mapping;

	if (unlikely(weft_target_check(peer->ep, region, range->address, range->length, access)))
		return (struct weft_resolved){ 0 };
	mapping = load_relaxed(&region->mapping);
	if (unlikely(mapping != WEFT_VMA_PRIVATE) &&
	    (mapping != WEFT_VMA_SHARED || worker->md->policy == WEFT_ATOMICS_NIC))
		return (struct weft_resolved){ 0 };
	return (struct weft_resolved){ region, weft_region_at(region, range->address) };
}

WEFT_INLINE struct weft_word_result weft_resolved_update(struct weft_resolved resolved,
							 struct weft_word_update update)
{
	bool shared = load_relaxed(&resolved.region->mapping) != WEFT_VMA_PRIVATE;
	uint64_t *word = (void *)resolved.bytes;

	if (unlikely((uintptr_t)word % sizeof(*word)))
		return (struct weft_word_result){ 0 };
	weft_loan_note_work(resolved.region, sizeof(*word), 1);
	return update.swap ? weft_arbiter_swap(word, shared, update.operand, update.compare) :
			     weft_arbiter_add(word, shared, update.operand);
}

WEFT_INLINE void weft_resolved_count(struct weft_resolved resolved, struct weft_ep_state *ep,
				     enum weft_opcode opcode)
{
	struct weft_counter *counter =
		opcode == WEFT_OP_READ ? NULL : atomic_load(&resolved.region->counter);

	if (unlikely(counter))
		weft_counter_count(counter, false);
	weft_target_count(ep, opcode);
}
