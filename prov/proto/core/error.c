#include <stdio.h>

#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include <weft/base/fork.h>
#include "error.h"
#include "peer.h"

struct weft_error weft_error_of(enum weft_status status)
{
	static const struct weft_error outcomes[WEFT_STATUSES] = {
		[WEFT_NO_KEY] = { FI_EKEYREJECTED, "the target has no region with that key" },
		[WEFT_OUT_OF_RANGE] = { FI_EACCES, "the range is outside the region" },
		[WEFT_NO_RIGHT] = { FI_EACCES,
				    "the region or its endpoint does not allow that access" },
		[WEFT_UNMAPPED] = { FI_EFAULT, "the target has no such memory mapped there" },
		[WEFT_ARBITER_FAILED] = { FI_EIO,
					  "the target's loopback or lock failed; some elements may have changed" },
		[WEFT_NO_MEMORY] = { FI_ENOMEM, "the target has run out of memory" },
		[WEFT_SEND_CANCELLED] = { FI_ECANCELED, "the send was cancelled" },
		[WEFT_OTHER_FLOATS] = { FI_EOPNOTSUPP, "the target has another long double" },
	};

	return outcomes[status];
}

char *weft_format_detail(const struct weft_name *peer, enum weft_link_kind link, const char *cause)
{
	char *detail = weft_malloc(WEFT_DETAIL_MAX), name[WEFT_NAME_TEXT_MAX];
	bool linked = link != WEFT_LINK_KINDS;

	if (detail)
		snprintf(detail, WEFT_DETAIL_MAX, "peer %s%s%s: %s", weft_name_text(peer, name),
			 linked ? " over " : ", no link yet", linked ? weft_link_name(link) : "",
			 cause);
	return detail;
}

const struct weft_name *weft_peer_name(const struct weft_peer *peer)
{
	return peer ? peer->ep->peer_name ?: &peer->channel.name : NULL;
}

char *weft_error_detail(const struct weft_peer *peer, struct weft_error error)
{
	const struct weft_channel *channel;

	if (!peer)
		return NULL;
	channel = &peer->channel;
	return weft_format_detail(weft_peer_name(peer),
				  channel->opened ? weft_channel_link(channel) : WEFT_LINK_KINDS,
				  error.cause);
}

/* A job whose hosts fail would otherwise print a line for each pair of its ranks. */
#define SAID_MAX 16
#define PEER_BITS (UINT64_MAX << 32)

static _Atomic uint64_t said[SAID_MAX];

/* Not 0. */
static uint64_t key_of(const struct weft_name *peer, const char *cause)
{
	uint64_t who = weft_hash((peer ? weft_name_id(peer) : 0) + weft_fork_generation()), why = 0;

	for (; cause && *cause; cause++)
		why = weft_hash(why + (unsigned char)*cause);
	return (who & PEER_BITS) | (why & ~PEER_BITS) | 1;
}

bool weft_error_was_said(const struct weft_name *peer, const char *cause)
{
	uint64_t key = key_of(peer, cause), mask = cause ? UINT64_MAX : PEER_BITS;

	for (size_t i = 0; i < SAID_MAX; i++) {
		if (said[i] && !((said[i] ^ key) & mask))
			return true;
	}
	return false;
}

static bool is_to_be_said(uint64_t key)
{
	static atomic_bool overflowed;

	for (size_t i = 0; i < SAID_MAX; i++) {
		uint64_t there = 0;

		if (atomic_compare_exchange_strong(&said[i], &there, key))
			return true;
		if (there == key)
			return false;
	}
	if (weft_log_once(&overflowed))
		weft_print_stderr("more operations have failed with no context, and are not shown");
	return false;
}

/* A cancellation is the application's own doing, and a peek that finds nothing is no failure. */
void weft_error_say(const char *what, const struct weft_name *peer, struct weft_error error)
{
	const char *cause = error.cause ?: fi_strerror(error.code);
	char name[WEFT_NAME_TEXT_MAX];

	if (error.code == FI_ECANCELED || error.code == FI_ENOMSG ||
	    !is_to_be_said(key_of(peer, cause)))
		return;
	weft_print_stderr("%s failed: %s%s%s%s (%s)", what, peer ? "peer " : "",
			  peer ? weft_name_text(peer, name) : "", peer ? ": " : "", cause,
			  fi_strerror(error.code));
}
