#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/proto/queue.h>

#define FIRST_CAPACITY 64
#define CAPACITY_MAX (SIZE_MAX / 2 / sizeof(struct weft_completion))

_Static_assert(offsetof(struct weft_completion, source) == sizeof(struct fi_cq_tagged_entry),
	       "entries are copied from the front of a completion");

static struct weft_completion *slot(const struct weft_queue *queue, size_t position)
{
	return &queue->ring[(queue->head + position) & (queue->capacity - 1)];
}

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
	weft_wait_fini(&queue->wait);
	for (size_t i = 0; i < load_relaxed(&queue->length); i++) {
		if (slot(queue, i)->error)
			free(slot(queue, i)->detail);
	}
	free(queue->ring);
}

static WEFT_COLD int grow(struct weft_queue *queue, size_t count)
{
	size_t length = load_relaxed(&queue->length), capacity = FIRST_CAPACITY;
	struct weft_completion *ring;

	if (count > CAPACITY_MAX - length - queue->reserved)
		return -FI_ENOMEM;
	while (capacity < length + queue->reserved + count)
		capacity *= 2;
	ring = weft_alloc_lines(capacity * sizeof(*ring));
	if (!ring)
		return -FI_ENOMEM;

	for (size_t i = 0; i < length; i++)
		ring[i] = *slot(queue, i);
	free(queue->ring);
	queue->ring = ring;
	queue->capacity = capacity;
	queue->head = 0;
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

void weft_queue_push(struct weft_queue *queue, const struct weft_completion *completion)
{
	size_t length;

	weft_lock(&queue->lock);
	length = load_relaxed(&queue->length);
	*slot(queue, length) = *completion;
	queue->reserved--;
	store_relaxed(&queue->length, length + 1);
	weft_unlock(&queue->lock);
	weft_wait_wake(&queue->wait);
}

static void drop_front(struct weft_queue *queue, size_t count)
{
	size_t length = load_relaxed(&queue->length) - count;

	/* A queue that is kept short stays in the same few cache lines, however large its ring. */
	queue->head = length ? queue->head + count : 0;
	store_relaxed(&queue->length, length);
}

/* Constant sizes let the compiler copy without a call. */
static void copy_entry(void *entry, const struct weft_completion *completion, size_t size)
{
	if (size == sizeof(struct fi_cq_entry))
		memcpy(entry, completion, sizeof(struct fi_cq_entry));
	else if (size == sizeof(struct fi_cq_tagged_entry))
		memcpy(entry, completion, sizeof(struct fi_cq_tagged_entry));
	else
		memcpy(entry, completion, size);
}

ssize_t weft_queue_read(struct weft_queue *queue, void *entries, size_t entry_size, size_t count,
			fi_addr_t *sources)
{
	size_t length, taken;

	if (!load_relaxed(&queue->length))
		return -FI_EAGAIN;

	weft_lock(&queue->lock);
	length = load_relaxed(&queue->length);
	if (unlikely(!length || slot(queue, 0)->error)) {
		weft_unlock(&queue->lock);
		return length ? -FI_EAVAIL : -FI_EAGAIN;
	}
	count = weft_min(count, length);
	for (taken = 0; taken < count && !slot(queue, taken)->error; taken++) {
		copy_entry((char *)entries + taken * entry_size, slot(queue, taken), entry_size);
		if (sources)
			sources[taken] = slot(queue, taken)->source;
	}
	drop_front(queue, taken);
	weft_unlock(&queue->lock);
	return (ssize_t)taken;
}

bool weft_queue_read_error(struct weft_queue *queue, struct weft_completion *completion)
{
	bool found;

	if (!load_relaxed(&queue->length))
		return false;

	weft_lock(&queue->lock);
	found = load_relaxed(&queue->length) && slot(queue, 0)->error;
	if (found) {
		*completion = *slot(queue, 0);
		drop_front(queue, 1);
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
