/* A range of whole pages. */
#pragma once

#include <weft/base/compiler.h>

struct weft_pages {
	uintptr_t start, end;
};

#define WEFT_ALL_PAGES ((struct weft_pages){ 0, UINTPTR_MAX })

static inline size_t weft_pages_size(struct weft_pages range)
{
	return range.end - range.start;
}

static inline bool weft_pages_contain(struct weft_pages outer, struct weft_pages inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

static inline bool weft_pages_overlap(struct weft_pages one, struct weft_pages other)
{
	return one.start < other.end && other.start < one.end;
}
