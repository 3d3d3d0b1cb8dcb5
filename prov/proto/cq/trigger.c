#include <weft/proto/counter.h>
#include <weft/proto/trigger.h>

static void note_pending(struct weft_triggers *triggers, struct weft_counter *counter)
{
	struct weft_trigger *first = weft_list_first(&counter->pending, struct weft_trigger, node);

	atomic_store(&counter->next_threshold, first ? first->threshold : WEFT_NO_THRESHOLD);
	if (!first)
		weft_list_remove(&counter->node);
	else if (!weft_list_linked(&counter->node))
		weft_list_add_tail(&triggers->counters, &counter->node);
}

/* The counter is read after next_threshold is set, so a count in between is seen here or nudges. */
static struct weft_trigger *first_due(struct weft_counter *counter)
{
	uint64_t successes = atomic_load(&counter->successes);
	uint64_t total = successes + atomic_load(&counter->errors);
	struct weft_trigger *trigger;

	weft_list_for_each(trigger, &counter->pending, node) {
		if (trigger->threshold > total)
			break;
		if (trigger->counts_errors || trigger->threshold <= successes)
			return trigger;
	}
	return NULL;
}

static void settle(struct weft_triggers *triggers, struct weft_counter *counter,
		   struct weft_trigger *trigger, enum weft_trigger_result result)
{
	weft_list_remove(&trigger->node);
	note_pending(triggers, counter);
	trigger->settle(trigger, result);
}

static void fire_due(struct weft_triggers *triggers, struct weft_counter *counter)
{
	struct weft_trigger *trigger;

	while ((trigger = first_due(counter)))
		settle(triggers, counter, trigger, WEFT_FIRED);
}

void weft_triggers_run(struct weft_triggers *triggers)
{
	struct weft_counter *counter, *following;

	weft_lock(&triggers->lock);
	while (atomic_exchange(&triggers->due, false)) {
		weft_list_for_each_safe(counter, following, &triggers->counters, node)
			fire_due(triggers, counter);
	}
	weft_unlock(&triggers->lock);
}

static uint64_t run_task(struct weft_task *task, unsigned int fired)
{
	weft_triggers_run(weft_container(task, struct weft_triggers, task));
	return WEFT_NEVER;
}

void weft_triggers_set_due(struct weft_triggers *triggers)
{
	if (!atomic_exchange(&triggers->due, true))
		weft_task_wake(&triggers->task, 0);
}

void weft_triggers_init(struct weft_triggers *triggers)
{
	*triggers = (struct weft_triggers){ .task = { .run = run_task, .fds = { -1, -1 } } };
	weft_list_init(&triggers->counters);
}

void weft_triggers_fini(struct weft_triggers *triggers)
{
	if (triggers->started)
		weft_task_stop(&triggers->task);
}

/* Thresholds mostly rise, so the search starts at the end. */
static void insert(struct weft_counter *counter, struct weft_trigger *trigger)
{
	struct weft_list *before = counter->pending.prev;

	while (before != &counter->pending &&
	       weft_container(before, struct weft_trigger, node)->threshold > trigger->threshold)
		before = before->prev;
	weft_list_add_head(before, &trigger->node);
}

int weft_trigger_add(struct weft_counter *counter, struct weft_trigger *trigger)
{
	struct weft_triggers *triggers = counter->wait.triggers;
	int err;

	weft_lock(&triggers->lock);
	err = triggers->started ? 0 : weft_task_start(&triggers->task);
	if (!err) {
		triggers->started = true;
		insert(counter, trigger);
		note_pending(triggers, counter);
		fire_due(triggers, counter);
	}
	weft_unlock(&triggers->lock);
	weft_triggers_progress(triggers);
	return err;
}

void weft_triggers_reset(struct weft_counter *counter, _Atomic uint64_t *count, uint64_t value)
{
	struct weft_triggers *triggers = counter->wait.triggers;

	weft_lock(&triggers->lock);
	fire_due(triggers, counter);
	atomic_store(count, value);
	weft_unlock(&triggers->lock);
}

void weft_triggers_keep_due(struct weft_counter *counter)
{
	struct weft_list due = WEFT_LIST_INIT(due);
	struct weft_trigger *trigger;

	while ((trigger = first_due(counter))) {
		trigger->threshold = 0;
		weft_list_move_tail(&due, &trigger->node);
	}
	weft_list_splice(counter->pending.next, &due);
	note_pending(counter->wait.triggers, counter);
}

bool weft_triggers_pending(struct weft_counter *counter)
{
	struct weft_triggers *triggers = counter->wait.triggers;
	bool pending;

	weft_lock(&triggers->lock);
	pending = !weft_list_empty(&counter->pending);
	weft_unlock(&triggers->lock);
	return pending;
}

size_t weft_triggers_remove(struct weft_triggers *triggers,
			    bool (*match)(struct weft_trigger *trigger, const void *argument),
			    const void *argument, size_t limit, enum weft_trigger_result result)
{
	struct weft_counter *counter, *next_counter;
	struct weft_trigger *trigger, *next_trigger;
	size_t removed = 0;

	weft_lock(&triggers->lock);
	weft_list_for_each_safe(counter, next_counter, &triggers->counters, node) {
		weft_list_for_each_safe(trigger, next_trigger, &counter->pending, node) {
			if (removed < limit && match(trigger, argument)) {
				settle(triggers, counter, trigger, result);
				removed++;
			}
		}
	}
	weft_unlock(&triggers->lock);
	return removed;
}

uint64_t weft_triggers_number(struct weft_counter *counter)
{
	struct weft_triggers *triggers = counter->wait.triggers;
	uint64_t number;

	weft_lock(&triggers->numbers_lock);
	if (!counter->number &&
	    !weft_map_put(&triggers->numbered, triggers->last_number + 1, counter))
		counter->number = ++triggers->last_number;
	number = counter->number;
	weft_unlock(&triggers->numbers_lock);
	return number;
}

void weft_triggers_forget(struct weft_counter *counter)
{
	struct weft_triggers *triggers = counter->wait.triggers;

	if (!counter->number)
		return;
	weft_lock(&triggers->numbers_lock);
	weft_map_remove(&triggers->numbered, counter->number);
	if (!triggers->numbered.count)
		weft_map_clear(&triggers->numbered);
	weft_unlock(&triggers->numbers_lock);
}

void weft_triggers_count(struct weft_triggers *triggers, uint64_t number, bool failed)
{
	struct weft_counter *counter;

	if (number == WEFT_UNCOUNTED)
		return;
	weft_lock(&triggers->numbers_lock);
	counter = weft_map_get(&triggers->numbered, number);
	if (counter)
		weft_counter_count(counter, failed);
	weft_unlock(&triggers->numbers_lock);
}
