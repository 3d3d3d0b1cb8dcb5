#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include <weft/base/map.h>
#include <weft/proto/av_table.h>

#define NONE UINT32_MAX
#define FIRST_CAPACITY 16
#define LOOKUP_PATIENCE WEFT_MILLISECOND
/* Only one name that is there many times makes a longer chain. */
#define CHAIN_MAX 32

/* The table is its own hash table: entry n also heads bucket n. */
struct entry {
	union {
		struct weft_name name;
		/* Free entries form a skew heap, with the lowest index on top. */
		struct {
			uint16_t magic; /* 0 */
			uint32_t left, right;
		} vacancy;
	};
	uint32_t next, bucket;
};

struct shared_layout {
	struct weft_av_table av;
	pthread_mutex_t lock; /* robust, and in place of the AV table's */
	atomic_bool overdue;  /* its holder has outlasted the patience of a change */
	fi_addr_t addresses[WEFT_AV_SHARED_MAX];
	struct entry entries[WEFT_AV_SHARED_MAX];
	uint32_t back_links[WEFT_AV_SHARED_MAX];
};

/*
 * Orders this process's accesses for another's. ThreadSanitizer has no fences, nor sees that
 * process.
 */
static void fence(void)
{
#ifdef __SANITIZE_THREAD__
	atomic_signal_fence(memory_order_seq_cst);
#else
	atomic_thread_fence(memory_order_acq_rel);
#endif
}

static struct entry *entries(const struct weft_av_table *av)
{
	return (struct entry *)((av->shared ? (uintptr_t)av : 0) + av->table);
}

static uint32_t *bucket_of(const struct weft_av_table *av, const struct weft_name *name)
{
	return &entries(av)[weft_hash(weft_name_id(name)) & (av->capacity - 1)].bucket;
}

static bool holds_name(const struct weft_av_table *av, fi_addr_t index)
{
	return index < av->used && entries(av)[index].name.magic;
}

/* Touching a page of a full tmpfs would raise SIGBUS. Kernels before 5.14 cannot tell us. */
static bool populate(void *start, size_t length)
{
	size_t lead = (uintptr_t)start % (size_t)getpagesize();

	if (!madvise((char *)start - lead, lead + length, MADV_POPULATE_WRITE) || errno == EINVAL)
		return true;
	weft_limit_hit(errno == EFAULT ? WEFT_LIMIT_DEV_SHM : WEFT_LIMIT_MEMORY);
	return false;
}

static uint32_t *back_links(struct weft_av_table *av)
{
	return av->shared ? weft_container(av, struct shared_layout, av)->back_links :
			    av->back_links;
}

/* Without memory, chains are walked as before. */
static WEFT_COLD void make_back_links(struct weft_av_table *av)
{
	if (!av->shared)
		av->back_links = weft_calloc(av->capacity, sizeof(uint32_t));
	if (av->shared ? !populate(back_links(av), av->capacity * sizeof(uint32_t)) :
			 !av->back_links)
		return;
	for (uint32_t i = 0; i < av->used; i++) {
		if (holds_name(av, i) && entries(av)[i].next != NONE)
			back_links(av)[entries(av)[i].next] = i;
	}
	av->has_back_links = true;
}

static bool is_loopback_address(const struct weft_name *name)
{
	return weft_name_is_ipv4_loopback(name) && !weft_name_is_opaque(name);
}

static bool is_odd_loopback(const struct weft_name *name)
{
	return is_loopback_address(name) && name->ipv4.s_addr != htonl(INADDR_LOOPBACK);
}

static void link_name(struct weft_av_table *av, uint32_t index)
{
	struct entry *entry = &entries(av)[index];
	uint32_t *bucket = bucket_of(av, &entry->name);

	entry->next = *bucket;
	*bucket = index;
	if (av->has_back_links && entry->next != NONE)
		back_links(av)[entry->next] = index;
	av->odd_loopbacks += is_odd_loopback(&entry->name);
}

static void unlink_name(struct weft_av_table *av, uint32_t index)
{
	struct entry *table = entries(av);
	uint32_t *link = bucket_of(av, &table[index].name), next = table[index].next;

	for (size_t steps = 0; *link != index; steps++) {
		if (steps == CHAIN_MAX)
			make_back_links(av);
		link = &table[av->has_back_links ? back_links(av)[index] : *link].next;
	}
	*link = next;
	if (av->has_back_links && next != NONE)
		back_links(av)[next] = back_links(av)[index];
	av->odd_loopbacks -= is_odd_loopback(&table[index].name);
}

static void unlink_all(struct weft_av_table *av)
{
	for (size_t i = 0; i < av->capacity; i++)
		entries(av)[i].bucket = NONE;
	av->odd_loopbacks = 0;
	av->has_back_links = false;
	free(av->back_links);
	av->back_links = NULL;
}

static uint32_t merge_vacancies(struct entry *table, uint32_t one, uint32_t other)
{
	uint32_t top, *link = &top;

	while (one != NONE && other != NONE) {
		uint32_t lower = weft_min(one, other);

		other = weft_max(one, other);
		one = table[lower].vacancy.right;
		table[lower].vacancy.right = table[lower].vacancy.left;
		*link = lower;
		link = &table[lower].vacancy.left;
	}
	*link = weft_min(one, other);
	return top;
}

static int resize_ids(struct weft_av_table *av, size_t capacity)
{
	fi_addr_t *ids = weft_reallocarray(av->ids, capacity, sizeof(*ids));

	if (!ids)
		return -FI_ENOMEM;
	av->ids = ids;
	return 0;
}

static int need_ids(struct weft_av_table *av)
{
	int err;

	if (av->ids)
		return 0;
	err = resize_ids(av, weft_max(FIRST_CAPACITY, av->capacity));
	for (uint32_t i = 0; !err && i < av->used; i++)
		av->ids[i] = i;
	return err;
}

static int make_room(struct weft_av_table *av, size_t capacity)
{
	struct entry *table = entries(av);

	if (capacity > (av->shared ? WEFT_AV_SHARED_MAX : WEFT_AV_TABLE_MAX))
		return -FI_ENOSPC;
	if (av->shared) {
		if (!populate(table, capacity * sizeof(*table)) ||
		    !populate(weft_av_table_addresses(av), capacity * sizeof(fi_addr_t)))
			return -FI_ENOMEM;
		return 0;
	}
	table = weft_reallocarray(table, capacity, sizeof(*table));
	if (!table)
		return -FI_ENOMEM;
	av->table = (uintptr_t)table;
	return av->ids ? resize_ids(av, capacity) : 0;
}

/* Only a table without vacancies grows. */
static WEFT_COLD int grow(struct weft_av_table *av)
{
	size_t capacity = weft_max(FIRST_CAPACITY, 2 * (size_t)av->capacity);
	int err = make_room(av, capacity);

	if (err)
		return err;
	av->capacity = (uint32_t)capacity;
	unlink_all(av);
	for (uint32_t i = 0; i < av->used; i++)
		link_name(av, i);
	return 0;
}

static int take_index(struct weft_av_table *av, uint32_t *index)
{
	struct entry *table = entries(av);
	int err;

	if (av->vacant != NONE) {
		*index = av->vacant;
		av->vacant = merge_vacancies(table, table[*index].vacancy.left,
					     table[*index].vacancy.right);
		return 0;
	}
	err = av->used == av->capacity ? grow(av) : 0;
	if (!err)
		*index = av->used++;
	return err;
}

static void publish(struct weft_av_table *av, uint32_t index)
{
	if (av->shared)
		weft_av_table_addresses(av)[index] =
			holds_name(av, index) ? index : FI_ADDR_NOTAVAIL;
}

static void add_vacancy(struct weft_av_table *av, uint32_t index)
{
	struct entry *table = entries(av);

	table[index].vacancy.left = NONE;
	table[index].vacancy.right = NONE;
	av->vacant = merge_vacancies(table, av->vacant, index);
}

/* A name's magic is written last and cleared first, and all else follows from the names. */
static WEFT_COLD void repair(struct weft_av_table *av)
{
	av->vacant = NONE;
	unlink_all(av);
	for (uint32_t i = 0; i < av->used; i++) {
		if (holds_name(av, i))
			link_name(av, i);
		else
			add_vacancy(av, i);
		publish(av, i);
	}
	atomic_fetch_add(&av->removals, 1);
	atomic_fetch_add(&av->changes, 1);
}

static pthread_mutex_t *shared_lock(struct weft_av_table *av)
{
	return &weft_container(av, struct shared_layout, av)->lock;
}

/* Only a shared one can fail. */
static bool lock(struct weft_av_table *av, uint64_t patience)
{
	unsigned int rounds = 0;
	uint64_t deadline = 0;
	int err;

	if (!av->shared) {
		weft_lock(&av->lock);
		return true;
	}
	while ((err = pthread_mutex_trylock(shared_lock(av))) == EBUSY) {
		deadline = deadline ?: weft_now() + patience;
		if (weft_now() > deadline)
			return false;
		weft_back_off(&rounds);
	}
	if (err == EOWNERDEAD) {
		repair(av);
		pthread_mutex_consistent(shared_lock(av));
	}
	return true;
}

/* A call with many names waits once. */
static bool lock_to_change(struct weft_av_table *av)
{
	atomic_bool *overdue;
	bool locked;

	if (!av->shared)
		return lock(av, 0);
	overdue = &weft_container(av, struct shared_layout, av)->overdue;
	locked = lock(av, load_relaxed(overdue) ? LOOKUP_PATIENCE : av->patience);
	store_relaxed(overdue, !locked);
	return locked;
}

/* Needs no lock in a shared one: an entry is used again only after a removal has been counted. */
static bool read_name(const struct weft_av_table *av, fi_addr_t index, struct weft_name *name)
{
	uint64_t removals;
	bool held;

	do {
		removals = atomic_load(&av->removals);
		held = holds_name(av, index);
		fence();
		if (held)
			*name = entries(av)[index].name;
		fence();
		held = held && holds_name(av, index);
	} while (removals != atomic_load(&av->removals));
	return held;
}

static void unlock(struct weft_av_table *av)
{
	if (av->shared)
		pthread_mutex_unlock(shared_lock(av));
	else
		weft_unlock(&av->lock);
}

static void store_name(struct entry *entry, const struct weft_name *name)
{
	struct weft_name unmarked = *name;

	unmarked.magic = 0;
	entry->name = unmarked;
	fence();
	entry->name.magic = name->magic;
}

void weft_av_table_init(struct weft_av_table *av)
{
	*av = (struct weft_av_table){ .vacant = NONE, .key_id = WEFT_AUTH_KEY_HANDLE };
}

void weft_av_table_fini(struct weft_av_table *av)
{
	free(entries(av));
	free(av->ids);
	free(av->back_links);
}

int weft_av_table_insert_with_id(struct weft_av_table *av, const struct weft_name *name,
				 const fi_addr_t *id, fi_addr_t *index)
{
	uint32_t taken = NONE;
	int err;

	if (!lock_to_change(av))
		return -FI_ETIMEDOUT;
	err = (id ? need_ids(av) : 0) ?: take_index(av, &taken);
	if (!err) {
		if (av->ids)
			av->ids[taken] = id ? *id : taken;
		store_name(&entries(av)[taken], name);
		link_name(av, taken);
		publish(av, taken);
		atomic_fetch_add(&av->changes, 1);
		*index = taken;
	}
	unlock(av);
	return err;
}

int weft_av_table_insert(struct weft_av_table *av, const struct weft_name *name, fi_addr_t *index)
{
	return weft_av_table_insert_with_id(av, name, NULL, index);
}

static void vacate(struct weft_av_table *av, uint32_t index)
{
	unlink_name(av, index);
	entries(av)[index].vacancy.magic = 0;
	fence();
	add_vacancy(av, index);
	publish(av, index);
	atomic_fetch_add(&av->removals, 1);
	atomic_fetch_add(&av->changes, 1);
}

int weft_av_table_remove(struct weft_av_table *av, fi_addr_t index)
{
	bool found;

	if (!lock_to_change(av))
		return -FI_ETIMEDOUT;
	found = holds_name(av, index);
	if (found)
		vacate(av, (uint32_t)index);
	unlock(av);
	return found ? 0 : -FI_EINVAL;
}

int weft_av_table_get(struct weft_av_table *av, fi_addr_t index, struct weft_name *name)
{
	bool locked = lock(av, 0), found = read_name(av, index, name);

	if (locked)
		unlock(av);
	return found ? 0 : -FI_EINVAL;
}

int weft_av_table_set_id(struct weft_av_table *av, fi_addr_t index, fi_addr_t id)
{
	int err;

	weft_lock(&av->lock);
	err = holds_name(av, index) ? need_ids(av) : -FI_EINVAL;
	if (!err) {
		av->ids[index] = id;
		atomic_fetch_add(&av->changes, 1);
	}
	weft_unlock(&av->lock);
	return err;
}

fi_addr_t weft_av_table_id(struct weft_av_table *av, fi_addr_t index)
{
	fi_addr_t id;

	if (av->shared)
		return index;
	weft_lock(&av->lock);
	id = av->ids ? av->ids[index] : index;
	weft_unlock(&av->lock);
	return id;
}

static uint32_t scan(const struct weft_av_table *av, const struct weft_name *name)
{
	struct weft_name held;

	for (uint32_t i = 0; i < av->used; i++) {
		if (read_name(av, i, &held) && !memcmp(&held, name, sizeof(held)))
			return i;
	}
	return NONE;
}

/* Without the lock, the chains may be half made. */
static uint32_t find(const struct weft_av_table *av, const struct weft_name *name, bool locked)
{
	uint32_t index;

	if (!locked)
		return scan(av, name);
	index = av->capacity ? *bucket_of(av, name) : NONE;
	while (index != NONE && memcmp(&entries(av)[index].name, name, sizeof(*name)) != 0)
		index = entries(av)[index].next;
	return index;
}

fi_addr_t weft_av_table_find(struct weft_av_table *av, const struct weft_name *name)
{
	bool locked = lock(av, LOOKUP_PATIENCE);
	uint32_t index = find(av, name, locked);

	if (locked)
		unlock(av);
	return index == NONE ? FI_ADDR_NOTAVAIL : index;
}

/* An endpoint on all addresses has the whole of 127/8, of which a hash finds only the usual one. */
static uint32_t find_on_loopback(const struct weft_av_table *av, uint16_t port, bool locked)
{
	struct weft_name usual = { .magic = WEFT_NAME_MAGIC,
				   .family = AF_INET,
				   .port = port,
				   .ipv4.s_addr = htonl(INADDR_LOOPBACK) };

	if (locked && !av->odd_loopbacks)
		return find(av, &usual, true);
	for (uint32_t i = 0; i < av->used; i++) {
		const struct weft_name *name = &entries(av)[i].name;

		if (holds_name(av, i) && name->port == port && is_loopback_address(name))
			return i;
	}
	return NONE;
}

fi_addr_t weft_av_table_find_any(struct weft_av_table *av, const struct weft_name *addresses,
				 size_t count)
{
	bool locked = lock(av, LOOKUP_PATIENCE), loopback = false;
	uint32_t index = NONE;

	for (size_t i = 0; i < count && index == NONE; i++) {
		index = find(av, &addresses[i], locked);
		loopback |= weft_name_is_ipv4_loopback(&addresses[i]);
	}
	if (index == NONE && loopback)
		index = find_on_loopback(av, addresses->port, locked);
	if (locked)
		unlock(av);
	return index == NONE ? FI_ADDR_NOTAVAIL : index;
}

size_t weft_av_table_footprint(struct weft_av_table *av)
{
	bool locked = lock(av, 0);
	size_t bytes = av->capacity * (sizeof(struct entry) + (av->ids ? sizeof(*av->ids) : 0) +
				       (av->has_back_links ? sizeof(uint32_t) : 0));

	if (locked)
		unlock(av);
	return bytes;
}

size_t weft_av_table_shared_size(void)
{
	return sizeof(struct shared_layout);
}

void weft_av_table_init_shared(struct weft_av_table *av)
{
	pthread_mutexattr_t attr;

	weft_av_table_init(av);
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(shared_lock(av), &attr);
	pthread_mutexattr_destroy(&attr);
	av->shared = true;
	av->patience = WEFT_SECOND;
	av->table = offsetof(struct shared_layout, entries);
}

fi_addr_t *weft_av_table_addresses(struct weft_av_table *av)
{
	return weft_container(av, struct shared_layout, av)->addresses;
}
