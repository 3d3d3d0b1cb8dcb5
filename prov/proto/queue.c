#include <stdlib.h>
#include <weft/proto/queue.h>

#define RESERVED_MAX (UINT64_C(1) << 31)
/* Free entries beyond these leave the circle, so that a short queue stays in the cache. */
#define SPARE_MAX 128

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
	weft_pool_init(&queue->entries, sizeof(struct weft_entry), WEFT_POOL_NO_INDEX);
	weft_wait_init(&queue->wait, has_news);
}

void weft_queue_fini(struct weft_queue *queue)
{
	weft_wait_fini(&queue->wait);
	for (struct weft_entry *entry = queue->head; entry != queue->tail; entry = entry->next) {
		if (entry->completion.error)
			free(entry->completion.detail);
	}
	weft_pool_fini(&queue->entries);
}

/* False while the only writer may be at work. It cannot leave, since that takes the writers' lock. */
static bool admit_writer(struct weft_queue *queue, struct weft_lock *const *owner_lock)
{
	struct weft_lock *first;

	if (!queue->writers) {
		queue->owner_lock = owner_lock;
		queue->has_one_writer = true;
	} else if (queue->has_one_writer && queue->owner_lock != owner_lock) {
		first = *queue->owner_lock;
		if (first != *owner_lock && !weft_trylock(first))
			return false;
		queue->has_one_writer = false;
		if (first != *owner_lock)
			weft_unlock(first);
	}
	queue->writers++;
	return true;
}

/* Joins take turns under the domain's lock, and nothing else waits for one owner lock under another. */
void weft_queue_join(struct weft_queue *queue, struct weft_lock *const *owner_lock)
{
	unsigned int rounds = 0;
	bool admitted = !queue->wait.serialised;

	while (!admitted) {
		weft_lock(&queue->write_lock);
		admitted = admit_writer(queue, owner_lock);
		weft_unlock(&queue->write_lock);
		if (!admitted)
			weft_back_off(&rounds);
	}
}

void weft_queue_leave(struct weft_queue *queue)
{
	if (!queue->wait.serialised)
		return;
	weft_lock(&queue->write_lock);
	queue->writers--;
	weft_unlock(&queue->write_lock);
}

static bool grow(struct weft_queue *queue)
{
	struct weft_entry *entry = weft_pool_get(&queue->entries);

	if (!entry)
		return false;
	if (!queue->size++)
		queue->head = queue->tail = entry->next = entry;
	entry->next = queue->tail->next;
	queue->tail->next = entry;
	return true;
}

static void shrink(struct weft_queue *queue)
{
	struct weft_entry *entry = queue->tail->next;

	queue->tail->next = entry->next;
	queue->size--;
	weft_pool_put(&queue->entries, entry);
}

int weft_queue_reserve(struct weft_queue *queue, size_t count)
{
	size_t needed;
	bool fits;

	if (count > RESERVED_MAX)
		return -FI_ENOMEM;
	weft_lock(&queue->write_lock);
	needed = queue->promised + count + 1 -
		 atomic_load_explicit(&queue->taken, memory_order_acquire);
	while (queue->size > needed + SPARE_MAX)
		shrink(queue);
	while (queue->size < needed && grow(queue))
		;
	fits = queue->size >= needed;
	queue->promised += fits ? count : 0;
	weft_unlock(&queue->write_lock);
	return fits ? 0 : -FI_ENOMEM;
}

void weft_queue_unreserve(struct weft_queue *queue, size_t count)
{
	weft_lock(&queue->write_lock);
	queue->promised -= count;
	weft_unlock(&queue->write_lock);
}

void weft_queue_push(struct weft_queue *queue, const struct weft_completion *completion)
{
	weft_lock(&queue->write_lock);
	weft_queue_put(queue, completion);
	weft_unlock(&queue->write_lock);
	weft_wait_wake(&queue->wait);
}

ssize_t weft_queue_take_locked(struct weft_queue *queue, void *entries, size_t entry_size,
			       size_t count, fi_addr_t *sources)
{
	ssize_t result;

	weft_lock(&queue->read_lock);
	/* The most common size is copied without a call. */
	if (entry_size == sizeof(struct fi_cq_tagged_entry))
		result = weft_queue_take(queue, entries, sizeof(struct fi_cq_tagged_entry), count,
					 sources);
	else
		result = weft_queue_take(queue, entries, entry_size, count, sources);
	weft_unlock(&queue->read_lock);
	return result;
}

bool weft_queue_read_error(struct weft_queue *queue, struct weft_completion *completion)
{
	bool found;

	if (!weft_queue_length(queue))
		return false;

	weft_lock(&queue->read_lock);
	found = weft_queue_length(queue) && queue->head->completion.error;
	if (found) {
		*completion = queue->head->completion;
		queue->head = queue->head->next;
		atomic_fetch_add_explicit(&queue->taken, 1, memory_order_release);
	}
	weft_unlock(&queue->read_lock);
	return found;
}

bool weft_queue_is_empty(struct weft_queue *queue)
{
	bool empty;

	weft_lock(&queue->write_lock);
	empty = !weft_queue_length(queue);
	weft_unlock(&queue->write_lock);
	return empty;
}

void weft_queue_signal(struct weft_queue *queue)
{
	atomic_fetch_add(&queue->signals, 1);
	weft_wait_wake(&queue->wait);
}
