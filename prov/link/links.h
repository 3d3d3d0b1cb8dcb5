#pragma once

#include <weft/link/link.h>

/* The operations of each link in WEFT_LINKS, by kind. */
extern const struct weft_link_ops *const weft_links[WEFT_LINK_KINDS];
