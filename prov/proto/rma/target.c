#include <unistd.h>
#include <weft/base/alloc.h>
#include "proto/atomic/region_latch.h"
#include "proto/core/av_cache.h"
#include "target.h"

_Static_assert(WEFT_OP_FETCH - WEFT_OP_ATOMIC == WEFT_FAMILY_FETCH &&
		       WEFT_OP_COMPARE - WEFT_OP_ATOMIC == WEFT_FAMILY_COMPARE,
	       "opcodes map onto families");

struct weft_region *weft_target_region_slow(struct weft_worker *worker, uint64_t key)
{
	struct weft_region *region =
		weft_region_find(worker->md, worker, key, weft_cm_secret(&worker->links));

	/* Without memory for that, the next access looks again. */
	if (region)
		weft_map_put(&worker->rma.regions, key, region);
	return region;
}

void weft_target_forget_region(struct weft_worker *worker, const struct weft_region *region)
{
	weft_map_remove(&worker->rma.regions, region->attr.key);
}

enum weft_status weft_target_find(struct weft_target *target, const struct weft_ep_state *ep,
				  const struct weft_range *ranges, size_t count, uint64_t access)
{
	struct weft_worker *worker = ep->worker;

	/* Such an endpoint does not even tell which keys there are. */
	if (unlikely((ep->attr.caps & access) != access))
		return WEFT_NO_RIGHT;
	target->worker = worker;
	target->buffers.count = count;
	target->length = 0;
	target->sparse = false;
	for (size_t i = 0; i < count; i++) {
		struct weft_region *region = weft_target_region(worker, ranges[i].key);
		enum weft_status status =
			weft_target_check(ep, region, ranges[i].address, ranges[i].length, access);

		if (unlikely(status))
			return status;
		target->buffers.iov[i] = (struct iovec){ weft_region_at(region, ranges[i].address),
							 ranges[i].length };
		target->buffers.region[i] = region;
		target->length += ranges[i].length;
		target->sparse |= weft_region_mapping(region) == WEFT_VMA_SPARSE;
	}
	return WEFT_OK;
}

/* The first part answers for the whole, so that a hole which is there already spoils nothing. */
static bool is_mapped(const struct weft_target *target, size_t offset, size_t length, bool write)
{
	return weft_vma_probe_list(target->buffers.iov, offset, offset ? length : target->length,
				   write);
}

static bool lies_in_one_page(const struct weft_target *target)
{
	size_t page = (size_t)getpagesize();

	return target->buffers.count == 1 &&
	       (uintptr_t)target->buffers.iov->iov_base % page + target->length <= page;
}

static enum weft_status copy_sparse(const struct weft_target *target, size_t offset, void *bytes,
				    size_t length, bool write)
{
	pid_t pid = target->worker->md->pid;

	if (write && !offset && !lies_in_one_page(target) && !is_mapped(target, 0, length, true))
		return WEFT_UNMAPPED;
	return weft_vma_copy(pid, target->buffers.iov, offset, bytes, length, write) ?
		       WEFT_OK :
		       WEFT_UNMAPPED;
}

enum weft_status weft_target_write(const struct weft_target *target, size_t offset,
				   const void *bytes, size_t length)
{
	if (target->sparse)
		return copy_sparse(target, offset, (void *)bytes, length, true);
	weft_buffers_write(&target->buffers, offset, bytes, length);
	return WEFT_OK;
}

enum weft_status weft_target_read(const struct weft_target *target, size_t offset, void *bytes,
				  size_t length)
{
	if (target->sparse)
		return copy_sparse(target, offset, bytes, length, false);
	weft_buffers_read(bytes, &target->buffers, offset, length);
	return WEFT_OK;
}

char *weft_target_results(struct weft_worker *worker)
{
	if (unlikely(!worker->rma.results))
		worker->rma.results = weft_alloc_lines(WEFT_PAYLOAD_MAX);
	return worker->rma.results;
}

enum weft_status weft_target_stage(struct weft_target *target, size_t offset, size_t length)
{
	char *copy = weft_target_results(target->worker);
	enum weft_status status =
		copy ? weft_target_read(target, offset, copy, length) : WEFT_NO_MEMORY;

	target->buffers.iov[0] = (struct iovec){ NULL, offset };
	target->buffers.iov[1] = (struct iovec){ copy, length };
	return status;
}

enum weft_status weft_target_latch(struct weft_target *target, size_t size, size_t offset,
				   size_t length)
{
	struct iovec part[WEFT_IOV_MAX];
	uint32_t latch = 0;
	int err;

	for (size_t i = 0; i < target->buffers.count; i++) {
		struct weft_region *region = target->buffers.region[i];

		if (unlikely(weft_range_needs_latch(target->buffers.iov[i], size)) &&
		    load_relaxed(&region->mapping) != WEFT_VMA_PRIVATE)
			latch = weft_latch_join(latch,
						weft_region_latch(region, &target->buffers.iov[i]));
	}
	target->latched = false;
	if (likely(!latch))
		return WEFT_OK;
	err = weft_latch_take(latch, part,
			      weft_buffers_slice(part, &target->buffers, offset, length),
			      target->worker->links.config.timeout);
	target->latched = !err;
	if (err)
		return err == -FI_EAGAIN ? WEFT_LATCHED : WEFT_ARBITER_FAILED;
	return WEFT_OK;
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
	update->timeout = worker->links.config.timeout;
	for (size_t i = weft_iov_seek(target->buffers.iov, &offset); length; i++, offset = 0) {
		struct weft_region *region = target->buffers.region[i];
		enum weft_vma_kind mapping = load_relaxed(&region->mapping);
		size_t part = weft_min(length, target->buffers.iov[i].iov_len - offset);

		if (!part)
			continue;
		update->shared = mapping != WEFT_VMA_PRIVATE;
		update->writable =
			mapping != WEFT_VMA_SPARSE && region->attr.access & FI_REMOTE_WRITE;
		if (unlikely(update->shared && worker->md->policy == WEFT_ATOMICS_NIC))
			weft_loan_shared(region, &worker->stats);
		update->target = (char *)target->buffers.iov[i].iov_base + offset;
		update->count = part == update->size ? 1 : part / update->size;
		weft_loan_note_work(region, update->size, update->count);
		if (unlikely(weft_arbiter_apply(update)))
			return WEFT_ARBITER_FAILED;
		length -= part;
	}
	return WEFT_OK;
}

static inline void count_regions(const struct weft_target *target)
{
	struct weft_counter *counters[WEFT_IOV_MAX];

	for (size_t i = 0; i < target->buffers.count; i++) {
		size_t first = 0;

		counters[i] = atomic_load(&target->buffers.region[i]->counter);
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
	weft_target_count(ep, opcode);
}
