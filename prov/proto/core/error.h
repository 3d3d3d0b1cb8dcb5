/* What the application is told of a failure. */
#pragma once

#include <weft/base/name.h>
#include <weft/base/settings.h>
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
