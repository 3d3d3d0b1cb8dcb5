/* Handing out pins: finding one and proving it current, or making one. */
#include <sys/mman.h>
#include <rdma/fi_errno.h>
#include <weft/base/limits.h>
#include <weft/base/log.h>
#include "cache/cache.h"
#include "reg.h"
#include "vma.h"

#define ADD_RETRIES 20

/* What a caller asks for. */
struct use {
	struct weft_mem_domain *md;
	unsigned int rail;
	const void *base;
	size_t length;
	unsigned int access;
	bool stamps;
	bool may_read; /* an operation still has the buffer */
	struct weft_pages range;
};

static struct use use_of(struct weft_mem_domain *md, unsigned int rail, const void *base,
			 size_t length, unsigned int access)
{
	return (struct use){ .md = md,
			     .rail = rail,
			     .base = base,
			     .length = length,
			     .access = access & ~WEFT_CACHE_STAMPS,
			     .stamps = access & WEFT_CACHE_STAMPS,
			     .range = weft_pages_of(base, length) };
}

static struct weft_pin_cache *cache_of(const struct use *use)
{
	return use->md->pin_caches[use->rail];
}

static struct weft_cache_entry *entry_of(struct weft_cached_pin *pin)
{
	return weft_container(pin, struct weft_cache_entry, public);
}

/*
 * Stamps show whether the pin had the buffer's pages. They need the watch all the same, since the
 * NIC must not write to pages that have moved elsewhere. Frames need it only to show that the buffer
 * is writable. The log is read after the check, which waits until it has every change that is over.
 */
static enum weft_watch_state prove(struct weft_cache_entry *entry, const struct use *use)
{
	enum weft_watch_state state = WEFT_WATCH_INTACT;

	if (use->stamps || !entry->evidence.frames || use->access & WEFT_PIN_LOCAL_WRITE)
		state = weft_watch_check(&entry->watch, use->range);
	weft_index_catch_up();
	if (state == WEFT_WATCH_BROKEN)
		weft_index_discard(entry);
	if (!entry->listed)
		return WEFT_WATCH_BROKEN;
	/* Without evidence it stays listed, for those who stamp. */
	if (state == WEFT_WATCH_INTACT && !use->stamps &&
	    !weft_evidence_check(&entry->evidence, entry->range.start, use->range,
				 use->may_read ? use->base : NULL))
		return WEFT_WATCH_BROKEN;
	return state;
}

/* A pin that was made for a send has not paid off while only receives hit it. */
static void note_hit(struct weft_cache_entry *entry, const struct use *use)
{
	store_relaxed(&entry->used, true);
	if (load_relaxed(&entry->has_hit) || (use->stamps && !entry->for_stamps))
		return;
	entry->has_hit = true;
	weft_cost_paid_off(&entry->cache->cost, entry->range.start, true);
}

/* Asks so many times more while another thread is changing some mapping. */
static struct weft_cache_entry *find(const struct use *use, unsigned int retries)
{
	enum weft_watch_state state = WEFT_WATCH_BROKEN;
	struct weft_cache_entry *entry;

	weft_index_catch_up();
	entry = weft_index_look_up(cache_of(use), use->range);
	if (!entry)
		return NULL;
	if ((use->stamps || load_relaxed(&entry->evidence.holds)) &&
	    weft_pin_suits(&entry->public.pin, use->md, use->rail, use->base, use->length,
			   use->access)) {
		while ((state = prove(entry, use)) == WEFT_WATCH_BUSY && retries--)
			weft_nap();
	}
	if (state != WEFT_WATCH_INTACT) {
		weft_entry_release(entry);
		return NULL;
	}
	note_hit(entry, use);
	return entry;
}

static bool has_proof(const struct use *use)
{
	return use->stamps || weft_frames_show() || load_relaxed(&weft_caches.by_faults);
}

static bool may_cache(const struct use *use)
{
	size_t limit = load_relaxed(&weft_caches.limit);

	return has_proof(use) && use->length <= limit && use->range.start < use->range.end &&
	       weft_pages_size(use->range) <= limit && !load_relaxed(&weft_caches.impossible) &&
	       !weft_cache_is_inherited(cache_of(use));
}

struct weft_cached_pin *weft_pin_cache_find(struct weft_mem_domain *md, unsigned int rail,
					    const void *base, size_t length, unsigned int access)
{
	struct use use = use_of(md, rail, base, length, access);
	struct weft_cache_entry *entry;

	use.may_read = true;
	entry = may_cache(&use) ? find(&use, 0) : NULL;
	return entry ? &entry->public : NULL;
}

static bool pins_hide(void)
{
	return load_relaxed(&weft_caches.pin_effect) == WEFT_PIN_HIDES;
}

bool weft_pin_cache_is_worth_once(struct weft_mem_domain *md, unsigned int rail, size_t length,
				  bool overlaps)
{
	return !pins_hide() && weft_cost_beats_copy(&md->pin_caches[rail]->cost, length, overlaps);
}

bool weft_pin_cache_is_worth(struct weft_mem_domain *md, unsigned int rail, const void *base,
			     size_t length, unsigned int access, bool overlaps)
{
	struct use use = use_of(md, rail, base, length, access);

	return (!pins_hide() && may_cache(&use) &&
		weft_cost_is_reused(&cache_of(&use)->cost, use.range.start)) ||
	       weft_pin_cache_is_worth_once(md, rail, length, overlaps);
}

static bool may_keep(const struct use *use)
{
	return may_cache(use) && weft_cost_may_keep(&cache_of(use)->cost, use->range.start);
}

bool weft_pin_cache_would_keep(struct weft_mem_domain *md, unsigned int rail, const void *base,
			       size_t length, unsigned int access)
{
	struct use use = use_of(md, rail, base, length, access);

	return may_keep(&use);
}

void weft_pin_cache_put(struct weft_cached_pin *pin)
{
	struct weft_cache_entry *entry = entry_of(pin);

	if (weft_cache_is_inherited(entry->cache))
		return;
	if (pin->pin.access & WEFT_PIN_REMOTE_READ)
		weft_entry_unpin(entry);
	weft_entry_release(entry);
}

void weft_pin_cache_refute(struct weft_cached_pin *pin)
{
	if (!weft_cache_is_inherited(entry_of(pin)->cache))
		weft_index_discard(entry_of(pin));
}

/* libibverbs does not say whether it hides pins, but that splits the mapping. */
static enum weft_pin_effect try_pin(struct weft_mem_domain *md, unsigned int rail)
{
	char *pages = mmap(NULL, 2 * weft_caches.page, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	enum weft_pin_effect effect = WEFT_PIN_UNTRIED;
	struct weft_vma_reader reader;
	struct weft_vma vma;
	struct weft_pin pin;

	if (pages == MAP_FAILED) {
		weft_limit_check_errno();
		return effect;
	}
	if (!weft_pin_buffer(md, rail, pages, weft_caches.page, WEFT_PIN_LOCAL_WRITE, &pin)) {
		weft_vma_open(&reader);
		if (weft_vma_find(&reader, (uintptr_t)pages, &vma))
			effect = vma.end == (uintptr_t)pages + weft_caches.page ? WEFT_PIN_HIDES :
										  WEFT_PIN_HARMLESS;
		weft_vma_close(&reader);
		weft_nic_unpin(&pin);
	}
	munmap(pages, 2 * weft_caches.page);
	if (effect == WEFT_PIN_HIDES)
		weft_info(MR, "buffers without a descriptor are copied, because of ibv_fork_init");
	return effect;
}

/* Even a pin for one use outlasts its transfer, and a child forked then must have the buffer. */
static bool may_pin(struct weft_mem_domain *md, unsigned int rail)
{
	if (weft_caches.pin_effect == WEFT_PIN_UNTRIED) {
		pthread_mutex_lock(&weft_caches.watch_lock);
		if (weft_caches.pin_effect == WEFT_PIN_UNTRIED)
			weft_caches.pin_effect = try_pin(md, rail);
		pthread_mutex_unlock(&weft_caches.watch_lock);
	}
	return weft_caches.pin_effect == WEFT_PIN_HARMLESS;
}

static bool start_watch(void)
{
	int err = weft_uffd_start(weft_caches.task.fds[0]);

	if (err == -FI_ENOSYS && !atomic_exchange(&weft_caches.impossible, true))
		weft_info(MR, "there is no registration cache, because %s",
			  weft_uffd_obstacle() ?: "the watch does not work");
	return !err;
}

static bool watch_and_insert(struct weft_cache_entry *entry)
{
	uint64_t now = weft_now();
	bool listed = false;

	weft_cost_kept(&entry->cache->cost, entry->range.start);
	pthread_mutex_lock(&weft_caches.watch_lock);
	if (start_watch()) {
		weft_cache_task_note_watch(now);
		if (weft_watch_begin(entry->range, weft_index_forget, &entry->watch)) {
			weft_index_lock();
			listed = weft_index_insert(entry, now);
			weft_index_unlock();
		}
	}
	pthread_mutex_unlock(&weft_caches.watch_lock);
	if (!listed)
		weft_cost_paid_off(&entry->cache->cost, entry->range.start, false);
	return listed;
}

static bool pin_timed(struct weft_cache_entry *entry, const struct use *use)
{
	uint64_t start = weft_now();
	int err = weft_pin_buffer(use->md, use->rail, use->base, use->length, use->access,
				  &entry->public.pin);

	if (!err || err == -FI_ENOMEM)
		weft_cost_pinned(&entry->cache->cost, entry->length, use->length,
				 err ? WEFT_NEVER : weft_now() - start);
	return !err;
}

/*
 * For writing, so that no page is the zero page, or one that a child shares. With windows too, so that
 * one pin serves a buffer that is received into and sent from.
 */
static bool pin_listed(struct weft_cache_entry *entry, struct use use)
{
	bool pinned;

	use.access |= WEFT_PIN_LOCAL_WRITE | weft_pin_send_access(use.md, use.rail);
	if (!use.md->windows_leak[use.rail]) {
		use.base = (void *)use.range.start;
		use.length = weft_pages_size(use.range);
	}
	weft_entries_collect();
	weft_evidence_begin(&entry->evidence, use.range);
	pinned = pin_timed(entry, &use);
	weft_evidence_complete(&entry->evidence, use.range, weft_is_shared(use.range));
	entry->for_stamps = use.stamps;
	if (pinned && weft_watch_complete(&entry->watch))
		entry->ready = true;
	else
		weft_index_discard(entry);
	return pinned;
}

/* Its cost counts for buffers of the whole length. */
static struct weft_cached_pin *make(const struct use *use, size_t whole, bool keep)
{
	struct weft_cache_entry *entry;

	if (weft_cache_is_inherited(cache_of(use)) || !use->length || !may_pin(use->md, use->rail))
		return NULL;
	weft_entries_collect();
	entry = weft_entry_new(cache_of(use), use->range, whole);
	if (!entry)
		return NULL;
	if (keep && watch_and_insert(entry) ? pin_listed(entry, *use) : pin_timed(entry, use))
		return &entry->public;
	weft_entry_release(entry);
	return NULL;
}

struct weft_cached_pin *weft_pin_cache_add(struct weft_mem_domain *md, unsigned int rail,
					   const void *base, size_t length, unsigned int access)
{
	struct use use = use_of(md, rail, base, length, access);
	struct weft_cache_entry *entry;

	store_relaxed(&weft_caches.limit, weft_evict_limit(weft_caches.setting));
	entry = may_cache(&use) && !use.stamps ? find(&use, ADD_RETRIES) : NULL;
	return entry ? &entry->public : make(&use, length, may_keep(&use));
}

struct weft_cached_pin *weft_pin_cache_add_once(struct weft_mem_domain *md, unsigned int rail,
						struct iovec piece, size_t whole,
						unsigned int access)
{
	struct use use = use_of(md, rail, piece.iov_base, piece.iov_len, access);

	return make(&use, whole, false);
}
