#include <limits.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/compiler.h>
#include <weft/base/fork.h>
#include <weft/base/limits.h>
#include "waiter.h"
#include "widest.h"

/* Linux 6.7. */
#define OP_FUTEX_WAIT 51
#define FUTEX_OF_32_BITS 2

/* A struct io_uring_sqe, which lacks the mask in older headers. */
struct request {
	uint8_t opcode;
	int32_t futex_flags;
	uint64_t value, address, unused, user_data, unused_too, mask, padding;
};

_Static_assert(sizeof(struct request) == sizeof(struct io_uring_sqe), "it is a whole entry");

static struct {
	int fd;
	struct io_uring_params params;
	char *queues; /* or NULL while it is closed */
	struct request
		*request; /* the queue's array is all zeroes, so this entry serves for each */
	const uint32_t *words[WEFT_WAITERS_MAX]; /* of the waiters that have not ended, or NULL */
} ring;

/* The kernel is too old, or its policy forbids io_uring. */
static bool refused;

/* The child has neither the descriptor nor the mappings, which would keep a dead parent's waiters. */
static void forget_ring(void)
{
	memset(&ring, 0, sizeof(ring));
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_ring);
}

static size_t queues_size(void)
{
	const struct io_uring_params *params = &ring.params;

	return weft_max(params->sq_off.array + params->sq_entries * sizeof(uint32_t),
			params->cq_off.cqes + params->cq_entries * sizeof(struct io_uring_cqe));
}

static void *map_part(size_t size, off_t offset)
{
	void *part = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, offset);

	if (part == MAP_FAILED) {
		weft_limit_check_errno();
		return NULL;
	}
	madvise(part, size, MADV_DONTFORK);
	return part;
}

static void close_ring(void)
{
	if (ring.queues)
		munmap(ring.queues, queues_size());
	if (ring.request)
		munmap(ring.request, sizeof(*ring.request));
	weft_close(ring.fd);
	forget_ring();
}

static bool open_ring(void)
{
	/* A waiter and its cancellation each complete, and there are two completions for an entry. */
	ring.fd = weft_io_uring(WEFT_WAITERS_MAX, &ring.params);
	if (ring.fd < 0) {
		refused = errno == ENOSYS || errno == EPERM || errno == EACCES;
		return false;
	}
	refused = !(ring.params.features & IORING_FEAT_SINGLE_MMAP);
	ring.queues = map_part(queues_size(), IORING_OFF_SQ_RING);
	ring.request = map_part(sizeof(*ring.request), IORING_OFF_SQES);
	if (refused || !ring.queues || !ring.request)
		close_ring();
	return ring.queues;
}

void weft_waiters_close(void)
{
	if (ring.queues)
		close_ring();
}

static _Atomic uint32_t *field(uint32_t offset)
{
	return (void *)(ring.queues + offset);
}

static bool submit(struct request request)
{
	*ring.request = request;
	atomic_store(field(ring.params.sq_off.tail), *field(ring.params.sq_off.head) + 1);
	return syscall(SYS_io_uring_enter, ring.fd, 1, 0, 0, NULL, 0) == 1;
}

/* Notes the waiters that have ended. Returns the last one's error, or 0. */
static int reap(void)
{
	const struct io_uring_cqe *entries = (void *)(ring.queues + ring.params.cq_off.cqes);
	_Atomic uint32_t *head = field(ring.params.cq_off.head);
	int err = 0;

	for (; *head != *field(ring.params.cq_off.tail); ++*head) {
		const struct io_uring_cqe *entry = &entries[*head % ring.params.cq_entries];

		if (!entry->user_data)
			continue;
		/* The wake-up was meant for a thread of the program. */
		if (!entry->res)
			syscall(SYS_futex, ring.words[entry->user_data - 1], FUTEX_WAKE, 1, NULL,
				NULL, 0);
		ring.words[entry->user_data - 1] = NULL;
		err = entry->res ?: -FI_EAGAIN;
	}
	return err;
}

/* The word may lie beside the region, in the same page. */
WEFT_UNCHECKED static uint32_t peek(const uint32_t *word)
{
	return *(const volatile uint32_t *)word;
}

int weft_waiter_add(const uint32_t *word)
{
	uint32_t value = peek(word);
	size_t slot = !!ring.words[0];
	int err;

	if (!ring.queues && (refused || !open_ring()))
		return -FI_ENOSYS;
	if (!submit((struct request){ .opcode = OP_FUTEX_WAIT,
				      .futex_flags = FUTEX_OF_32_BITS,
				      .value = value,
				      .address = (uintptr_t)word,
				      .user_data = slot + 1,
				      .mask = FUTEX_BITSET_MATCH_ANY }))
		return -FI_EIO;
	ring.words[slot] = word;
	err = reap();
	refused = err == -EINVAL;
	if (refused)
		close_ring();
	return err;
}

static bool cancel(size_t slot)
{
	if (!submit((struct request){ .opcode = IORING_OP_ASYNC_CANCEL, .address = slot + 1 }))
		return false;
	for (reap(); ring.words[slot]; reap()) {
		if (syscall(SYS_io_uring_enter, ring.fd, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0) &&
		    errno != EINTR)
			return false;
	}
	return true;
}

void weft_waiters_remove(void)
{
	for (size_t slot = 0; slot < WEFT_WAITERS_MAX; slot++) {
		/* Closing ends them too, a little later. */
		if (ring.words[slot] && !cancel(slot))
			close_ring();
	}
}

const uint32_t *weft_waiter_word(void)
{
	return ring.words[0];
}

/* Moving them to the word that they are on changes nothing, and tells how many there are. */
unsigned int weft_waiters_count(const uint32_t *word)
{
	long count = syscall(SYS_futex, word, FUTEX_REQUEUE, 0, (long)INT_MAX, word, 0);

	count -= (ring.words[0] == word) + (ring.words[1] == word);
	return count > 0 ? (unsigned int)count : 0;
}
