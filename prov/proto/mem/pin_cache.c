#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/pool.h>
#include <weft/base/service.h>
#include <weft/proto/pin_cache_info.h>
#include "pin_cache.h"
#include "pin_cost.h"
#include "reg.h"
#include "uffd.h"
#include "vma.h"

#define ENTRIES_MAX 16384
#define IDLE_TIME (10 * WEFT_SECOND)
#define AGEING_PERIOD WEFT_SECOND
/* So that in a stream the next add collects, and a storm of events does not keep the service awake. */
#define COLLECT_DELAY (2 * WEFT_MILLISECOND)
#define LOCK_BITS 4
#define ADD_RETRIES 20

/* After ibv_fork_init, libibverbs hides what is pinned from children. */
enum pin_effect {
	PIN_UNTRIED,
	PIN_HARMLESS,
	PIN_HIDES,
};

struct entry {
	struct weft_cached_pin public;
	struct weft_pin_cache *cache;
	struct weft_pages range;
	size_t length; /* as it was asked for, by which costs are looked up */
	struct weft_watch watch;
	atomic_uint references; /* one is the index's */
	atomic_bool listed;	/* in the index, and so not known to be stale */
	atomic_bool ready;	/* it is listed before it is pinned, so as to miss no change */
	atomic_bool used, has_hit;
	uint64_t last_used;
	struct weft_list node;
	struct entry *next_dead;
};

struct weft_pin_cache {
	struct weft_list node;
	struct weft_nic *nic;
	unsigned int users, generation;
	atomic_size_t alive; /* entries that are not freed yet */
	/* With malloc, each add could fault in a page, and so end the entries before it. */
	struct weft_pool pool;
	struct weft_lock pool_lock;
	struct weft_pin_cost cost;
	/* The index. No entry lies within another, so both their starts and their ends rise. */
	size_t count;
	struct slot {
		uintptr_t start;
		struct entry *entry;
	} slots[ENTRIES_MAX];
};

static struct {
	/* A lookup takes one, by its thread. A change to the indexes or the next five takes all. */
	struct {
		_Alignas(WEFT_CACHE_LINE) struct weft_lock lock;
	} locks[1 << LOCK_BITS];
	_Atomic uint64_t applied;	  /* changes of the watch's log */
	struct weft_list caches, entries; /* the next to be evicted is first */
	size_t count, bytes;

	/* Guards the watch and the next three. It is not held while a caller's memory is pinned. */
	pthread_mutex_t watch_lock;
	uint64_t last_watch;
	_Atomic enum pin_effect pin_effect;
	atomic_bool watching;

	atomic_bool impossible;
	unsigned int generation;
	size_t page;
	atomic_size_t setting, limit;
	_Atomic(struct entry *) dead;

	/* Orders opening and closing. The task never takes it. */
	pthread_mutex_t life;
	struct weft_task task;
	uint64_t next_ageing; /* the task's */
} all;

static void initialise(void)
{
	unsigned int generation = all.generation + 1;

	memset(&all, 0, sizeof(all));
	all.generation = generation;
	all.page = (size_t)getpagesize();
	all.task.fds[0] = all.task.fds[1] = -1;
	pthread_mutex_init(&all.life, NULL);
	pthread_mutex_init(&all.watch_lock, NULL);
	weft_list_init(&all.caches);
	weft_list_init(&all.entries);
}

static void close_eventfd(void)
{
	int fd = all.task.fds[0];

	all.task.fds[0] = -1;
	if (fd >= 0)
		close(fd);
}

/* The pins hold the parent's pages. */
static void forget_in_child(void)
{
	weft_uffd_forget();
	close_eventfd();
	initialise();
}

__attribute__((constructor)) static void watch_forks(void)
{
	initialise();
	pthread_atfork(NULL, NULL, forget_in_child);
}

static bool is_inherited(const struct weft_pin_cache *cache)
{
	return cache->generation != all.generation;
}

static void lock_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(all.locks); i++)
		weft_lock(&all.locks[i].lock);
}

static void unlock_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(all.locks); i++)
		weft_unlock(&all.locks[i].lock);
}

static struct entry *new_entry(struct weft_pin_cache *cache, struct weft_pages range, size_t length)
{
	struct entry *entry;

	weft_lock(&cache->pool_lock);
	entry = weft_pool_get(&cache->pool);
	weft_unlock(&cache->pool_lock);
	if (!entry)
		return NULL;
	*entry =
		(struct entry){ .cache = cache, .range = range, .length = length, .references = 1 };
	cache->alive++;
	return entry;
}

static void free_entry(struct entry *entry)
{
	struct weft_pin_cache *cache = entry->cache;

	weft_lock(&cache->pool_lock);
	weft_pool_put(&cache->pool, entry);
	weft_unlock(&cache->pool_lock);
	cache->alive--;
}

static void release(struct entry *entry)
{
	if (--entry->references)
		return;
	entry->next_dead = all.dead;
	while (!atomic_compare_exchange_weak(&all.dead, &entry->next_dead, entry))
		;
	weft_task_wake(&all.task, weft_now() + COLLECT_DELAY);
}

/* Returns whether it deregistered anything. */
static bool collect(void)
{
	struct entry *next = all.dead ? atomic_exchange(&all.dead, NULL) : NULL, *entry;
	bool any = false;

	while ((entry = next)) {
		struct weft_pin_cache *cache = entry->cache;
		uint64_t start = weft_now();

		next = entry->next_dead;
		if (entry->public.pin.handle) {
			weft_nic_unpin(&entry->public.pin);
			weft_cost_unpinned(&cache->cost, entry->length, weft_now() - start);
			any = true;
		}
		free_entry(entry);
	}
	return any;
}

static size_t size_of(struct weft_pages range)
{
	return range.end - range.start;
}

static bool contains(struct weft_pages outer, struct weft_pages inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

/* How many entries start at or before an address. */
static size_t rank_of(const struct weft_pin_cache *cache, uintptr_t address)
{
	size_t low = 0, high = cache->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (cache->slots[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Those who use its pin go on with it. */
static void drop(struct entry *entry)
{
	struct weft_pin_cache *cache = entry->cache;
	size_t after = rank_of(cache, entry->range.start);

	memmove(&cache->slots[after - 1], &cache->slots[after],
		(cache->count-- - after) * sizeof(struct slot));
	weft_list_remove(&entry->node);
	all.count--;
	all.bytes -= size_of(entry->range);
	entry->listed = false;
	if (!entry->has_hit)
		weft_cost_paid_off(&cache->cost, entry->range.start, false);
	release(entry);
}

/* With nested_only, just those that contain the range or lie within it. */
static void drop_overlapping(struct weft_pin_cache *cache, struct weft_pages range,
			     bool nested_only)
{
	for (size_t i = rank_of(cache, range.end - 1);
	     i && cache->slots[i - 1].entry->range.end > range.start; i--) {
		struct entry *entry = cache->slots[i - 1].entry;

		if (!nested_only || contains(entry->range, range) || contains(range, entry->range))
			drop(entry);
	}
}

static void drop_everywhere(struct weft_pages range)
{
	struct weft_pin_cache *cache;

	weft_list_for_each(cache, &all.caches, node)
		drop_overlapping(cache, range, false);
}

static void forget(struct weft_pages range)
{
	lock_all();
	drop_everywhere(range);
	unlock_all();
}

static void discard(struct entry *entry)
{
	lock_all();
	if (entry->listed)
		drop(entry);
	unlock_all();
}

static void apply_changes(void)
{
	uint64_t count = weft_uffd_changes();

	for (uint64_t next = all.applied; next < count && all.count; next++)
		drop_everywhere(weft_uffd_change(next));
	all.applied = count;
}

static void catch_up(void)
{
	if (likely(all.applied == weft_uffd_changes()))
		return;
	lock_all();
	apply_changes();
	unlock_all();
}

static struct entry *look_up(struct weft_pin_cache *cache, struct weft_pages range,
			     unsigned int access)
{
	uint64_t hash = weft_thread_id() * UINT64_C(0x9e3779b97f4a7c15);
	struct weft_lock *lock = &all.locks[hash >> (64 - LOCK_BITS)].lock;
	struct entry *entry;
	size_t rank;

	weft_lock(lock);
	rank = rank_of(cache, range.start);
	entry = rank ? cache->slots[rank - 1].entry : NULL;
	if (entry && contains(entry->range, range) && entry->ready &&
	    (entry->public.pin.access & access) == access)
		entry->references++;
	else
		entry = NULL;
	weft_unlock(lock);
	return entry;
}

/* The log is read last: the check waits until it has every change that is over. */
static enum weft_watch_state prove(struct entry *entry, struct weft_pages range)
{
	enum weft_watch_state state = weft_uffd_check(&entry->watch, range);

	catch_up();
	if (state == WEFT_WATCH_BROKEN)
		discard(entry);
	return entry->listed ? state : WEFT_WATCH_BROKEN;
}

/* Asks so many times more while another thread is changing some mapping. */
static struct entry *find(struct weft_pin_cache *cache, struct weft_pages range,
			  unsigned int access, unsigned int retries)
{
	enum weft_watch_state state;
	struct entry *entry;

	catch_up();
	entry = look_up(cache, range, access);
	if (!entry)
		return NULL;
	while ((state = prove(entry, range)) == WEFT_WATCH_BUSY && retries--)
		weft_nap();
	if (state != WEFT_WATCH_INTACT) {
		release(entry);
		return NULL;
	}
	store_relaxed(&entry->used, true);
	if (!load_relaxed(&entry->has_hit)) {
		entry->has_hit = true;
		weft_cost_paid_off(&cache->cost, entry->range.start, true);
	}
	return entry;
}

static struct weft_pages pages_of(const void *base, size_t length)
{
	return (struct weft_pages){ (uintptr_t)base & -all.page,
				    weft_align_up((uintptr_t)base + length, all.page) };
}

static bool may_cache(const struct weft_pin_cache *cache, struct weft_pages range, size_t length)
{
	size_t limit = load_relaxed(&all.limit);

	return length <= limit && range.start < range.end && size_of(range) <= limit &&
	       !load_relaxed(&all.impossible) && !is_inherited(cache);
}

struct weft_cached_pin *weft_pin_cache_find(struct weft_mem_domain *md, unsigned int rail,
					    const void *base, size_t length, unsigned int access)
{
	struct weft_pin_cache *cache = md->pin_caches[rail];
	struct weft_pages range = pages_of(base, length);
	struct entry *entry =
		may_cache(cache, range, length) ? find(cache, range, access, 0) : NULL;

	return entry ? &entry->public : NULL;
}

bool weft_pin_cache_is_worth(struct weft_mem_domain *md, unsigned int rail, const void *base,
			     size_t length)
{
	struct weft_pin_cache *cache = md->pin_caches[rail];
	struct weft_pages range = pages_of(base, length);

	if (load_relaxed(&all.pin_effect) == PIN_HIDES)
		return false;
	return (may_cache(cache, range, length) &&
		weft_cost_is_reused(&cache->cost, range.start)) ||
	       weft_cost_beats_copy(&cache->cost, length);
}

void weft_pin_cache_put(struct weft_cached_pin *pin)
{
	struct entry *entry = weft_container(pin, struct entry, public);

	if (!is_inherited(entry->cache))
		release(entry);
}

static bool is_in_use(const struct entry *entry)
{
	return entry->references > 1;
}

/* Whether it has had a hit since this was last asked. */
static bool was_used(struct entry *entry, uint64_t now)
{
	if (!atomic_exchange(&entry->used, false) && !is_in_use(entry))
		return false;
	entry->last_used = now;
	return true;
}

static bool has_room(size_t size)
{
	return all.count < ENTRIES_MAX && all.bytes + size <= all.limit;
}

/* Evicts by the clock algorithm. */
static bool make_room(size_t size, uint64_t now)
{
	for (size_t steps = 2 * all.count; steps && all.count && !has_room(size); steps--) {
		struct entry *entry = weft_list_first(&all.entries, struct entry, node);

		if (was_used(entry, now))
			weft_list_move_tail(&all.entries, &entry->node);
		else
			drop(entry);
	}
	return has_room(size);
}

static bool insert(struct entry *entry, uint64_t now)
{
	struct weft_pin_cache *cache = entry->cache;
	size_t rank;

	apply_changes();
	if (weft_uffd_has_changed(entry->range, entry->watch.since))
		return false;
	drop_overlapping(cache, entry->range, true);
	if (!make_room(size_of(entry->range), now))
		return false;
	rank = rank_of(cache, entry->range.start);
	memmove(&cache->slots[rank + 1], &cache->slots[rank],
		(cache->count++ - rank) * sizeof(struct slot));
	cache->slots[rank] = (struct slot){ entry->range.start, entry };
	weft_list_add_tail(&all.entries, &entry->node);
	all.count++;
	all.bytes += size_of(entry->range);
	entry->last_used = now;
	entry->references++;
	entry->listed = true;
	return true;
}

/* The other half is for regions and the links. */
static size_t limit_under(size_t setting)
{
	struct rlimit memlock;

	return getrlimit(RLIMIT_MEMLOCK, &memlock) ? 0 : weft_min(setting, memlock.rlim_cur / 2);
}

/* libibverbs does not say whether it hides pins, but that splits the mapping. */
static enum pin_effect try_pin(struct weft_mem_domain *md, unsigned int rail)
{
	char *pages = mmap(NULL, 2 * all.page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);
	enum pin_effect effect = PIN_UNTRIED;
	struct weft_vma_reader reader;
	struct weft_vma vma;
	struct weft_pin pin;

	if (pages == MAP_FAILED) {
		weft_limit_check_errno();
		return effect;
	}
	if (!weft_pin_buffer(md, rail, pages, all.page, WEFT_PIN_LOCAL_WRITE, &pin)) {
		weft_vma_open(&reader);
		if (weft_vma_find(&reader, (uintptr_t)pages, &vma))
			effect = vma.end == (uintptr_t)pages + all.page ? PIN_HIDES : PIN_HARMLESS;
		weft_vma_close(&reader);
		weft_nic_unpin(&pin);
	}
	munmap(pages, 2 * all.page);
	if (effect == PIN_HIDES)
		weft_info(MR, "buffers without a descriptor are copied, because of ibv_fork_init");
	return effect;
}

/* Even a pin for one use outlasts its transfer, and a child forked then must have the buffer. */
static bool may_pin(struct weft_mem_domain *md, unsigned int rail)
{
	if (all.pin_effect == PIN_UNTRIED) {
		pthread_mutex_lock(&all.watch_lock);
		if (all.pin_effect == PIN_UNTRIED)
			all.pin_effect = try_pin(md, rail);
		pthread_mutex_unlock(&all.watch_lock);
	}
	return all.pin_effect == PIN_HARMLESS;
}

static bool start_watch(void)
{
	int err = weft_uffd_start(all.task.fds[0]);

	if (err == -FI_ENOSYS && !atomic_exchange(&all.impossible, true))
		weft_info(MR, "there is no registration cache, because %s",
			  weft_uffd_obstacle() ?: "the watch does not work");
	return !err;
}

static bool watch_and_insert(struct entry *entry)
{
	uint64_t now = weft_now();
	bool listed = false;

	pthread_mutex_lock(&all.watch_lock);
	if (start_watch()) {
		all.last_watch = now;
		if (!atomic_exchange(&all.watching, true))
			weft_task_wake(&all.task, now + AGEING_PERIOD);
		if (weft_uffd_watch(entry->range, forget, &entry->watch)) {
			lock_all();
			listed = insert(entry, now);
			unlock_all();
		}
	}
	pthread_mutex_unlock(&all.watch_lock);
	if (!listed)
		weft_cost_paid_off(&entry->cache->cost, entry->range.start, false);
	return listed;
}

static bool pin_timed(struct weft_mem_domain *md, unsigned int rail, struct entry *entry,
		      const void *base, size_t length, unsigned int access)
{
	uint64_t start = weft_now();
	int err = weft_pin_buffer(md, rail, base, length, access, &entry->public.pin);

	if (!err || err == -FI_ENOMEM)
		weft_cost_pinned(&entry->cache->cost, entry->length,
				 err ? WEFT_NEVER : weft_now() - start);
	return !err;
}

/* For writing, so that no page is the zero page, or one that a child shares. */
static bool pin_listed(struct weft_mem_domain *md, unsigned int rail, struct entry *entry,
		       unsigned int access)
{
	bool pinned;

	collect();
	pinned = pin_timed(md, rail, entry, (void *)entry->range.start, size_of(entry->range),
			   access | WEFT_PIN_LOCAL_WRITE);
	if (pinned && weft_uffd_complete(&entry->watch))
		entry->ready = true;
	else
		discard(entry);
	return pinned;
}

struct weft_cached_pin *weft_pin_cache_add(struct weft_mem_domain *md, unsigned int rail,
					   const void *base, size_t length, unsigned int access)
{
	struct weft_pin_cache *cache = md->pin_caches[rail];
	struct weft_pages range = pages_of(base, length);
	bool cacheable, pinned;
	struct entry *entry;

	if (is_inherited(cache) || !length || !may_pin(md, rail))
		return NULL;
	store_relaxed(&all.limit, limit_under(all.setting));
	cacheable = may_cache(cache, range, length);
	entry = cacheable ? find(cache, range, access, ADD_RETRIES) : NULL;
	if (entry)
		return &entry->public;

	collect();
	entry = new_entry(cache, range, length);
	if (!entry)
		return NULL;
	if (cacheable && weft_cost_may_keep(&cache->cost, range.start) && watch_and_insert(entry))
		pinned = pin_listed(md, rail, entry, access);
	else
		pinned = pin_timed(md, rail, entry, base, length, access);
	if (pinned)
		return &entry->public;
	release(entry);
	return NULL;
}

bool weft_pin_cache_shrink(void)
{
	struct entry *entry, *next;

	lock_all();
	weft_list_for_each_safe(entry, next, &all.entries, node) {
		if (!is_in_use(entry))
			drop(entry);
	}
	unlock_all();
	return collect();
}

/* Returns whether any entry is left. */
static bool drop_idle(uint64_t now)
{
	struct entry *entry, *next;
	bool any;

	lock_all();
	weft_list_for_each_safe(entry, next, &all.entries, node) {
		if (!was_used(entry, now) && entry->last_used + IDLE_TIME <= now)
			drop(entry);
	}
	any = all.count;
	unlock_all();
	return any;
}

/* A watch slows the program's munmap, and is in the way of its own userfaultfd. */
static void age(uint64_t now)
{
	if (pthread_mutex_trylock(&all.watch_lock))
		return;
	if ((!drop_idle(now) && all.last_watch + IDLE_TIME <= now) || weft_uffd_has_rival()) {
		forget((struct weft_pages){ 0, UINTPTR_MAX });
		weft_uffd_unwatch_all();
		all.watching = false;
	}
	pthread_mutex_unlock(&all.watch_lock);
}

static uint64_t tidy(struct weft_task *task, unsigned int fired)
{
	uint64_t now = weft_now();
	eventfd_t events;

	if (fired)
		eventfd_read(task->fds[0], &events);
	else
		weft_task_watch(task, 0);
	catch_up();
	if (all.watching && now >= all.next_ageing) {
		all.next_ageing = now + AGEING_PERIOD;
		age(now);
	}
	collect();
	if (fired)
		return now + COLLECT_DELAY;
	return all.watching ? all.next_ageing : WEFT_NEVER;
}

static int start_task(void)
{
	int err;

	all.task.run = tidy;
	all.task.fds[0] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (all.task.fds[0] < 0)
		return weft_errno();
	err = weft_task_start(&all.task);
	if (err)
		close_eventfd();
	return err;
}

/* It is large and mostly untouched, which malloc would not keep so. */
static int create(struct weft_nic *nic, struct weft_pin_cache **created)
{
	struct weft_pin_cache *cache = mmap(NULL, sizeof(*cache), PROT_READ | PROT_WRITE,
					    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (cache == MAP_FAILED)
		return weft_errno();
	err = weft_list_empty(&all.caches) ? start_task() : 0;
	if (err) {
		munmap(cache, sizeof(*cache));
		return err;
	}
	cache->nic = nic;
	weft_pool_init(&cache->pool, sizeof(struct entry), WEFT_POOL_NO_INDEX);
	cache->generation = all.generation;
	lock_all();
	weft_list_add_tail(&all.caches, &cache->node);
	unlock_all();
	weft_set_reclaim(weft_pin_cache_shrink);
	*created = cache;
	return 0;
}

int weft_pin_cache_open(struct weft_nic *nic, const struct weft_settings *settings,
			struct weft_pin_cache **opened)
{
	struct weft_pin_cache *cache;
	int err = 0;

	pthread_mutex_lock(&all.life);
	weft_list_for_each(cache, &all.caches, node) {
		if (cache->nic == nic)
			break;
	}
	if (!cache)
		err = create(nic, &cache);
	if (cache) {
		cache->users++;
		all.setting = settings->pin_cache;
		all.limit = limit_under(settings->pin_cache);
		*opened = cache;
	}
	pthread_mutex_unlock(&all.life);
	return err;
}

static void destroy(struct weft_pin_cache *cache)
{
	lock_all();
	drop_overlapping(cache, (struct weft_pages){ 0, UINTPTR_MAX }, false);
	weft_list_remove(&cache->node);
	unlock_all();
	/* Another thread may be deregistering some of them. */
	for (collect(); cache->alive; collect())
		weft_nap();
	weft_pool_fini(&cache->pool);
	munmap(cache, sizeof(*cache));
	if (!weft_list_empty(&all.caches))
		return;
	weft_task_stop(&all.task);
	weft_uffd_stop();
	all.watching = false;
	close_eventfd();
}

void weft_pin_cache_close(struct weft_pin_cache *cache)
{
	if (is_inherited(cache))
		return;
	pthread_mutex_lock(&all.life);
	if (!--cache->users)
		destroy(cache);
	pthread_mutex_unlock(&all.life);
}

void weft_pin_cache_query(const struct weft_settings *settings, struct weft_pin_cache_info *info)
{
	*info = (struct weft_pin_cache_info){ .limit = limit_under(settings->pin_cache) };
	if (settings->pin_cache)
		info->obstacle = weft_uffd_obstacle();
}
