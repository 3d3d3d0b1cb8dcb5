#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/limits.h>
#include <weft/base/lock.h>
#include <weft/base/service.h>
#include "grace.h"
#include "uffd.h"
#include "vma.h"

/* The headers that weft is built against may be older than these. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define UNSHARE_TABLE (1U << 1)
#define USER_MODE_ONLY 1
#define FEATURE_WP_SHMEM (1U << 12)
#define MOVE_FROM_HOLES (1U << 1)

struct continue_request {
	uint64_t start, length, mode;
	int64_t result;
};

struct move_request {
	uint64_t to, from, length, mode;
	int64_t result;
};

#define CONTINUE _IOWR(UFFDIO, 7, struct continue_request)
#define MOVE _IOWR(UFFDIO, 5, struct move_request)

/*
 * The last came with Linux 5.19, as did the rule that a pinned page is never replaced by a copy.
 * Before that, a write after mprotect could replace it, with no event.
 */
#define FEATURES                                                                                \
	(UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | \
	 UFFD_FEATURE_EVENT_REMOVE | FEATURE_WP_SHMEM)

/* A part that is no longer than this is checked by one system call, and not two. */
#define HOLE_SIZE ((size_t)512 << 10)

enum {
	LOG_SIZE = 1024,
	/* Steps of weft_back_off() to wait for another thread's change: a few milliseconds. */
	PATIENCE = 400,
	/* Looking for a rival takes at most one part in so many of the time. */
	RIVAL_SHARE = 1000,
	UNWATCH_PASSES = 8,
};

static struct {
	/* Constant while it runs. */
	int fd, wake_fd;
	ino_t inode;
	size_t page;
	char *doorbell; /* watched, and unmapped to end the reader */
	char *hole;	/* never touched */
	pthread_t reader;
	atomic_int reader_tid; /* 0 until it is ready; -1 if it has given up */

	/* The REMOVE events before settled have had their effect, and those before settling will have. */
	uint64_t settled, settling;
	struct weft_grace grace;

	bool has_rival;
	off_t descriptors;
	uint64_t next_look;
} uffd = { .fd = -1 };

/* Only the reader writes it. */
static struct {
	_Alignas(WEFT_CACHE_LINE) _Atomic uint64_t count;
	atomic_uint reads; /* odd while a thread may be awake whose change is not logged yet */
	struct {
		_Atomic uintptr_t start, end;
		atomic_bool early; /* the event comes before the change */
	} slots[LOG_SIZE];
} changes;

static void log_change(uintptr_t start, uintptr_t end, bool early)
{
	uint64_t number = changes.count;

	changes.slots[number % LOG_SIZE].start = start;
	changes.slots[number % LOG_SIZE].end = end;
	changes.slots[number % LOG_SIZE].early = early;
	changes.count = number + 1;
}

static struct weft_pages read_change(uint64_t number, bool *early)
{
	struct weft_pages range = { changes.slots[number % LOG_SIZE].start,
				    changes.slots[number % LOG_SIZE].end };

	*early = changes.slots[number % LOG_SIZE].early;
	if (changes.count - number < LOG_SIZE)
		return range;
	*early = true;
	return (struct weft_pages){ 0, UINTPTR_MAX };
}

uint64_t weft_uffd_changes(void)
{
	return changes.count;
}

struct weft_pages weft_uffd_change(uint64_t number)
{
	bool early;

	return read_change(number, &early);
}

static bool is_in_log(struct weft_pages range, uint64_t since, bool early_only)
{
	for (uint64_t count = changes.count; since < count; since++) {
		bool early;
		struct weft_pages change = read_change(since, &early);

		if (change.start < range.end && range.start < change.end && (early || !early_only))
			return true;
	}
	return false;
}

bool weft_uffd_has_changed(struct weft_pages range, uint64_t since)
{
	return is_in_log(range, since, false);
}

/* On return every event that has been read is in the log. */
static void await_reader(void)
{
	unsigned int reads = changes.reads, rounds = 0;

	while (reads % 2 && changes.reads == reads)
		weft_back_off(&rounds);
}

static void log_event(const struct uffd_msg *event)
{
	if (event->event == UFFD_EVENT_REMAP) {
		log_change(event->arg.remap.from, event->arg.remap.from + event->arg.remap.len,
			   false);
		log_change(event->arg.remap.to, event->arg.remap.to + event->arg.remap.len, false);
	} else {
		log_change(event->arg.remove.start, event->arg.remove.end,
			   event->event == UFFD_EVENT_REMOVE);
	}
}

/* In a table of this thread's own, so that the program cannot close or replace them. */
static bool keep_only(unsigned int one, unsigned int other)
{
	unsigned int low = (unsigned int)weft_min(one, other);
	unsigned int high = (unsigned int)weft_max(one, other);

	if (syscall(SYS_close_range, high + 1, ~0U, UNSHARE_TABLE))
		return false;
	if (high > low + 1)
		syscall(SYS_close_range, low + 1, high - 1, 0);
	if (low)
		syscall(SYS_close_range, 0, low - 1, 0);
	return true;
}

/*
 * A thread that waits for this one may hold any lock, malloc's too. So this makes only raw system
 * calls, which no other library has wrapped.
 */
static void *read_events(void *unused)
{
	struct pollfd input = { .fd = uffd.fd, .events = POLLIN };
	const uintptr_t doorbell = (uintptr_t)uffd.doorbell;
	const int wake_fd = uffd.wake_fd;
	const uint64_t one = 1;
	struct uffd_msg event;
	bool got;

	if (!keep_only((unsigned int)input.fd, (unsigned int)wake_fd)) {
		uffd.reader_tid = -1;
		return NULL;
	}
	pthread_setname_np(pthread_self(), "weft-uffd");
	uffd.reader_tid = (int)syscall(SYS_gettid);
	do {
		/* Under ulimit -n 0 it is refused. */
		if (syscall(SYS_ppoll, &input, 1L, NULL, NULL, 0L) < 0)
			weft_nap();
		changes.reads++;
		got = syscall(SYS_read, input.fd, &event, sizeof(event)) == sizeof(event);
		if (got)
			log_event(&event);
		changes.reads++;
		if (got)
			syscall(SYS_write, wake_fd, &one, sizeof(one));
	} while (!got || event.event != UFFD_EVENT_UNMAP || event.arg.remove.start != doorbell);
	/* Before the C library drops this thread's stack, which may lie in a watched mapping. */
	syscall(SYS_close, input.fd);
	return NULL;
}

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory, but how it fails tells much. ENOENT: the range
 * is not within one watched mapping, as after shmat, which sends no event. EAGAIN: an event is
 * still to be read. Only a userfaultfd fills in the result.
 */
static enum weft_watch_state probe(struct weft_pages range)
{
	struct continue_request request = { range.start, range.end - range.start, 0, 0 };

	if (ioctl(uffd.fd, CONTINUE, &request) && errno == EAGAIN)
		return WEFT_WATCH_BUSY;
	return request.result == -EINVAL ? WEFT_WATCH_INTACT : WEFT_WATCH_BROKEN;
}

/*
 * Some kernels let another userfaultfd take a mapping away, which that probe does not notice.
 * UFFDIO_MOVE, of Linux 6.8, checks as much, and also that the mapping is this one's and writable.
 * Only then does it find a page in the way. It covers no more of the range than the hole's size.
 */
static enum weft_watch_state probe_owner(struct weft_pages range)
{
	struct move_request request = { range.start, (uintptr_t)uffd.hole,
					weft_min(range.end - range.start, HOLE_SIZE),
					MOVE_FROM_HOLES, 0 };

	if (ioctl(uffd.fd, MOVE, &request) && errno == EAGAIN)
		return WEFT_WATCH_BUSY;
	return request.result == -EEXIST ? WEFT_WATCH_INTACT : WEFT_WATCH_BROKEN;
}

static enum weft_watch_state patiently(enum weft_watch_state (*ask)(struct weft_pages range),
				       struct weft_pages range)
{
	enum weft_watch_state state;
	unsigned int rounds = 0;

	for (int i = 0; (state = ask(range)) == WEFT_WATCH_BUSY && i < PATIENCE; i++)
		weft_back_off(&rounds);
	return state;
}

/* Also waits for any thread that is dropping pages. It fails on another userfaultfd's mapping. */
static bool register_range(struct weft_pages range)
{
	struct uffdio_register request = { .range = { range.start, range.end - range.start },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(uffd.fd, UFFDIO_REGISTER, &request);
}

static struct weft_pages page_at(const char *address)
{
	return (struct weft_pages){ (uintptr_t)address, (uintptr_t)address + uffd.page };
}

/* The program may have closed it, and opened something else under its number. */
static bool has_descriptor(void)
{
	struct stat file;

	return fstat(uffd.fd, &file) ? errno != EBADF : file.st_ino == uffd.inode;
}

/* Returns the descriptor or an error; for -FI_ENOSYS there is an obstacle. */
static int open_descriptor(const char **obstacle)
{
	struct uffdio_api api = { .api = UFFD_API, .features = FEATURES };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY);

	*obstacle = NULL;
	if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return weft_errno();
	if (fd < 0 && errno != EINVAL)
		*obstacle = "userfaultfd is forbidden, or not in this kernel";
	else if (fd < 0 || ioctl(fd, UFFDIO_API, &api))
		*obstacle = "this kernel's userfaultfd cannot write-protect as Linux 5.19's can";
	else if (syscall(SYS_close_range, ~0U, ~0U, 0))
		*obstacle = "close_range is forbidden";
	else
		return fd;
	if (fd >= 0)
		close(fd);
	return -FI_ENOSYS;
}

const char *weft_uffd_obstacle(void)
{
	const char *obstacle;
	int fd = open_descriptor(&obstacle);

	if (fd >= 0)
		close(fd);
	return obstacle;
}

/*
 * Some changes send no event and leave the mapping as it was: MADV_GUARD_INSTALL, or shmat and shmdt
 * and then an mremap over the hole. But each new page is then either absent, or has been faulted in.
 */
static uint64_t count_faults(void)
{
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage))
		return UINT64_MAX;
	return (uint64_t)usage.ru_minflt + (uint64_t)usage.ru_majflt;
}

static bool is_present(struct weft_pages range)
{
	unsigned char pages[2048];

	while (range.start < range.end) {
		size_t count = weft_min((range.end - range.start) / uffd.page, sizeof(pages));

		if (mincore((void *)range.start, count * uffd.page, pages) ||
		    memchr(pages, 0, count))
			return false;
		range.start += count * uffd.page;
	}
	return true;
}

static void close_descriptor(void)
{
	int fd = uffd.fd;
	bool ours = fd >= 0 && has_descriptor();

	uffd.fd = -1;
	if (ours)
		close(fd);
}

/* A child that is forked in between must not unmap something else. */
static void unmap(char **address, size_t size)
{
	char *memory = *address;

	*address = NULL;
	if (memory)
		munmap(memory, size);
}

static int map(char **address, size_t size, int protection, int sharing)
{
	char *memory = mmap(NULL, size, protection, sharing | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return weft_errno();
	*address = memory;
	return 0;
}

void weft_uffd_forget(void)
{
	close_descriptor();
	unmap(&uffd.doorbell, uffd.page);
	unmap(&uffd.hole, HOLE_SIZE);
	memset(&uffd, 0, sizeof(uffd));
	uffd.fd = -1;
	changes.reads = 0;
}

static int prepare(void)
{
	struct stat file;
	int err;

	if (fstat(uffd.fd, &file)) {
		err = weft_errno();
		close(uffd.fd);
		uffd.fd = -1;
		return err;
	}
	uffd.inode = file.st_ino;
	uffd.page = (size_t)getpagesize();
	/* A shared page merges with no other mapping, so unmapping it cannot fail. */
	err = map(&uffd.doorbell, uffd.page, PROT_READ, MAP_SHARED) ?:
		      map(&uffd.hole, HOLE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE);
	if (err)
		return err;
	madvise(uffd.hole, HOLE_SIZE, MADV_NOHUGEPAGE);
	/* A kernel that refused the probe out of hand would make all memory seem watched. */
	if (probe(page_at(uffd.hole)) != WEFT_WATCH_BROKEN)
		return -FI_ENOSYS;
	return register_range(page_at(uffd.doorbell)) ? 0 : weft_errno();
}

static int start_reader(void)
{
	unsigned int rounds = 0;
	int err = weft_thread_start(&uffd.reader, read_events, NULL);

	if (err)
		return err;
	while (!uffd.reader_tid)
		weft_back_off(&rounds);
	if (uffd.reader_tid > 0)
		return 0;
	pthread_join(uffd.reader, NULL);
	return -FI_ENOMEM;
}

static void unregister_range(struct weft_pages range)
{
	struct uffdio_range request = { range.start, range.end - range.start };

	ioctl(uffd.fd, UFFDIO_UNREGISTER, &request);
}

int weft_uffd_start(int wake_fd)
{
	const char *obstacle;
	int err;

	if (uffd.fd >= 0)
		return 0;
	err = open_descriptor(&obstacle);
	if (err < 0)
		return err;
	uffd.fd = err;
	uffd.wake_fd = wake_fd;
	err = prepare() ?: start_reader();
	if (!err)
		return 0;
	/* Nobody would read the event of its unmapping. */
	if (uffd.doorbell)
		unregister_range(page_at(uffd.doorbell));
	weft_uffd_forget();
	return err;
}

static bool is_anonymous(const struct weft_vma *vma)
{
	return !vma->shared && !vma->inode && !vma->device;
}

static void unwatch_each(void)
{
	struct weft_vma_reader reader;
	struct weft_vma vma;

	weft_vma_open(&reader);
	while (weft_vma_next(&reader, &vma)) {
		struct weft_pages range = { vma.start, vma.end };

		/* The probe counts as a touch, which would keep a mere reservation from merging. */
		if (!is_anonymous(&vma) ||
		    (vma.writable && patiently(probe, range) == WEFT_WATCH_BROKEN))
			continue;
		/* This shows that it is not a rival's, which some kernels do not check. */
		if (register_range(range))
			unregister_range(range);
	}
	weft_vma_close(&reader);
}

/* The program may move a mapping to where a pass has already been. */
void weft_uffd_unwatch_all(void)
{
	if (uffd.fd < 0 || !has_descriptor())
		return;
	for (int pass = 0; pass < UNWATCH_PASSES; pass++) {
		uint64_t count = changes.count;
		bool busy;

		unwatch_each();
		busy = patiently(probe, page_at(uffd.hole)) == WEFT_WATCH_BUSY;
		await_reader();
		if (!busy && changes.count == count)
			break;
	}
}

/* Closing is not enough: a child may hold the descriptor, and munmap would then wait for ever. */
void weft_uffd_stop(void)
{
	if (uffd.fd < 0)
		return;
	weft_uffd_unwatch_all();
	close_descriptor();
	unmap(&uffd.doorbell, uffd.page);
	pthread_join(uffd.reader, NULL);
	weft_grace_end(&uffd.grace);
	weft_uffd_forget();
}

static bool find_rival(void)
{
	static const char kind[] = "anon_inode:[userfaultfd]";
	DIR *folder = opendir("/proc/self/fd");
	const struct dirent *entry;
	char target[sizeof(kind)];
	bool found = false;

	if (!folder) {
		weft_limit_check_errno();
		return true;
	}
	while (!found && (entry = readdir(folder))) {
		found = readlinkat(dirfd(folder), entry->d_name, target, sizeof(target)) ==
				sizeof(kind) - 1 &&
			!memcmp(target, kind, sizeof(kind) - 1) &&
			strtol(entry->d_name, NULL, 10) != uffd.fd;
	}
	closedir(folder);
	return found;
}

/* From Linux 6.2 on, the folder's size is the number of descriptors. */
static bool has_rival(bool must_be_sure)
{
	uint64_t now = weft_now();
	struct stat folder;

	if (stat("/proc/self/fd", &folder))
		folder.st_size = 0;
	if (now < uffd.next_look && folder.st_size == uffd.descriptors &&
	    (folder.st_size || !must_be_sure))
		return uffd.has_rival;
	uffd.has_rival = find_rival();
	uffd.descriptors = folder.st_size;
	uffd.next_look = now + RIVAL_SHARE * (weft_now() - now);
	return uffd.has_rival;
}

bool weft_uffd_has_rival(void)
{
	return has_rival(false);
}

/*
 * madvise drops its pages after the event has been read, and nothing tells when. Until then a pin
 * would get the old ones. So the range must wait until every thread has been seen outside that call.
 */
static bool is_settled(struct weft_pages range)
{
	for (bool begun = false; is_in_log(range, uffd.settled, true);) {
		if (uffd.settling == uffd.settled) {
			uint64_t count = changes.count;

			if (begun || !weft_grace_begin(&uffd.grace, uffd.reader_tid))
				return false;
			uffd.settling = count;
			begun = true;
		}
		if (!weft_grace_is_over(&uffd.grace))
			return false;
		uffd.settled = uffd.settling;
	}
	return true;
}

/* Another process can take pages out of a file or of shared memory, and no event would come. */
static bool find_mappings(struct weft_pages range, struct weft_watch *watch,
			  struct weft_pages *mappings)
{
	struct weft_vma_reader reader;
	uintptr_t next = range.start;
	struct weft_vma vma;

	watch->bounds[0] = next;
	weft_vma_open(&reader);
	while (next < range.end && watch->parts < WEFT_WATCH_PARTS &&
	       weft_vma_find(&reader, next, &vma) && is_anonymous(&vma) && vma.writable) {
		mappings[watch->parts++] = (struct weft_pages){ vma.start, vma.end };
		watch->bounds[watch->parts] = next = weft_min(vma.end, range.end);
	}
	weft_vma_close(&reader);
	return next == range.end;
}

static struct weft_pages part_of(const struct weft_watch *watch, unsigned int index)
{
	return (struct weft_pages){ watch->bounds[index], watch->bounds[index + 1] };
}

/* The anonymous mappings that end where a range starts, and that start where it ends; else zeroes. */
static void find_neighbours(struct weft_pages range, struct weft_pages neighbours[2])
{
	struct weft_vma_reader reader;
	struct weft_vma vma;

	for (int above = 0; above < 2; above++) {
		neighbours[above] = (struct weft_pages){ 0 };
		weft_vma_open(&reader);
		if (weft_vma_find(&reader, above ? range.end : range.start - 1, &vma) &&
		    is_anonymous(&vma) && (above ? vma.start == range.end : vma.end == range.start))
			neighbours[above] = (struct weft_pages){ vma.start, vma.end };
		weft_vma_close(&reader);
	}
}

/*
 * Another thread may have grown the mapping since it was looked up, and registering then splits it.
 * The piece shows as a new neighbour, and merges again once it is watched too.
 */
static bool watch_mapping(struct weft_pages mapping, void (*forget)(struct weft_pages range))
{
	struct weft_pages before[2], after[2];

	find_neighbours(mapping, before);
	forget(mapping);
	if (!register_range(mapping))
		return false;
	find_neighbours(mapping, after);
	for (int i = 0; i < 2; i++) {
		if (after[i].end && memcmp(&after[i], &before[i], sizeof(*after)) != 0) {
			forget(after[i]);
			register_range(after[i]);
		}
	}
	return true;
}

/* To watch less than a whole mapping would split it, and the program's mremap would then fail. */
static bool watch_part(struct weft_pages part, struct weft_pages mapping,
		       void (*forget)(struct weft_pages range))
{
	enum weft_watch_state state = patiently(probe, part);

	if (state != WEFT_WATCH_BROKEN)
		return state == WEFT_WATCH_INTACT && register_range(part);
	return !has_rival(true) && watch_mapping(mapping, forget);
}

bool weft_uffd_watch(struct weft_pages range, void (*forget)(struct weft_pages range),
		     struct weft_watch *watch)
{
	struct weft_pages mappings[WEFT_WATCH_PARTS] = { 0 };

	await_reader();
	*watch = (struct weft_watch){ .since = changes.count };
	if (!has_descriptor() || !find_mappings(range, watch, mappings) || !is_settled(range))
		return false;
	for (unsigned int i = 0; i < watch->parts; i++) {
		if (!watch_part(part_of(watch, i), mappings[i], forget))
			return false;
	}
	watch->faults = count_faults();
	return watch->faults != UINT64_MAX;
}

/* Not earlier: where no page is yet, the probe would make a page table in the way of a huge page. */
bool weft_uffd_complete(struct weft_watch *watch)
{
	for (unsigned int i = 0; i < watch->parts; i++) {
		enum weft_watch_state state = patiently(probe_owner, part_of(watch, i));

		if (state == WEFT_WATCH_BUSY)
			return false;
		watch->owned |= (unsigned int)(state == WEFT_WATCH_INTACT) << i;
	}
	return true;
}

enum weft_watch_state weft_uffd_check(const struct weft_watch *watch, struct weft_pages range)
{
	enum weft_watch_state state = WEFT_WATCH_INTACT;

	if (!is_present(range) || count_faults() != watch->faults)
		return WEFT_WATCH_BROKEN;
	for (unsigned int i = 0; i < watch->parts && state == WEFT_WATCH_INTACT; i++) {
		struct weft_pages part = { weft_max(watch->bounds[i], range.start),
					   weft_min(watch->bounds[i + 1], range.end) };
		bool owned = watch->owned & 1U << i;

		if (part.start >= part.end)
			continue;
		if (owned)
			state = probe_owner(part);
		if (state == WEFT_WATCH_INTACT && (!owned || part.end - part.start > HOLE_SIZE))
			state = probe(part);
	}
	await_reader();
	return state;
}
