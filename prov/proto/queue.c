#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/proto/queue.h>

#define FIRST_CAPACITY 64
#define CAPACITY_MAX (SIZE_MAX / 2 / sizeof(struct weft_completion))

_Static_assert(offsetof(struct weft_completion, source) == sizeof(struct fi_cq_tagged_entry),
	       "entries are copied from the front of a completion");

static bool has_news(struct weft_wait *wait, uint64_t *seen)
{
	struct weft_queue *queue = weft_container(wait, struct weft_queue, wait);
	uint64_t before = *seen;

	*seen = atomic_load(&queue->signals);
	return *seen != before || !weft_queue_is_empty(queue);
}

void weft_queue_init(struct weft_queue *queue)
{
	*queue = (struct weft_queue){ 0 };
	weft_wait_init(&queue->wait, has_news);
}

void weft_queue_fini(struct weft_queue *queue)
{
	struct weft_completion *slot = queue->head;

	weft_wait_fini(&queue->wait);
	for (size_t i = 0; i < load_relaxed(&queue->length); i++) {
		if (slot->error)
			free(slot->detail);
		slot = weft_queue_after(queue, slot);
	}
	free(queue->ring);
}

static WEFT_COLD int grow(struct weft_queue *queue, size_t count)
{
	size_t length = load_relaxed(&queue->length), capacity = FIRST_CAPACITY;
	struct weft_completion *ring, *slot = queue->head;

	if (count > CAPACITY_MAX - length - queue->reserved)
		return -FI_ENOMEM;
	while (capacity < length + queue->reserved + count)
		capacity *= 2;
	ring = weft_alloc_lines(capacity * sizeof(*ring));
	if (!ring)
		return -FI_ENOMEM;

	for (size_t i = 0; i < length; i++, slot = weft_queue_after(queue, slot))
		ring[i] = *slot;
	free(queue->ring);
	queue->ring = queue->head = ring;
	queue->tail = ring + length;
	queue->end = ring + capacity;
	queue->capacity = capacity;
	return 0;
}

int weft_queue_reserve(struct weft_queue *queue, size_t count)
{
	int err = 0;

	weft_lock(&queue->lock);
	if (unlikely(count > queue->capacity - load_relaxed(&queue->length) - queue->reserved))
		err = grow(queue, count);
	if (likely(!err))
		queue->reserved += count;
	weft_unlock(&queue->lock);
	return err;
}

void weft_queue_unreserve(struct weft_queue *queue, size_t count)
{
	weft_lock(&queue->lock);
	queue->reserved -= count;
	weft_unlock(&queue->lock);
}

bool weft_queue_read_error(struct weft_queue *queue, struct weft_completion *completion)
{
	bool found;

	if (!load_relaxed(&queue->length))
		return false;

	weft_lock(&queue->lock);
	found = load_relaxed(&queue->length) && queue->head->error;
	if (found) {
		*completion = *queue->head;
		weft_queue_keep(queue, weft_queue_after(queue, queue->head),
				load_relaxed(&queue->length) - 1);
	}
	weft_unlock(&queue->lock);
	return found;
}

bool weft_queue_is_empty(struct weft_queue *queue)
{
	bool empty;

	weft_lock(&queue->lock);
	empty = !load_relaxed(&queue->length);
	weft_unlock(&queue->lock);
	return empty;
}

void weft_queue_signal(struct weft_queue *queue)
{
	atomic_fetch_add(&queue->signals, 1);
	weft_wait_wake(&queue->wait);
}
