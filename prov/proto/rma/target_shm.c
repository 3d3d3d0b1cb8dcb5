#include "proto/core/op.h"
#include "target.h"
#include "target_shm.h"

static bool is_readable(struct weft_peer *peer, const struct weft_neighbour_range *part,
			size_t length)
{
	const struct weft_op *op = weft_op_find(peer, (uint32_t)part->name);
	const struct weft_buffers *source = op ? &op->request.source : NULL;

	return op && op->is.readable && source->count == 1 &&
	       weft_within(part->address, length, (uintptr_t)source->iov->iov_base,
			   source->iov->iov_len);
}

static bool may_copy(struct weft_channel *channel, const struct weft_neighbour_range *part,
		     size_t length, bool write)
{
	uint64_t access = weft_access_needed(write ? WEFT_OP_WRITE : WEFT_OP_READ, 0);
	struct weft_peer *peer = weft_peer_of(channel);
	const struct weft_region *region = NULL;

	if (part->offered)
		return !write && is_readable(peer, part, length);
	if (weft_map_get(&peer->active->rma.exports, part->name))
		region = weft_target_region(weft_worker_of(peer), part->name);
	return region && !weft_target_check(peer->ep, region,
					    part->address - (uintptr_t)region->attr.base +
						    region->attr.origin,
					    length, access);
}

void weft_shm_expose(struct weft_peer *peer)
{
	weft_neighbour_share_copies(peer->channel.conn, may_copy);
	/* It has come while the endpoint is closing. */
	if (unlikely(peer->ep->quiesced))
		weft_conn_quiesce(peer->channel.conn);
}
