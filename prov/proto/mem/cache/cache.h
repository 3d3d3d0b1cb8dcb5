/* The registration cache's state, and what its parts call of each other. */
#pragma once

#include <weft/base/lock.h>
#include <weft/base/pool.h>
#include <weft/base/service.h>
#include "proto/mem/pin_cache.h"
#include "cost.h"
#include "silent.h"
#include "watch.h"

#define WEFT_CACHE_ENTRIES 16384
#define WEFT_CACHE_IDLE_TIME (10 * WEFT_SECOND)
/* So that in a stream the next add collects, and a storm of events does not keep the service awake. */
#define WEFT_COLLECT_DELAY (2 * WEFT_MILLISECOND)
#define WEFT_INDEX_LOCK_BITS 4

/* After ibv_fork_init, libibverbs hides what is pinned from children. */
enum weft_pin_effect {
	WEFT_PIN_UNTRIED,
	WEFT_PIN_HARMLESS,
	WEFT_PIN_HIDES,
};

struct weft_cache_entry {
	struct weft_cached_pin public;
	struct weft_pin_cache *cache;
	struct weft_pages range;
	size_t length; /* as it was asked for, by which costs are looked up */
	struct weft_watch watch;
	struct weft_evidence evidence;
	bool for_stamps;	/* the use that it was made for */
	atomic_uint references; /* one is the index's */
	atomic_bool listed;	/* in the index, and so not known to be stale */
	atomic_bool ready;	/* it is listed before it is pinned, so as to miss no change */
	atomic_bool used, has_hit;
	uint64_t last_used;
	struct weft_list node;
	struct weft_cache_entry *next_dead;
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
	struct weft_cache_slot {
		uintptr_t start;
		struct weft_cache_entry *entry;
	} slots[WEFT_CACHE_ENTRIES];
};

struct weft_caches {
	/* A lookup takes one, by its thread. A change to the indexes or this group takes all. */
	struct {
		_Alignas(WEFT_CACHE_LINE) struct weft_lock lock;
	} locks[1 << WEFT_INDEX_LOCK_BITS];
	_Atomic uint64_t applied; /* changes of the watch's log */
	struct weft_list list;
	struct weft_list entries; /* the next to be evicted is first */
	struct weft_list shared;  /* of struct weft_shared_range */
	atomic_size_t count;
	size_t bytes;
	atomic_bool has_dropped; /* so a mapping may be watched for nothing */

	/* Guards the watch and the next three. It is not held while a caller's memory is pinned. */
	pthread_mutex_t watch_lock;
	uint64_t last_watch;
	_Atomic enum weft_pin_effect pin_effect;
	atomic_bool watching;

	atomic_bool impossible;
	unsigned int generation;
	size_t page;
	atomic_size_t setting, limit;
	atomic_bool by_faults; /* page faults count as evidence */
	_Atomic(struct weft_cache_entry *) dead;

	/* Orders opening and closing. The task never takes it. */
	pthread_mutex_t life;
	struct weft_task task;
	uint64_t next_look, next_ageing, next_pruning; /* the task's */
};

extern struct weft_caches weft_caches;

static inline bool weft_cache_is_inherited(const struct weft_pin_cache *cache)
{
	return cache->generation != weft_caches.generation;
}

static inline struct weft_pages weft_pages_of(const void *base, size_t length)
{
	return (struct weft_pages){ (uintptr_t)base & -weft_caches.page,
				    weft_align_up((uintptr_t)base + length, weft_caches.page) };
}

/* entry.c */

/* With one reference, and no pin. NULL without memory. */
struct weft_cache_entry *weft_entry_new(struct weft_pin_cache *cache, struct weft_pages range,
					size_t length);
/* After the last, it waits to be collected. */
void weft_entry_release(struct weft_cache_entry *entry);
/* For the holder of the only reference. */
void weft_entry_unpin(struct weft_cache_entry *entry);
/* Deregisters and frees what waits. Returns whether one had a pin. */
bool weft_entries_collect(void);

/* index.c */

void weft_index_lock(void);
void weft_index_unlock(void);
/* These two need those locks. Whoever uses the pin of an entry that is dropped goes on with it. */
bool weft_index_insert(struct weft_cache_entry *entry, uint64_t now);
void weft_index_drop(struct weft_cache_entry *entry);

/* The rest take the locks that they need. */

/* A ready entry that contains the range, with a reference; or NULL. */
struct weft_cache_entry *weft_index_look_up(struct weft_pin_cache *cache, struct weft_pages range);
/* These two concern all NICs. */
bool weft_index_overlaps(struct weft_pages range);
void weft_index_forget(struct weft_pages range);
/* Harmless if it is not listed. */
void weft_index_discard(struct weft_cache_entry *entry);
/* Drops what the log says has changed. */
void weft_index_catch_up(void);
/* Drops the entries of a NIC, and takes it off the list. */
void weft_index_close(struct weft_pin_cache *cache);

/* evict.c */

/* The bytes that a setting allows now. */
size_t weft_evict_limit(size_t setting);
/* Under the index's locks. Returns whether there is room for one more entry of that size. */
bool weft_evict_for(size_t size, uint64_t now);
void weft_evict_idle(uint64_t now);

/* shared.c */

bool weft_is_shared(struct weft_pages range);

/* task.c */

int weft_cache_task_start(void);
void weft_cache_task_stop(void);
/* In a child. */
void weft_cache_task_forget(void);
/* Under the watch's lock, when a range is about to be watched. */
void weft_cache_task_note_watch(uint64_t now);
