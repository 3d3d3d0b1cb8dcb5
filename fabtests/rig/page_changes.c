#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "page_changes.h"

#define PAGE ((size_t)getpagesize())
#define HUGE_PAGE ((size_t)2 << 20)
#define ARENA (3 * HUGE_PAGE)
#define RW (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

enum {
	DONTNEED_LOCKED = 24,
	COLLAPSE = 25,
	GUARD_INSTALL = 102,
	GUARD_REMOVE = 103,
	FEATURE_MOVE = 1 << 16,
};

#define must(call) must_at(call, #call)
/* The arguments of syscall() are read as longs. */
#define raw(name, a, b, c, d, e) \
	syscall(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), 0L)

static long must_at(long result, const char *call)
{
	if (result != -1)
		return result;
	perror(call);
	abort();
}

static char *middle(char *buffer)
{
	return buffer + PAGES_BUFFER / 2;
}

static char *mapping_of(char *buffer)
{
	return buffer + PAGES_BUFFER - PAGES_MAPPING;
}

static char *spare_of(char *buffer)
{
	return mapping_of(buffer) + HUGE_PAGE;
}

void pages_replace(char *address, size_t length)
{
	must(raw(mmap, address, length, RW, PRIVATE | MAP_FIXED, -1));
}

/* Linux fills the highest gap first, and so the one that is left above the arena. */
char *pages_map(void)
{
	const size_t gap = (size_t)1 << 30;
	uintptr_t low = (uintptr_t)must(raw(mmap, 0, 2 * ARENA + gap, PROT_NONE, PRIVATE, -1));
	uintptr_t mapping = (low + 2 * HUGE_PAGE - 1) & -HUGE_PAGE, start = mapping - HUGE_PAGE;

	if (start > low)
		must(raw(munmap, low, start - low, 0, 0, 0));
	must(raw(munmap, start + ARENA, low + ARENA + gap - start, 0, 0, 0));
	pages_replace((char *)mapping, PAGES_MAPPING);
	memset((char *)mapping, 1, PAGES_MAPPING - PAGES_BUFFER);
	return (char *)mapping + PAGES_MAPPING - PAGES_BUFFER;
}

void pages_unmap(char *buffer)
{
	must(raw(munmap, mapping_of(buffer) - HUGE_PAGE, ARENA, 0, 0, 0));
}

static bool advise(char *address, size_t length, int advice)
{
	return !raw(madvise, address, length, advice, 0, 0);
}

static void move(char *from, size_t length, int flags, char *to)
{
	must(raw(mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to));
}

static bool unmap_all(char *buffer)
{
	must(raw(munmap, mapping_of(buffer), PAGES_MAPPING, 0, 0, 0));
	pages_replace(mapping_of(buffer), PAGES_MAPPING);
	return true;
}

static bool unmap_one(char *buffer)
{
	must(raw(munmap, middle(buffer), PAGE, 0, 0, 0));
	pages_replace(middle(buffer), PAGE);
	return true;
}

static bool map_over_last(char *buffer)
{
	pages_replace(buffer + PAGES_BUFFER - PAGE, PAGE);
	return true;
}

static bool move_away(char *buffer)
{
	move(mapping_of(buffer), PAGES_MAPPING, 0, spare_of(buffer));
	pages_replace(mapping_of(buffer), PAGES_MAPPING);
	return true;
}

static bool move_without_unmapping(char *buffer)
{
	move(mapping_of(buffer), PAGES_MAPPING, MREMAP_DONTUNMAP, spare_of(buffer));
	return true;
}

static bool move_stranger_onto(char *buffer)
{
	pages_replace(spare_of(buffer), PAGES_BUFFER);
	memset(spare_of(buffer), 2, PAGES_BUFFER);
	move(spare_of(buffer), PAGES_BUFFER, 0, buffer);
	return true;
}

bool pages_move_onto(char *buffer)
{
	move(mapping_of(buffer), PAGES_BUFFER, 0, buffer);
	return true;
}

static bool shrink_and_grow(char *buffer)
{
	must(raw(mremap, mapping_of(buffer), PAGES_MAPPING, PAGES_MAPPING - PAGE, 0, 0));
	must(raw(mremap, mapping_of(buffer), PAGES_MAPPING - PAGE, PAGES_MAPPING, 0, 0));
	return true;
}

/* Only the part that grows lands on the buffer. */
static bool move_and_grow(char *buffer)
{
	must(raw(mremap, mapping_of(buffer), PAGE, PAGE + PAGES_BUFFER,
		 MREMAP_MAYMOVE | MREMAP_FIXED, buffer - PAGE));
	return true;
}

bool pages_drop(char *buffer)
{
	return !must(raw(madvise, middle(buffer), PAGE, MADV_DONTNEED, 0, 0));
}

static bool drop_locked(char *buffer)
{
	must(raw(mlock, mapping_of(buffer), PAGES_MAPPING, 0, 0, 0));
	return advise(buffer, PAGE, DONTNEED_LOCKED);
}

static bool drop_by_pidfd(char *buffer)
{
	int self = (int)must(raw(pidfd_open, getpid(), 0, 0, 0, 0));
	struct iovec range = { middle(buffer), PAGE };
	bool done = raw(process_madvise, self, &range, 1, MADV_DONTNEED, 0) > 0;

	close(self);
	return done;
}

void pages_ring_open(struct pages_ring *ring)
{
	*ring = (struct pages_ring){ 0 };
	ring->fd = (int)must(raw(io_uring_setup, 1, &ring->params, 0, 0, 0));
	ring->queues = mmap(NULL, PAGE, RW, MAP_SHARED, ring->fd, IORING_OFF_SQ_RING);
	ring->request = mmap(NULL, PAGE, RW, MAP_SHARED, ring->fd, IORING_OFF_SQES);
	must((long)ring->queues);
	must((long)ring->request);
}

int pages_ring_run(struct pages_ring *ring, struct io_uring_sqe request)
{
	const struct io_cqring_offsets *cq = &ring->params.cq_off;
	const struct io_uring_cqe *results = (void *)(ring->queues + cq->cqes);
	uint32_t *head = (void *)(ring->queues + cq->head);
	uint32_t *tail = (void *)(ring->queues + ring->params.sq_off.tail);

	*ring->request = request;
	++*tail;
	must(raw(io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, 0));
	return results[(*head)++ % ring->params.cq_entries].res;
}

static bool drop_by_ring(char *buffer)
{
	static struct pages_ring ring;

	if (!ring.queues)
		pages_ring_open(&ring);
	return !pages_ring_run(&ring, (struct io_uring_sqe){ .opcode = IORING_OP_MADVISE,
							     .addr = (uintptr_t)middle(buffer),
							     .len = (uint32_t)PAGE,
							     .fadvise_advice = MADV_DONTNEED });
}

static bool guard(char *buffer)
{
	return advise(middle(buffer), PAGE, GUARD_INSTALL) &&
	       advise(middle(buffer), PAGE, GUARD_REMOVE);
}

static bool attach(char *buffer)
{
	long id = must(raw(shmget, IPC_PRIVATE, PAGE, 0600, 0, 0));

	must(raw(shmat, id, middle(buffer), SHM_REMAP, 0, 0));
	must(raw(shmctl, id, IPC_RMID, 0, 0, 0));
	return true;
}

bool pages_attach_and_detach(char *buffer)
{
	attach(buffer);
	must(raw(shmdt, middle(buffer), 0, 0, 0, 0));
	pages_replace(middle(buffer), PAGE);
	return true;
}

bool pages_attach_and_regrow(char *buffer)
{
	long id = must(raw(shmget, IPC_PRIVATE, PAGES_BUFFER, 0600, 0, 0));

	must(raw(shmat, id, buffer, SHM_REMAP, 0, 0));
	must(raw(shmctl, id, IPC_RMID, 0, 0, 0));
	must(raw(shmdt, buffer, 0, 0, 0, 0));
	must(raw(mremap, mapping_of(buffer), PAGES_MAPPING - PAGES_BUFFER, PAGES_MAPPING, 0, 0));
	return true;
}

static bool free_lazily(char *buffer)
{
	return advise(buffer, PAGES_BUFFER, MADV_FREE) &&
	       advise(buffer, PAGES_BUFFER, MADV_PAGEOUT);
}

static bool page_out(char *buffer)
{
	return advise(buffer, PAGES_BUFFER, MADV_COLD) &&
	       advise(buffer, PAGES_BUFFER, MADV_PAGEOUT);
}

/* Linux refuses it for private memory. */
static bool punch(char *buffer)
{
	advise(buffer, PAGES_BUFFER, MADV_REMOVE);
	return true;
}

/* It fails while a page is pinned. */
static bool collapse(char *buffer)
{
	char *mapping = mapping_of(buffer), *end = buffer + PAGES_BUFFER;

	must(raw(munmap, end, HUGE_PAGE - PAGES_MAPPING, 0, 0, 0));
	must(raw(mremap, mapping, PAGES_MAPPING, HUGE_PAGE, 0, 0));
	memset(end, 3, HUGE_PAGE - PAGES_MAPPING);
	advise(mapping, HUGE_PAGE, COLLAPSE);
	return true;
}

static long ksm_number(const char *name)
{
	char text[64];
	FILE *file;
	long number;

	snprintf(text, sizeof(text), "/sys/kernel/mm/ksm/%s", name);
	file = fopen(text, "re");
	if (!file)
		return 0;
	number = fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : 0;
	fclose(file);
	return number;
}

/* Where ksmd runs, it gets a second to pass over the pages, which are all alike. */
static bool merge(char *buffer)
{
	long scans = ksm_number("full_scans");

	memset(buffer, 1, PAGES_BUFFER);
	if (!advise(mapping_of(buffer), PAGES_MAPPING, MADV_MERGEABLE))
		return false;
	for (int i = 0; i < 100 && ksm_number("run") == 1 && ksm_number("full_scans") < scans + 3;
	     i++)
		usleep(10000);
	return true;
}

static void protect(char *buffer, int protection)
{
	must(raw(mprotect, mapping_of(buffer), PAGES_MAPPING, protection, 0, 0));
}

static bool protect_and_write(char *buffer)
{
	protect(buffer, PROT_NONE);
	protect(buffer, PROT_READ);
	protect(buffer, RW);
	memset(buffer, 4, PAGES_BUFFER);
	return true;
}

/* No handler runs, and the child still has its copy when the parent writes. */
static bool fork_and_write(char *buffer)
{
	pid_t child;

	protect(buffer, PROT_READ);
	child = (pid_t)must(raw(clone, SIGCHLD, 0, 0, 0, 0));
	if (!child) {
		for (;;)
			raw(ppoll, 0, 0, 0, 0, 0);
	}
	protect(buffer, RW);
	memset(buffer, 5, PAGES_BUFFER);
	kill(child, SIGKILL);
	must(waitpid(child, NULL, 0));
	return true;
}

static bool wipe_on_fork(char *buffer)
{
	return advise(mapping_of(buffer), PAGES_MAPPING, MADV_WIPEONFORK) && fork_and_write(buffer);
}

void pages_fault(void)
{
	volatile char *page = (char *)must(raw(mmap, 0, PAGE, RW, PRIVATE, -1));

	*page = 1;
	must(raw(munmap, page, PAGE, 0, 0, 0));
}

bool pages_show_frames(void)
{
	int fd = (int)must(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
	uint64_t entry = 0;

	must(raw(pread64, fd, &entry, sizeof(entry), (uintptr_t)&entry / PAGE * sizeof(entry), 0));
	close(fd);
	return entry & ((UINT64_C(1) << 55) - 1);
}

void pages_hide_frames(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	must(raw(capget, &header, caps, 0, 0, 0));
	caps[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
	must(raw(capset, &header, caps, 0, 0, 0));
}

int pages_userfaultfd(unsigned long long *features)
{
	int fd = (int)must(raw(userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY, 0, 0, 0, 0));
	struct uffdio_api api = { .api = UFFD_API, .features = features ? *features : 0 };

	must(ioctl(fd, UFFDIO_API, &api));
	if (features)
		*features = api.features;
	return fd;
}

int pages_register(int userfaultfd, char *address, size_t length)
{
	struct uffdio_register request = { .range = { (uintptr_t)address, length },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return ioctl(userfaultfd, UFFDIO_REGISTER, &request) ? errno : 0;
}

/* UFFDIO_MOVE fails while the page is pinned. */
static bool move_by_userfaultfd(char *buffer)
{
	uint64_t request[5] = { (uintptr_t)spare_of(buffer), (uintptr_t)middle(buffer), PAGE };
	unsigned long long features = 0;
	int fd = pages_userfaultfd(&features);

	pages_replace(spare_of(buffer), PAGE);
	must(pages_register(fd, spare_of(buffer), PAGE) ? -1 : 0);
	ioctl(fd, _IOWR(UFFDIO, 5, request), request);
	close(fd);
	return features & FEATURE_MOVE;
}

const struct page_change page_changes[] = {
	{ "munmap", unmap_all, true, false },
	{ "munmap of one page", unmap_one, true, false },
	{ "MAP_FIXED", map_over_last, true, false },
	{ "mremap away", move_away, true, false },
	{ "MREMAP_DONTUNMAP", move_without_unmapping, true, false },
	{ "mremap of another mapping onto it", move_stranger_onto, true, false },
	{ "mremap of its own mapping onto it", pages_move_onto, true, false },
	{ "mremap that shrinks and grows", shrink_and_grow, true, false },
	{ "mremap that moves and grows", move_and_grow, true, false },
	{ "MADV_DONTNEED", pages_drop, true, false },
	{ "MADV_DONTNEED_LOCKED", drop_locked, true, false },
	{ "process_madvise", drop_by_pidfd, true, false },
	{ "io_uring's madvise", drop_by_ring, true, false },
	{ "MADV_GUARD_INSTALL", guard, true, true },
	{ "SHM_REMAP", attach, true, false },
	{ "SHM_REMAP and shmdt", pages_attach_and_detach, true, false },
	{ "SHM_REMAP, shmdt and mremap", pages_attach_and_regrow, true, true },
	{ "MADV_FREE", free_lazily, false, false },
	{ "MADV_PAGEOUT", page_out, false, false },
	{ "MADV_REMOVE", punch, false, false },
	{ "MADV_COLLAPSE", collapse, false, false },
	{ "MADV_MERGEABLE", merge, false, false },
	{ "mprotect", protect_and_write, false, false },
	{ "fork", fork_and_write, false, false },
	{ "MADV_WIPEONFORK", wipe_on_fork, false, false },
	{ "UFFDIO_MOVE", move_by_userfaultfd, false, false },
	{ 0 },
};
