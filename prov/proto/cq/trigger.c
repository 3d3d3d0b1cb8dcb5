#include <search.h>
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

/* On the way down the tree, it notes in the trigger sought the last one that comes before it. */
static int compare(const void *sought, const void *met)
{
	struct weft_trigger *one = (void *)sought, *other = (void *)met;

	if (one->threshold < other->threshold ||
	    (one->threshold == other->threshold && one->age <= other->age))
		return one == other ? 0 : -1;
	one->node.prev = &other->node;
	return 1;
}

static void dequeue(struct weft_trigger *trigger)
{
	weft_list_unlink(&trigger->node);
	if (trigger->age)
		tdelete(trigger, &trigger->counter->tree, compare);
	trigger->age = 0;
}

static void enqueue(struct weft_triggers *triggers, struct weft_trigger *trigger)
{
	struct weft_list *pending = &trigger->counter->pending, *next;

	trigger->age = ++triggers->last_age;
	trigger->node.prev = pending;
	if (!tsearch(trigger, &trigger->counter->tree, compare))
		trigger->age = 0;
	/* Those that are not in the tree may come between. */
	for (next = trigger->node.prev->next; next != pending; next = next->next) {
		if (weft_container(next, struct weft_trigger, node)->threshold > trigger->threshold)
			break;
	}
	weft_list_add_tail(next, &trigger->node);
}

static void unlink_keys(struct weft_triggers *triggers, struct weft_trigger *trigger, size_t count)
{
	for (struct weft_trigger_key *key = trigger->keys; key < trigger->keys + count; key++) {
		if (key->value)
			weft_map_unlink(&triggers->by_key, (uintptr_t)key->value, &key->alike);
	}
}

/* A trigger is in a ring at most once, so a walk of the ring can remove it. */
static int link_keys(struct weft_triggers *triggers, struct weft_trigger *trigger)
{
	for (size_t i = 0; i < WEFT_TRIGGER_KEYS; i++) {
		struct weft_trigger_key *key = &trigger->keys[i];

		for (size_t earlier = 0; earlier < i; earlier++) {
			if (trigger->keys[earlier].value == key->value)
				key->value = NULL;
		}
		key->trigger = trigger;
		if (key->value &&
		    weft_map_link(&triggers->by_key, (uintptr_t)key->value, &key->alike)) {
			unlink_keys(triggers, trigger, i);
			return -FI_ENOMEM;
		}
	}
	return 0;
}

static void settle(struct weft_triggers *triggers, struct weft_counter *counter,
		   struct weft_trigger *trigger, enum weft_trigger_result result)
{
	dequeue(trigger);
	unlink_keys(triggers, trigger, WEFT_TRIGGER_KEYS);
	note_pending(triggers, counter);
	trigger->settle(trigger, result);
}

static void fire_due(struct weft_triggers *triggers, struct weft_counter *counter)
{
	struct weft_trigger *trigger;

	while ((trigger = first_due(counter)))
		settle(triggers, counter, trigger, WEFT_FIRED);
}

static struct weft_counter *next_due(struct weft_triggers *triggers)
{
	struct weft_counter *counter;

	weft_lock(&triggers->due_lock);
	counter = weft_list_pop(&triggers->due_counters, struct weft_counter, due_node);
	if (weft_list_empty(&triggers->due_counters))
		atomic_store(&triggers->due, false);
	weft_unlock(&triggers->due_lock);
	return counter;
}

void weft_triggers_run(struct weft_triggers *triggers)
{
	struct weft_counter *counter;

	weft_lock(&triggers->lock);
	while ((counter = next_due(triggers)))
		fire_due(triggers, counter);
	weft_unlock(&triggers->lock);
}

static uint64_t run_task(struct weft_task *task, unsigned int fired)
{
	weft_triggers_run(weft_container(task, struct weft_triggers, task));
	return WEFT_NEVER;
}

void weft_triggers_set_due(struct weft_counter *counter)
{
	struct weft_triggers *triggers = counter->wait.triggers;
	bool was_due;

	weft_lock(&triggers->due_lock);
	if (!weft_list_linked(&counter->due_node))
		weft_list_add_tail(&triggers->due_counters, &counter->due_node);
	was_due = atomic_exchange(&triggers->due, true);
	weft_unlock(&triggers->due_lock);
	if (!was_due)
		weft_task_wake(&triggers->task, 0);
}

void weft_triggers_init(struct weft_triggers *triggers)
{
	*triggers = (struct weft_triggers){ .task = { .run = run_task, .fds = { -1, -1 } } };
	weft_list_init(&triggers->counters);
	weft_list_init(&triggers->due_counters);
}

void weft_triggers_fini(struct weft_triggers *triggers)
{
	if (triggers->started)
		weft_task_stop(&triggers->task);
	weft_map_clear(&triggers->by_key);
}

int weft_trigger_add(struct weft_counter *counter, struct weft_trigger *trigger)
{
	struct weft_triggers *triggers = counter->wait.triggers;
	int err;

	weft_lock(&triggers->lock);
	err = triggers->started ? 0 : weft_task_start(&triggers->task);
	triggers->started = !err;
	err = err ?: link_keys(triggers, trigger);
	if (!err) {
		trigger->counter = counter;
		enqueue(triggers, trigger);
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
		dequeue(trigger);
		trigger->threshold = 0;
		weft_list_add_tail(&due, &trigger->node);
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

struct removal {
	bool (*match)(struct weft_trigger *trigger, const void *argument);
	const void *argument;
	enum weft_trigger_result result;
	size_t left;
};

static void consider(struct weft_triggers *triggers, struct weft_trigger *trigger,
		     struct removal *removal)
{
	if (!removal->left || !removal->match(trigger, removal->argument))
		return;
	removal->left--;
	settle(triggers, trigger->counter, trigger, removal->result);
}

static void remove_with_key(struct weft_triggers *triggers, const void *key,
			    struct removal *removal)
{
	struct weft_list *node = weft_map_get(&triggers->by_key, (uintptr_t)key);
	const struct weft_list *last = node ? node->prev : NULL;

	for (struct weft_list *next; node && removal->left; node = next) {
		next = node == last ? NULL : node->next;
		consider(triggers, weft_container(node, struct weft_trigger_key, alike)->trigger,
			 removal);
	}
}

static void remove_any(struct weft_triggers *triggers, struct removal *removal)
{
	struct weft_counter *counter, *next_counter;
	struct weft_trigger *trigger, *next_trigger;

	weft_list_for_each_safe(counter, next_counter, &triggers->counters, node) {
		weft_list_for_each_safe(trigger, next_trigger, &counter->pending, node)
			consider(triggers, trigger, removal);
	}
}

size_t weft_triggers_remove(struct weft_triggers *triggers, const void *key,
			    bool (*match)(struct weft_trigger *trigger, const void *argument),
			    const void *argument, size_t limit, enum weft_trigger_result result)
{
	struct removal removal = { match, argument, result, limit };

	weft_lock(&triggers->lock);
	if (key)
		remove_with_key(triggers, key, &removal);
	else
		remove_any(triggers, &removal);
	weft_unlock(&triggers->lock);
	return limit - removal.left;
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

static void forget_number(struct weft_triggers *triggers, const struct weft_counter *counter)
{
	weft_lock(&triggers->numbers_lock);
	weft_map_remove(&triggers->numbered, counter->number);
	if (!triggers->numbered.count)
		weft_map_clear(&triggers->numbered);
	weft_unlock(&triggers->numbers_lock);
}

/* The outer lock waits for a run that has just taken it from the list. */
void weft_triggers_forget(struct weft_counter *counter)
{
	struct weft_triggers *triggers = counter->wait.triggers;

	if (counter->number)
		forget_number(triggers, counter);
	weft_lock(&triggers->lock);
	weft_lock(&triggers->due_lock);
	weft_list_remove(&counter->due_node);
	weft_unlock(&triggers->due_lock);
	weft_unlock(&triggers->lock);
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
