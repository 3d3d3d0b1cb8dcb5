/*
 * For a link that carries a message in fragments. Their payload goes straight to its place, while
 * the protocols name one. Only the header, and what has no place, is collected here.
 */
#pragma once

#include <weft/base/freelist.h>
#include <weft/link/channel.h>

/* A connection has one while a message is incomplete, and else NULL. */
struct weft_reassembly {
	size_t missing;
	size_t kept;
	bool placing;
	_Alignas(8) char bytes[];
};

static inline struct weft_freelist weft_reassembly_pool(size_t max_payload)
{
	return (struct weft_freelist){
		.size = sizeof(struct weft_reassembly) + WEFT_HDR_MAX + max_payload, .max_count = 16
	};
}

/*
 * The last fragment delivers the message. These two give false for a fragment that is out of place,
 * or of a wrong length. The first has at least WEFT_HDR_MAX bytes, and less than the total.
 */
bool weft_reassembly_start(struct weft_reassembly **slot, struct weft_freelist *pool,
			   struct weft_channel *channel, const char *bytes, size_t length,
			   size_t total);
bool weft_reassembly_add(struct weft_reassembly **slot, struct weft_freelist *pool,
			 struct weft_channel *channel, const char *bytes, size_t length);
/* For a connection that stops: leaves an incomplete message to the channel. */
void weft_reassembly_stop(struct weft_reassembly **slot, struct weft_freelist *pool,
			  struct weft_channel *channel);
