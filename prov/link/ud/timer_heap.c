#include <weft/base/alloc.h>
#include "timer_heap.h"

static void store(struct ud_timer_heap *heap, struct ud_timer *timer, uint32_t at)
{
	heap->timers[at] = timer;
	timer->index = at;
}

void weft_ud_timer_heap_move(struct ud_timer_heap *heap, struct ud_timer *timer, uint64_t when)
{
	struct ud_timer **timers = heap->timers;
	uint32_t at = timer->index, child;

	timer->when = when;
	for (; at && timers[(at - 1) / 2]->when > when; at = (at - 1) / 2)
		store(heap, timers[(at - 1) / 2], at);
	for (; (child = 2 * at + 1) < heap->count; at = child) {
		if (child + 1 < heap->count && timers[child + 1]->when < timers[child]->when)
			child++;
		if (timers[child]->when >= when)
			break;
		store(heap, timers[child], at);
	}
	store(heap, timer, at);
}

bool weft_ud_timer_heap_add(struct ud_timer_heap *heap, struct ud_timer *timer, uint64_t when)
{
	if (heap->count == heap->capacity) {
		uint32_t capacity = heap->capacity ? 2 * heap->capacity : 16;
		struct ud_timer **timers = weft_calloc(capacity, sizeof(void *));

		if (!timers)
			return false;
		for (uint32_t i = 0; i < heap->count; i++)
			timers[i] = heap->timers[i];
		free(heap->timers);
		heap->timers = timers;
		heap->capacity = capacity;
	}
	timer->index = heap->count++;
	weft_ud_timer_heap_move(heap, timer, when);
	return true;
}

void weft_ud_timer_heap_remove(struct ud_timer_heap *heap, struct ud_timer *timer)
{
	struct ud_timer *last = heap->timers[--heap->count];

	if (last == timer)
		return;
	last->index = timer->index;
	weft_ud_timer_heap_move(heap, last, last->when);
}
