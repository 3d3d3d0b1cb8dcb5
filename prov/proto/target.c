#include <weft/base/iov.h>
#include "receive.h"
#include "target.h"

_Static_assert(WEFT_FETCH_ATOMIC - WEFT_ATOMIC == WEFT_FAMILY_FETCH &&
		       WEFT_COMPARE_ATOMIC - WEFT_ATOMIC == WEFT_FAMILY_COMPARE,
	       "verbs map onto families");

static WEFT_COLD bool is_mapped(const struct weft_target *target, bool write, size_t offset,
				size_t length)
{
	struct iovec parts[WEFT_IOV_MAX];
	const struct iovec *iov = offset ? parts : target->iov;
	size_t count = offset ? weft_iov_slice(parts, target->iov, offset, length) : target->count;

	for (size_t i = 0; i < count; i++) {
		if (!weft_mapping_probe(iov[i].iov_base, iov[i].iov_len, write))
			return false;
	}
	return true;
}

enum weft_status weft_target_resolve(struct weft_target *target, struct weft_transport *transport,
				     const struct weft_range *ranges, size_t count, uint64_t access,
				     size_t offset, size_t length)
{
	bool sparse = false;

	target->transport = transport;
	target->count = count;
	for (size_t i = 0; i < count; i++) {
		struct weft_region *region = weft_region_lookup(transport, ranges[i].key);

		if (unlikely(!region))
			return WEFT_NO_KEY;
		if (unlikely((region->attr.access & access) != access))
			return WEFT_NO_RIGHT;
		if (unlikely(!weft_within(ranges[i].address, ranges[i].length, region->attr.origin,
					  region->attr.length)))
			return WEFT_OUT_OF_RANGE;
		/* The base may be NULL, so this is no pointer arithmetic. */
		target->iov[i].iov_base = (void *)((uintptr_t)region->attr.base +
						   (ranges[i].address - region->attr.origin));
		target->iov[i].iov_len = ranges[i].length;
		target->regions[i] = region;
		sparse |= weft_region_mapping(region) == WEFT_MAPPING_SPARSE;
	}
	if (unlikely(sparse) && !is_mapped(target, access & FI_REMOTE_WRITE, offset, length))
		return WEFT_UNMAPPED;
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
	struct weft_transport *transport = target->transport;

	if (!length)
		return WEFT_OK;
	update->stats = &transport->stats;
	for (size_t i = weft_iov_seek(target->iov, &offset); length; i++, offset = 0) {
		struct weft_region *region = target->regions[i];
		enum weft_mapping mapping = load_relaxed(&region->mapping);
		size_t part = weft_min(length, target->iov[i].iov_len - offset);

		if (!part)
			continue;
		update->shared = mapping != WEFT_MAPPING_PRIVATE;
		update->writable =
			mapping != WEFT_MAPPING_SPARSE && region->attr.access & FI_REMOTE_WRITE;
		if (unlikely(update->shared && transport->space->policy == WEFT_ATOMICS_NIC) &&
		    !atomic_load(&region->loan_considered))
			lend_shared(region, &transport->stats);
		update->target = (char *)target->iov[i].iov_base + offset;
		update->count = part == update->size ? 1 : part / update->size;
		weft_lending_note_work(&region->lending, update->size, update->count);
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
			enum weft_verb verb, uint64_t access, const uint64_t *data)
{
	struct weft_port *port = peer->port;
	bool writes = weft_verb_event(verb) == WEFT_EVENT_WRITE;

	if (data) {
		struct weft_completion completion = {
			.flags = FI_REMOTE_CQ_DATA | (writes ? FI_REMOTE_WRITE : FI_REMOTE_READ) |
				 (weft_verb_is_atomic(verb) ? FI_ATOMIC : FI_RMA),
			.data = *data,
			.source = weft_sender_address(port, peer->channel.name_id,
						      &peer->channel.name),
		};

		for (size_t i = 0; i < target->count; i++)
			completion.length += target->iov[i].iov_len;
		weft_sink_push(&port->sinks[WEFT_RX], &completion);
	}
	if (access & FI_REMOTE_WRITE)
		count_regions(target);
	weft_count_event(port, writes ? WEFT_EVENT_REMOTE_WRITE : WEFT_EVENT_REMOTE_READ, NULL,
			 false);
}
