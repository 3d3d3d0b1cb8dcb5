/*
 * Soft-RoCE can report success for a read or atomic whose response was lost; see soft_roce.h. So on
 * that device alone, the last word of a descriptor's data holds a canary for the response to replace.
 */
#pragma once

#include <string.h>
#include "rc.h"

/*
 * No canary is used twice: an old one may have got into the peer's memory, say in uninitialised
 * bytes that were written there. The stride is odd, and unlike a counter's.
 */
static inline void rc_canary_set(struct rc_link *link, struct rc_desc *desc, size_t length)
{
	size_t size = sizeof(desc->canary);

	if (!link->is_rxe || length < size)
		return;
	desc->canary = link->canary += UINT64_C(0x9e3779b97f4a7c15);
	memcpy(desc->data + length - size, &desc->canary, size);
}

static inline bool rc_canary_is_intact(const struct rc_link *link, const struct rc_desc *desc,
				       size_t length)
{
	size_t size = sizeof(desc->canary);

	return link->is_rxe && length >= size &&
	       !memcmp(desc->data + length - size, &desc->canary, size);
}
