#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <rdma/fi_errno.h>
#include <weft/base/lock.h>
#include "changes.h"
#include "own_fd.h"
#include "reader.h"
#include "uffd.h"

/* The headers that weft is built against may be older than these. */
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

/* Steps of weft_back_off() to wait for another thread's change: a few milliseconds. */
#define PATIENCE 400

/* Constant while it runs. */
static struct {
	struct weft_own_fd own;
	size_t page;
	char *doorbell;
	char *hole; /* never touched */
	struct weft_reader reader;
} uffd = { .own.fd = -1 };

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory, but how it fails tells much. ENOENT: the range
 * is not within one watched mapping, as after shmat, which sends no event. EAGAIN: an event is
 * still to be read. Only a userfaultfd fills in the result.
 */
enum weft_watch_state weft_uffd_probe(struct weft_pages range)
{
	struct continue_request request = { range.start, range.end - range.start, 0, 0 };

	if (ioctl(uffd.own.fd, CONTINUE, &request) && errno == EAGAIN)
		return WEFT_WATCH_BUSY;
	return request.result == -EINVAL ? WEFT_WATCH_INTACT : WEFT_WATCH_BROKEN;
}

/*
 * Some kernels let another userfaultfd take a mapping away, which that probe does not notice.
 * UFFDIO_MOVE, of Linux 6.8, checks as much, and also that the mapping is this one's and writable.
 * Only then does it find a page in the way. It covers no more of the range than the hole's size.
 */
enum weft_watch_state weft_uffd_probe_owner(struct weft_pages range)
{
	struct move_request request = { range.start, (uintptr_t)uffd.hole,
					weft_min(range.end - range.start, WEFT_OWNER_PROBE_MAX),
					MOVE_FROM_HOLES, 0 };

	if (ioctl(uffd.own.fd, MOVE, &request) && errno == EAGAIN)
		return WEFT_WATCH_BUSY;
	return request.result == -EEXIST ? WEFT_WATCH_INTACT : WEFT_WATCH_BROKEN;
}

enum weft_watch_state weft_uffd_patiently(weft_uffd_probe_fn *ask, struct weft_pages range)
{
	enum weft_watch_state state;
	unsigned int rounds = 0;

	for (int i = 0; (state = ask(range)) == WEFT_WATCH_BUSY && i < PATIENCE; i++)
		weft_back_off(&rounds);
	return state;
}

bool weft_uffd_register(struct weft_pages range)
{
	struct uffdio_register request = { .range = { range.start, range.end - range.start },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(uffd.own.fd, UFFDIO_REGISTER, &request);
}

void weft_uffd_unregister(struct weft_pages range)
{
	struct uffdio_range request = { range.start, range.end - range.start };

	ioctl(uffd.own.fd, UFFDIO_UNREGISTER, &request);
}

static struct weft_pages page_at(const char *address)
{
	return (struct weft_pages){ (uintptr_t)address, (uintptr_t)address + uffd.page };
}

bool weft_uffd_stays_busy(void)
{
	return weft_uffd_patiently(weft_uffd_probe, page_at(uffd.hole)) == WEFT_WATCH_BUSY;
}

bool weft_uffd_is_open(void)
{
	return weft_own_fd_is_open(&uffd.own);
}

int weft_uffd_fd(void)
{
	return uffd.own.fd;
}

pid_t weft_uffd_reader_tid(void)
{
	return uffd.reader.tid;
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
	else if (!weft_reader_can_run())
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
	weft_own_fd_close(&uffd.own);
	unmap(&uffd.doorbell, uffd.page);
	unmap(&uffd.hole, WEFT_OWNER_PROBE_MAX);
	memset(&uffd, 0, sizeof(uffd));
	uffd.own.fd = -1;
	weft_changes_end();
}

static int prepare(void)
{
	int err;

	uffd.page = (size_t)getpagesize();
	/* A shared page merges with no other mapping, so unmapping it cannot fail. */
	err = map(&uffd.doorbell, uffd.page, PROT_READ, MAP_SHARED) ?:
		      map(&uffd.hole, WEFT_OWNER_PROBE_MAX, PROT_READ | PROT_WRITE, MAP_PRIVATE);
	if (err)
		return err;
	madvise(uffd.hole, WEFT_OWNER_PROBE_MAX, MADV_NOHUGEPAGE);
	/* A kernel that refused the probe out of hand would make all memory seem watched. */
	if (weft_uffd_probe(page_at(uffd.hole)) != WEFT_WATCH_BROKEN)
		return -FI_ENOSYS;
	return weft_uffd_register(page_at(uffd.doorbell)) ? 0 : weft_errno();
}

int weft_uffd_start(int wake_fd)
{
	const char *obstacle;
	int err;

	if (uffd.own.fd >= 0)
		return 0;
	err = open_descriptor(&obstacle);
	if (err >= 0)
		err = weft_own_fd_take(&uffd.own, err);
	if (err)
		return err;
	err = prepare();
	uffd.reader = (struct weft_reader){ .fd = uffd.own.fd,
					    .wake_fd = wake_fd,
					    .doorbell = (uintptr_t)uffd.doorbell };
	if (!err)
		err = weft_reader_start(&uffd.reader);
	if (!err)
		return 0;
	/* Nobody would read the event of its unmapping. */
	if (uffd.doorbell)
		weft_uffd_unregister(page_at(uffd.doorbell));
	weft_uffd_forget();
	return err;
}

void weft_uffd_stop(void)
{
	if (uffd.own.fd < 0)
		return;
	weft_own_fd_close(&uffd.own);
	unmap(&uffd.doorbell, uffd.page);
	pthread_join(uffd.reader.thread, NULL);
	weft_uffd_forget();
}
