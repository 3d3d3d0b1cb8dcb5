/*
 * Whether a pin pays: what registering costs on one NIC, and which buffers come back. A buffer is
 * known by its first page.
 *
 * Locking: none. Racing threads may lose a note, which costs only time. All zeroes knows nothing.
 */
#pragma once

#include <weft/base/compiler.h>

#define WEFT_SIGHTING_SETS 8192
#define WEFT_SIGHTING_WAYS 4

struct weft_pin_cost {
	/* By the logarithm of the length. The times are nanoseconds for each MiB. */
	struct weft_size_cost {
		_Atomic uint64_t pin, unpin;
		atomic_uint samples, refusals;
	} sizes[64];
	atomic_uint bets; /* pins kept on first sight since any pin had its first hit */
	_Atomic uint64_t sightings[WEFT_SIGHTING_SETS][WEFT_SIGHTING_WAYS];
};

/* For a piece of a whole buffer, or all of it. WEFT_NEVER is the time if there was no room. */
void weft_cost_pinned(struct weft_pin_cost *cost, size_t whole, size_t length, uint64_t time);
void weft_cost_unpinned(struct weft_pin_cost *cost, size_t whole, size_t length, uint64_t time);
/* For one use. It also says so now and then in order to get a measurement. */
bool weft_cost_beats_copy(struct weft_pin_cost *cost, size_t length, bool overlaps);

/* Notes a sighting. Returns whether the buffer has been seen before, and does not count as fresh. */
bool weft_cost_is_reused(struct weft_pin_cost *cost, uintptr_t page);
/* Whether a pin is likely enough to have a hit that its pages should be watched. */
bool weft_cost_may_keep(struct weft_pin_cost *cost, uintptr_t page);
void weft_cost_kept(struct weft_pin_cost *cost, uintptr_t page);
/* Its pin has had its first hit, or has ended without one. */
void weft_cost_paid_off(struct weft_pin_cost *cost, uintptr_t page, bool paid);
