#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "proto/msg/rxq.h"
#include "target.h"

_Static_assert(WEFT_OP_FETCH - WEFT_OP_ATOMIC == WEFT_FAMILY_FETCH &&
		       WEFT_OP_COMPARE - WEFT_OP_ATOMIC == WEFT_FAMILY_COMPARE,
	       "verbs map onto families");

enum weft_status weft_target_find(struct weft_target *target, const struct weft_ep_state *ep,
				  const struct weft_range *ranges, size_t count, uint64_t access)
{
	struct weft_worker *worker = ep->worker;

	/* Such an endpoint does not even tell which keys there are. */
	if (unlikely((ep->attr.caps & access) != access))
		return WEFT_NO_RIGHT;
	target->worker = worker;
	target->count = count;
	target->length = 0;
	target->sparse = false;
	for (size_t i = 0; i < count; i++) {
		struct weft_region *region = weft_region_lookup(worker, ranges[i].key);

		if (unlikely(!region))
			return WEFT_NO_KEY;
		if (unlikely(!weft_access_is_allowed(ep, region, access)))
			return WEFT_NO_RIGHT;
		if (unlikely(!weft_within(ranges[i].address, ranges[i].length, region->attr.origin,
					  region->attr.length)))
			return WEFT_OUT_OF_RANGE;
		/* The base may be NULL, so this is no pointer arithmetic. */
		target->iov[i].iov_base = (void *)((uintptr_t)region->attr.base +
						   (ranges[i].address - region->attr.origin));
		target->iov[i].iov_len = ranges[i].length;
		target->regions[i] = region;
		target->length += ranges[i].length;
		target->sparse |= weft_region_mapping(region) == WEFT_VMA_SPARSE;
	}
	return WEFT_OK;
}

/* The first part answers for the whole, so that a hole which is there already spoils nothing. */
static bool is_mapped(const struct weft_target *target, size_t offset, size_t length, bool write)
{
	return weft_vma_probe_list(target->iov, offset, offset ? length : target->length, write);
}

static bool lies_in_one_page(const struct weft_target *target)
{
	size_t page = (size_t)getpagesize();

	return target->count == 1 &&
	       (uintptr_t)target->iov->iov_base % page + target->length <= page;
}

static enum weft_status copy_sparse(const struct weft_target *target, size_t offset, void *bytes,
				    size_t length, bool write)
{
	pid_t pid = target->worker->md->pid;

	if (write && !offset && !lies_in_one_page(target) && !is_mapped(target, 0, length, true))
		return WEFT_UNMAPPED;
	return weft_vma_copy(pid, target->iov, offset, bytes, length, write) ? WEFT_OK :
									       WEFT_UNMAPPED;
}

enum weft_status weft_target_write(const struct weft_target *target, size_t offset,
				   const void *bytes, size_t length)
{
	if (target->sparse)
		return copy_sparse(target, offset, (void *)bytes, length, true);
	weft_iov_scatter(target->iov, offset, bytes, length);
	return WEFT_OK;
}

enum weft_status weft_target_read(const struct weft_target *target, size_t offset, void *bytes,
				  size_t length)
{
	struct iovec parts[WEFT_IOV_MAX];

	if (target->sparse)
		return copy_sparse(target, offset, bytes, length, false);
	weft_iov_gather(bytes, parts, weft_iov_slice(parts, target->iov, offset, length));
	return WEFT_OK;
}

char *weft_target_results(struct weft_worker *worker)
{
	if (unlikely(!worker->results))
		worker->results = weft_alloc_lines(WEFT_PAYLOAD_MAX);
	return worker->results;
}

enum weft_status weft_target_stage(struct weft_target *target, size_t offset, size_t length)
{
	char *copy = weft_target_results(target->worker);
	enum weft_status status =
		copy ? weft_target_read(target, offset, copy, length) : WEFT_NO_MEMORY;

	target->iov[0] = (struct iovec){ NULL, offset };
	target->iov[1] = (struct iovec){ copy, length };
	return status;
}

static WEFT_COLD uint32_t latch_for(struct weft_region *region, const struct iovec *range)
{
	enum weft_vma_kind mapping = load_relaxed(&region->mapping);

	if (mapping == WEFT_VMA_SPARSE)
		return weft_vma_latch(range->iov_base, range->iov_len);
	if (!load_relaxed(&region->latch))
		store_relaxed(&region->latch,
			      weft_vma_latch(region->attr.base, region->attr.length));
	return load_relaxed(&region->latch);
}

enum weft_status weft_target_latch(struct weft_target *target, size_t size)
{
	uint32_t latch = 0;
	int err;

	for (size_t i = 0; i < target->count; i++) {
		struct weft_region *region = target->regions[i];

		if (unlikely(weft_needs_latch(target->iov[i].iov_base, size)) &&
		    load_relaxed(&region->mapping) != WEFT_VMA_PRIVATE)
			latch = weft_latch_join(latch, latch_for(region, &target->iov[i]));
	}
	err = latch ? weft_latch_take(latch, target->worker->links.config.timeout) : 0;
	target->latched = latch && !err;
	if (err)
		return err == -FI_EAGAIN ? WEFT_LATCHED : WEFT_ARBITER_FAILED;
	return WEFT_OK;
}

/* Under FI_WEFT_ATOMICS=nic every owner of shared memory uses the NIC, from its first atomic on. */
static WEFT_COLD void lend_shared(struct weft_region *region, struct weft_stats *stats)
{
	weft_region_lend(region, stats);
	atomic_store(&region->loan_considered, true);
}

enum weft_status weft_target_update(const struct weft_target *target, struct weft_update *update,
				    size_t offset, size_t length)
{
	struct weft_worker *worker = target->worker;

	if (!length)
		return WEFT_OK;
	/* No system call does these, so the look before has to do. */
	if (target->sparse && !is_mapped(target, offset, length, update->op != FI_ATOMIC_READ))
		return WEFT_UNMAPPED;
	update->stats = &worker->stats;
	for (size_t i = weft_iov_seek(target->iov, &offset); length; i++, offset = 0) {
		struct weft_region *region = target->regions[i];
		enum weft_vma_kind mapping = load_relaxed(&region->mapping);
		size_t part = weft_min(length, target->iov[i].iov_len - offset);

		if (!part)
			continue;
		update->shared = mapping != WEFT_VMA_PRIVATE;
		update->writable =
			mapping != WEFT_VMA_SPARSE && region->attr.access & FI_REMOTE_WRITE;
		if (unlikely(update->shared && worker->md->policy == WEFT_ATOMICS_NIC) &&
		    !atomic_load(&region->loan_considered))
			lend_shared(region, &worker->stats);
		update->target = (char *)target->iov[i].iov_base + offset;
		update->count = part == update->size ? 1 : part / update->size;
		weft_loan_note_work(&region->policy, update->size, update->count);
		if (unlikely(weft_arbiter_apply(update)))
			return WEFT_ARBITER_FAILED;
		length -= part;
	}
	return WEFT_OK;
}

static inline void count_regions(const struct weft_target *target)
{
	struct weft_counter *counters[WEFT_IOV_MAX];

	for (size_t i = 0; i < target->count; i++) {
		size_t first = 0;

		counters[i] = atomic_load(&target->regions[i]->counter);
		while (counters[first] != counters[i])
			first++;
		if (counters[i] && first == i)
			weft_counter_count(counters[i], false);
	}
}

void weft_target_report(const struct weft_target *target, struct weft_peer *peer,
			enum weft_opcode opcode, uint64_t access, const uint64_t *data)
{
	struct weft_ep_state *ep = peer->ep;
	bool writes = weft_opcode_event(opcode) == WEFT_EVENT_WRITE;

	if (data) {
		struct weft_completion completion = {
			.flags = FI_REMOTE_CQ_DATA | (writes ? FI_REMOTE_WRITE : FI_REMOTE_READ) |
				 (weft_opcode_is_atomic(opcode) ? FI_ATOMIC : FI_RMA),
			.length = target->length,
			.data = *data,
			.source =
				weft_sender_address(ep, peer->channel.name_id, &peer->channel.name),
		};

		weft_cq_push(&ep->cqs[WEFT_RX], &completion);
	}
	if (access & FI_REMOTE_WRITE)
		count_regions(target);
	weft_count_event(ep, writes ? WEFT_EVENT_REMOTE_WRITE : WEFT_EVENT_REMOTE_READ, 0, false);
}
