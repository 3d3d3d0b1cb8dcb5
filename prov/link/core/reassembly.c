#include <weft/base/iov.h>
#include "link_impl.h"
#include "reassembly.h"

/* The place is asked for again for each fragment, since the lock may have been dropped. */
static bool find_place(struct weft_reassembly *message, struct weft_channel *channel,
		       struct weft_recv_iov *place)
{
	return !channel->error &&
	       channel->set->events->get_recv_iov(channel, message->bytes,
						  message->kept + message->missing, place);
}

/* Once anything is kept behind the header, so is all that follows. */
static void take(struct weft_reassembly *message, struct weft_channel *channel,
		 const struct weft_recv_iov *place, const char *bytes, size_t length)
{
	message->missing -= length;
	if (!message->placing) {
		memcpy(message->bytes + message->kept, bytes, length);
		message->kept += length;
		return;
	}
	weft_iov_scatter(place->pieces, 0, bytes, length);
	weft_channel_recv_advance(channel, message->bytes, length);
	weft_stats_add(channel->set->stats, WEFT_STAT_bytes_in_place, length);
}

bool weft_reassembly_start(struct weft_reassembly **slot, struct weft_freelist *pool,
			   struct weft_channel *channel, const char *bytes, size_t length,
			   size_t total)
{
	struct weft_reassembly *message;
	struct weft_recv_iov place;

	if (*slot || length < WEFT_HDR_MAX || length >= total ||
	    total > pool->size - sizeof(*message))
		return false;
	*slot = message = weft_freelist_get(pool);
	if (unlikely(!message)) {
		weft_channel_fail(channel, FI_ENOMEM, "no memory for a message");
		return true;
	}
	memcpy(message->bytes, bytes, WEFT_HDR_MAX);
	message->kept = 0;
	message->missing = total;
	message->placing = find_place(message, channel, &place);
	message->kept = message->placing ? place.hdr_length : WEFT_HDR_MAX;
	message->missing -= message->kept;
	take(message, channel, &place, bytes + message->kept, length - message->kept);
	return true;
}

bool weft_reassembly_add(struct weft_reassembly **slot, struct weft_freelist *pool,
			 struct weft_channel *channel, const char *bytes, size_t length)
{
	struct weft_reassembly *message = *slot;
	struct weft_recv_iov place;

	if (!message || length > message->missing)
		return false;
	message->placing = message->placing && find_place(message, channel, &place);
	take(message, channel, &place, bytes, length);
	if (message->missing)
		return true;
	*slot = NULL;
	weft_channel_deliver(channel, message->bytes, message->kept);
	weft_freelist_put(pool, message);
	return true;
}

void weft_reassembly_stop(struct weft_reassembly **slot, struct weft_freelist *pool,
			  struct weft_channel *channel)
{
	struct weft_reassembly *message = *slot;

	if (!message)
		return;
	*slot = NULL;
	weft_channel_keep_partial(channel, message->bytes, message->kept, message->missing);
	weft_freelist_put(pool, message);
}
