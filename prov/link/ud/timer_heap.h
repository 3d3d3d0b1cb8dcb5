/* Timers in a binary heap, the earliest first. All zeroes is an empty heap. */
#pragma once

#include <weft/base/clock.h>
#include <weft/base/compiler.h>

struct ud_timer {
	uint64_t when;
	uint32_t index;
};

struct ud_timer_heap {
	struct ud_timer **timers;
	uint32_t count, capacity;
};

/* False when memory has run out. */
bool weft_ud_timer_heap_add(struct ud_timer_heap *heap, struct ud_timer *timer, uint64_t when);
void weft_ud_timer_heap_move(struct ud_timer_heap *heap, struct ud_timer *timer, uint64_t when);
void weft_ud_timer_heap_remove(struct ud_timer_heap *heap, struct ud_timer *timer);

static inline uint64_t ud_timer_heap_next(const struct ud_timer_heap *heap)
{
	return heap->count ? heap->timers[0]->when : WEFT_NEVER;
}
