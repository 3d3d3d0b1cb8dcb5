#include <weft/base/map.h>
#include <weft/proto/counter.h>
#include <weft/proto/trigger.h>

static bool has_news(struct weft_wait *wait, uint64_t *seen)
{
	struct weft_counter *counter = weft_container(wait, struct weft_counter, wait);
	uint64_t before = *seen;

	/* One word stands for both values, and is 0 for a new counter. */
	*seen = atomic_load(&counter->successes) ^ weft_hash(atomic_load(&counter->errors));
	return *seen != before;
}

void weft_counter_init(struct weft_counter *counter, struct weft_triggers *triggers)
{
	*counter = (struct weft_counter){ .next_threshold = WEFT_NO_THRESHOLD };
	weft_wait_init(&counter->wait, has_news);
	counter->wait.triggers = triggers;
	weft_list_init(&counter->pending);
	weft_list_init(&counter->node);
	weft_list_init(&counter->due_node);
}

void weft_counter_fini(struct weft_counter *counter)
{
	weft_triggers_forget(counter);
	weft_wait_fini(&counter->wait);
}

void weft_counter_changed(struct weft_counter *counter)
{
	uint64_t threshold = atomic_load(&counter->next_threshold);

	if (unlikely(threshold != WEFT_NO_THRESHOLD) && weft_counter_total(counter) >= threshold)
		weft_triggers_set_due(counter);
	weft_wait_wake(&counter->wait);
}

void weft_counter_count(struct weft_counter *counter, bool failed)
{
	atomic_fetch_add(failed ? &counter->errors : &counter->successes, 1);
	weft_counter_changed(counter);
}
