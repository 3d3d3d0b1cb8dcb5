/*
 * The search for a userfaultfd of the program's. A mapping can have only one, so weft must then
 * stand back. Linux tells nobody when one is opened.
 *
 * Locking: the caller's. All zeroes has not looked yet.
 */
#pragma once

#include <sys/types.h>
#include <weft/base/compiler.h>

struct weft_rival_search {
	bool found;
	off_t descriptors;
	uint64_t next_look;
};

/* The last answer stands for a while, unless it must be sure and Linux gives no sign either way. */
bool weft_has_rival(struct weft_rival_search *search, bool must_be_sure);
