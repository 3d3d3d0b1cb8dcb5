#include <stdio.h>

#include <weft/base/alloc.h>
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

char *weft_error_detail(const struct weft_peer *peer, struct weft_error error)
{
	const struct weft_channel *channel;

	if (!peer)
		return NULL;
	channel = &peer->channel;
	return weft_format_detail(peer->ep->peer_name ?: &channel->name,
				  channel->opened ? weft_channel_link(channel) : WEFT_LINK_KINDS,
				  error.cause);
}
