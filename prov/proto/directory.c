#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include <weft/base/map.h>
#include <weft/proto/directory.h>

#define NONE UINT32_MAX
#define FIRST_CAPACITY 16
#define LOOKUP_PATIENCE WEFT_MILLISECOND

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
	struct weft_directory directory;
	pthread_mutex_t lock; /* robust, and in place of the directory's */
	atomic_bool overdue;  /* its holder has outlasted the patience of a change */
	fi_addr_t addresses[WEFT_SHARED_DIRECTORY_MAX];
	struct entry entries[WEFT_SHARED_DIRECTORY_MAX];
};

/* Orders this process's accesses for another's. ThreadSanitizer has no fences, nor sees that process. */
static void fence(void)
{
#ifdef __SANITIZE_THREAD__
	atomic_signal_fence(memory_order_seq_cst);
#else
	atomic_thread_fence(memory_order_acq_rel);
#endif
}

static struct entry *entries(const struct weft_directory *directory)
{
	return (struct entry *)((directory->shared ? (uintptr_t)directory : 0) + directory->table);
}

static uint32_t *bucket_of(const struct weft_directory *directory, const struct weft_name *name)
{
	return &entries(directory)[weft_hash(weft_name_id(name)) & (directory->capacity - 1)]
			.bucket;
}

static bool holds_name(const struct weft_directory *directory, fi_addr_t index)
{
	return index < directory->used && entries(directory)[index].name.magic;
}

static void link_name(struct weft_directory *directory, uint32_t index)
{
	struct entry *entry = &entries(directory)[index];
	uint32_t *bucket = bucket_of(directory, &entry->name);

	entry->next = *bucket;
	*bucket = index;
}

static void unlink_name(struct weft_directory *directory, uint32_t index)
{
	struct entry *table = entries(directory);
	uint32_t *link = bucket_of(directory, &table[index].name);

	while (*link != index)
		link = &table[*link].next;
	*link = table[index].next;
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

/* Touching a page of a full tmpfs would raise SIGBUS. Kernels before 5.14 cannot tell us. */
static bool populate(void *start, size_t length)
{
	size_t lead = (uintptr_t)start % (size_t)getpagesize();

	if (!madvise((char *)start - lead, lead + length, MADV_POPULATE_WRITE) || errno == EINVAL)
		return true;
	weft_shortage(errno == EFAULT ? WEFT_LIMIT_DEV_SHM : WEFT_LIMIT_MEMORY);
	return false;
}

static int make_room(struct weft_directory *directory, size_t capacity)
{
	struct entry *table = entries(directory);

	if (capacity > (directory->shared ? WEFT_SHARED_DIRECTORY_MAX : WEFT_DIRECTORY_MAX))
		return -FI_ENOSPC;
	if (directory->shared) {
		if (!populate(table, capacity * sizeof(*table)) ||
		    !populate(weft_directory_addresses(directory), capacity * sizeof(fi_addr_t)))
			return -FI_ENOMEM;
		return 0;
	}
	table = weft_reallocarray(table, capacity, sizeof(*table));
	if (!table)
		return -FI_ENOMEM;
	directory->table = (uintptr_t)table;
	return 0;
}

/* Only a table without vacancies grows. */
static WEFT_COLD int grow(struct weft_directory *directory)
{
	size_t capacity = weft_max(FIRST_CAPACITY, 2 * (size_t)directory->capacity);
	int err = make_room(directory, capacity);

	if (err)
		return err;
	directory->capacity = (uint32_t)capacity;
	for (size_t i = 0; i < capacity; i++)
		entries(directory)[i].bucket = NONE;
	for (uint32_t i = 0; i < directory->used; i++)
		link_name(directory, i);
	return 0;
}

static int take_index(struct weft_directory *directory, uint32_t *index)
{
	struct entry *table = entries(directory);
	int err;

	if (directory->vacant != NONE) {
		*index = directory->vacant;
		directory->vacant = merge_vacancies(table, table[*index].vacancy.left,
						    table[*index].vacancy.right);
		return 0;
	}
	err = directory->used == directory->capacity ? grow(directory) : 0;
	if (!err)
		*index = directory->used++;
	return err;
}

static void publish(struct weft_directory *directory, uint32_t index)
{
	if (directory->shared)
		weft_directory_addresses(directory)[index] =
			holds_name(directory, index) ? index : FI_ADDR_NOTAVAIL;
}

static void add_vacancy(struct weft_directory *directory, uint32_t index)
{
	struct entry *table = entries(directory);

	table[index].vacancy.left = NONE;
	table[index].vacancy.right = NONE;
	directory->vacant = merge_vacancies(table, directory->vacant, index);
}

/* A name's magic is written last and cleared first, and all else follows from the names. */
static WEFT_COLD void repair(struct weft_directory *directory)
{
	directory->vacant = NONE;
	for (size_t i = 0; i < directory->capacity; i++)
		entries(directory)[i].bucket = NONE;
	for (uint32_t i = 0; i < directory->used; i++) {
		if (holds_name(directory, i))
			link_name(directory, i);
		else
			add_vacancy(directory, i);
		publish(directory, i);
	}
	atomic_fetch_add(&directory->removals, 1);
	atomic_fetch_add(&directory->changes, 1);
}

static pthread_mutex_t *shared_lock(struct weft_directory *directory)
{
	return &weft_container(directory, struct shared_layout, directory)->lock;
}

/* Only a shared one can fail. */
static bool lock(struct weft_directory *directory, uint64_t patience)
{
	unsigned int rounds = 0;
	uint64_t deadline = 0;
	int err;

	if (!directory->shared) {
		weft_lock(&directory->lock);
		return true;
	}
	while ((err = pthread_mutex_trylock(shared_lock(directory))) == EBUSY) {
		deadline = deadline ?: weft_now() + patience;
		if (weft_now() > deadline)
			return false;
		weft_back_off(&rounds);
	}
	if (err == EOWNERDEAD) {
		repair(directory);
		pthread_mutex_consistent(shared_lock(directory));
	}
	return true;
}

/* A call with many names waits once. */
static bool lock_to_change(struct weft_directory *directory)
{
	atomic_bool *overdue;
	bool locked;

	if (!directory->shared)
		return lock(directory, 0);
	overdue = &weft_container(directory, struct shared_layout, directory)->overdue;
	locked = lock(directory, load_relaxed(overdue) ? LOOKUP_PATIENCE : directory->patience);
	store_relaxed(overdue, !locked);
	return locked;
}

/* Needs no lock in a shared one: an entry is used again only after a removal has been counted. */
static bool read_name(const struct weft_directory *directory, fi_addr_t index,
		      struct weft_name *name)
{
	uint64_t removals;
	bool held;

	do {
		removals = atomic_load(&directory->removals);
		held = holds_name(directory, index);
		fence();
		if (held)
			*name = entries(directory)[index].name;
		fence();
		held = held && holds_name(directory, index);
	} while (removals != atomic_load(&directory->removals));
	return held;
}

static void unlock(struct weft_directory *directory)
{
	if (directory->shared)
		pthread_mutex_unlock(shared_lock(directory));
	else
		weft_unlock(&directory->lock);
}

static void store_name(struct entry *entry, const struct weft_name *name)
{
	struct weft_name unmarked = *name;

	unmarked.magic = 0;
	entry->name = unmarked;
	fence();
	entry->name.magic = name->magic;
}

void weft_directory_init(struct weft_directory *directory)
{
	*directory = (struct weft_directory){ .vacant = NONE };
}

void weft_directory_fini(struct weft_directory *directory)
{
	free(entries(directory));
}

int weft_directory_insert(struct weft_directory *directory, const struct weft_name *name,
			  fi_addr_t *index)
{
	uint32_t taken;
	int err;

	if (!lock_to_change(directory))
		return -FI_ETIMEDOUT;
	err = take_index(directory, &taken);
	if (!err) {
		store_name(&entries(directory)[taken], name);
		link_name(directory, taken);
		publish(directory, taken);
		atomic_fetch_add(&directory->changes, 1);
		*index = taken;
	}
	unlock(directory);
	return err;
}

static void vacate(struct weft_directory *directory, uint32_t index)
{
	unlink_name(directory, index);
	entries(directory)[index].vacancy.magic = 0;
	fence();
	add_vacancy(directory, index);
	publish(directory, index);
	atomic_fetch_add(&directory->removals, 1);
	atomic_fetch_add(&directory->changes, 1);
}

int weft_directory_remove(struct weft_directory *directory, fi_addr_t index)
{
	bool found;

	if (!lock_to_change(directory))
		return -FI_ETIMEDOUT;
	found = holds_name(directory, index);
	if (found)
		vacate(directory, (uint32_t)index);
	unlock(directory);
	return found ? 0 : -FI_EINVAL;
}

int weft_directory_get(struct weft_directory *directory, fi_addr_t index, struct weft_name *name)
{
	bool locked = lock(directory, 0), found = read_name(directory, index, name);

	if (locked)
		unlock(directory);
	return found ? 0 : -FI_EINVAL;
}

static uint32_t scan(const struct weft_directory *directory, const struct weft_name *name)
{
	struct weft_name held;

	for (uint32_t i = 0; i < directory->used; i++) {
		if (read_name(directory, i, &held) && !memcmp(&held, name, sizeof(held)))
			return i;
	}
	return NONE;
}

/* Without the lock, the chains may be half made. */
static uint32_t find(const struct weft_directory *directory, const struct weft_name *name,
		     bool locked)
{
	uint32_t index;

	if (!locked)
		return scan(directory, name);
	index = directory->capacity ? *bucket_of(directory, name) : NONE;
	while (index != NONE && memcmp(&entries(directory)[index].name, name, sizeof(*name)) != 0)
		index = entries(directory)[index].next;
	return index;
}

fi_addr_t weft_directory_find(struct weft_directory *directory, const struct weft_name *name)
{
	bool locked = lock(directory, LOOKUP_PATIENCE);
	uint32_t index = find(directory, name, locked);

	if (locked)
		unlock(directory);
	return index == NONE ? FI_ADDR_NOTAVAIL : index;
}

/* An endpoint on all addresses has the whole of 127/8, which no hash can find. */
static uint32_t find_on_loopback(const struct weft_directory *directory, uint16_t port)
{
	for (uint32_t i = 0; i < directory->used; i++) {
		const struct weft_name *name = &entries(directory)[i].name;

		if (holds_name(directory, i) && name->port == port &&
		    weft_name_is_ipv4_loopback(name) && !weft_name_is_opaque(name))
			return i;
	}
	return NONE;
}

fi_addr_t weft_directory_find_any(struct weft_directory *directory,
				  const struct weft_name *addresses, size_t count)
{
	bool locked = lock(directory, LOOKUP_PATIENCE), loopback = false;
	uint32_t index = NONE;

	for (size_t i = 0; i < count && index == NONE; i++) {
		index = find(directory, &addresses[i], locked);
		loopback |= weft_name_is_ipv4_loopback(&addresses[i]);
	}
	if (index == NONE && loopback)
		index = find_on_loopback(directory, addresses->port);
	if (locked)
		unlock(directory);
	return index == NONE ? FI_ADDR_NOTAVAIL : index;
}

size_t weft_directory_footprint(struct weft_directory *directory)
{
	bool locked = lock(directory, 0);
	size_t capacity = directory->capacity;

	if (locked)
		unlock(directory);
	return capacity * sizeof(struct entry);
}

size_t weft_directory_shared_size(void)
{
	return sizeof(struct shared_layout);
}

void weft_directory_init_shared(struct weft_directory *directory)
{
	pthread_mutexattr_t attr;

	weft_directory_init(directory);
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(shared_lock(directory), &attr);
	pthread_mutexattr_destroy(&attr);
	directory->shared = true;
	directory->patience = WEFT_SECOND;
	directory->table = offsetof(struct shared_layout, entries);
}

fi_addr_t *weft_directory_addresses(struct weft_directory *directory)
{
	return weft_container(directory, struct shared_layout, directory)->addresses;
}
