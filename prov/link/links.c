#include "link/core/link_impl.h"
#include "links.h"

#define OPS_OF(KIND, name, verbs) &weft_##name##_link,

const struct weft_link_ops *const weft_links[WEFT_LINK_KINDS] = { WEFT_LINKS(OPS_OF) };
