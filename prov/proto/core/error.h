/* What the application is told of a failure. */
#pragma once

#include <weft/base/name.h>
#include <weft/base/settings.h>
#include "proto/cq/cq_producer.h"
#include "wire.h"

struct weft_peer;

/* The code is a positive FI_E..., or 0 for success. */
struct weft_error {
	int code;
	const char *cause;
};

#define WEFT_SUCCESS ((struct weft_error){ 0, NULL })
#define WEFT_CANCELLED_OP ((struct weft_error){ FI_ECANCELED, "the operation was cancelled" })

struct weft_error weft_error_of(enum weft_status status);
/* A completion's detail, or NULL. WEFT_LINK_KINDS stands for no link. */
char *weft_format_detail(const struct weft_name *peer, enum weft_link_kind link, const char *cause);
/* The same. An error with no peer, such as a cancellation, has none. */
char *weft_error_detail(const struct weft_peer *peer, struct weft_error error);

/*
 * For an error that no context can carry: says it on standard error, once for each peer and cause.
 * The peer may be NULL. What has failed is a text such as "an inject".
 */
WEFT_COLD void weft_error_say(const char *what, const struct weft_name *peer,
			      struct weft_error error);
/* As its application knows it. NULL for NULL. */
const struct weft_name *weft_peer_name(const struct weft_peer *peer);
/* Whether one with that peer has been said, and with that cause unless it is NULL. */
bool weft_error_was_said(const struct weft_name *peer, const char *cause);

/* Whether that queue would tell the application which of its operations has failed. */
static inline bool weft_error_is_carried(const struct weft_cq_producer *cq, const void *context)
{
	return cq->ring && context;
}
