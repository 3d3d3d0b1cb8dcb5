/*
 * The applications' memory, and all the ways in which a neighbour is told to reach it. A block is
 * freed as soon as weft must be done with it, so the sanitizer sees a late access as well as a wide one.
 */
#include <errno.h>
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/iov.h>
#include "link/shm/shm.h"
#include "link/tcp/send_buffer.h"
#include "proto/atomic/latch.h"
#include "proto/mem/vma.h"
#include "proto/mem/peer_map.h"
#include "side.h"

enum {
	BYTES_PER_RUN = 4 << 20,
	FILLING = 0x5a,
	/* Around a block in a mapping. */
	MARGIN = 64,
};

static struct block blocks[BLOCKS_MAX];
static size_t bytes_given, blocks_used;

void blocks_reset(void)
{
	for (size_t i = 0; i < blocks_used; i++)
		require(!blocks[i].base, "the harness frees its blocks");
	bytes_given = 0;
	blocks_used = 0;
}

static void map(struct block *block)
{
	size_t size = block->length + 2 * MARGIN;
	bool shared = block->kind == BLOCK_SHARED;
	char *pages;

	if (shared) {
		block->fd = memfd_create("block", 0);
		require(block->fd >= 0 && !ftruncate(block->fd, (off_t)size), "a file can be made");
	}
	pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
		     shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, block->fd, 0);
	require(pages != MAP_FAILED, "memory can be mapped");
	if (!shared)
		mprotect(pages + getpagesize(), (size_t)getpagesize(), PROT_NONE);
	block->base = pages + MARGIN;
	ASAN_POISON_MEMORY_REGION(pages, MARGIN);
	ASAN_POISON_MEMORY_REGION(block->base + block->length, MARGIN);
}

static void unmap(const struct block *block)
{
	ASAN_UNPOISON_MEMORY_REGION(block->base - MARGIN, MARGIN);
	ASAN_UNPOISON_MEMORY_REGION(block->base + block->length, MARGIN);
	munmap(block->base - MARGIN, block->length + 2 * MARGIN);
	if (block->fd >= 0)
		close(block->fd);
}

struct block *block_new(unsigned int side, enum block_kind kind, size_t length)
{
	struct block *block = &blocks[blocks_used];

	if (blocks_used == BLOCKS_MAX || bytes_given + length > BYTES_PER_RUN)
		return NULL;
	blocks_used++;
	bytes_given += length;
	*block = (struct block){ .length = length, .kind = kind, .side = side, .fd = -1 };
	if (kind == BLOCK_SHARED || kind == BLOCK_SPARSE)
		map(block);
	else
		block->base = calloc(1, weft_max(length, 1));
	require(block->base, "there is memory");
	if (kind == BLOCK_READ_ONLY)
		memset(block->base, FILLING, length);
	return block;
}

void block_free(struct block *block)
{
	if (!block)
		return;
	if (block->kind == BLOCK_READ_ONLY && block->length)
		require(*block->base == FILLING &&
				!memcmp(block->base, block->base + 1, block->length - 1),
			"memory that may only be read does not change");
	if (block->kind == BLOCK_SHARED || block->kind == BLOCK_SPARSE)
		unmap(block);
	else
		free(block->base);
	block->base = NULL;
}

const struct block *block_find(const void *base, size_t length)
{
	for (const struct block *block = blocks; block < blocks + blocks_used; block++) {
		if (block->base &&
		    weft_within((uintptr_t)base, length, (uintptr_t)block->base, block->length))
			return block;
	}
	return NULL;
}

uint64_t take_address(void)
{
	uintptr_t base = blocks_used ? (uintptr_t)blocks[take_below(blocks_used)].base : 0;

	return base + take_number();
}

/* Reading /proc/self/maps would take most of a run's time. */
WRAP(weft_vma_examine);
enum weft_vma_kind __wrap_weft_vma_examine(const void *base, size_t length, bool write)
{
	enum block_kind kind = block_find(base, length)->kind;

	if (kind == BLOCK_SPARSE)
		return WEFT_VMA_SPARSE;
	return kind == BLOCK_SHARED ? WEFT_VMA_SHARED : WEFT_VMA_PRIVATE;
}

/* Latches are other programs' too. */
WRAP(weft_latch_take);
int __wrap_weft_latch_take(uint32_t latch, const struct iovec *ranges, size_t count,
			   uint64_t timeout)
{
	return 0;
}

/* A description that names any file but a block's is not followed. */
WRAP(weft_peer_map_attach);
bool __wrap_weft_peer_map_attach(struct weft_peer_map *window, const struct weft_file *file,
				 pid_t owner, size_t length, bool write)
{
	struct stat status;

	message_midway();
	require(owner == getpid(), "a neighbour is this process");
	for (const struct block *block = blocks; block < blocks + blocks_used; block++) {
		if (block->base && block->fd >= 0 && !fstat(block->fd, &status) &&
		    status.st_dev == file->device && status.st_ino == file->inode)
			return __real_weft_peer_map_attach(window, file, owner, length, write);
	}
	return false;
}

/* A copy within one side is refused, and so goes the way that the sanitizer can see. */
static bool copying_own;

/*
 * The far range is a neighbour's word, and outside its blocks it is a hole. The near one is weft's
 * own responsibility, and the kernel would not have the sanitizer check it.
 */
static ssize_t copy(const struct iovec *near, size_t count, const struct iovec *far, bool write)
{
	const struct block *theirs;
	size_t length = 0;

	if (copying_own) {
		errno = EPERM;
		return -1;
	}
	neighbours_copying();
	theirs = block_find(far->iov_base, far->iov_len);
	for (size_t i = 0; i < count; i++) {
		const struct block *ours = block_find(near[i].iov_base, near[i].iov_len);

		require(ours && (write || ours->kind != BLOCK_READ_ONLY),
			"a single copy stays within this side's buffers and regions");
		if (theirs && theirs->side == ours->side)
			theirs = NULL;
		length += near[i].iov_len;
	}
	require(length == far->iov_len, "both ends of a single copy have one length");
	if (!theirs || theirs->kind == BLOCK_SPARSE || (write && theirs->kind == BLOCK_READ_ONLY)) {
		errno = EFAULT;
		return -1;
	}
	if (write)
		weft_iov_gather(far->iov_base, near, count);
	else
		weft_iov_scatter(near, 0, far->iov_base, length);
	return (ssize_t)length;
}

/* A copy with a neighbour starts with its guard, which is in no block. */
static ssize_t copy_past_guard(const struct iovec *near, size_t count, const struct iovec *far,
			       size_t far_count, bool write)
{
	size_t guards = far_count - 1;
	ssize_t moved = copy(near + guards, count - guards, far + guards, write);

	return moved < 0 ? moved : moved + (ssize_t)(guards * far->iov_len);
}

/* An input must mean the same on every CPU, and a bounce buffer is in no block. */
WRAP(weft_shm_cpu_aliases);
bool __wrap_weft_shm_cpu_aliases(void)
{
	return false;
}

WRAP(weft_vma_copy);
bool __wrap_weft_vma_copy(pid_t pid, const struct iovec *iov, size_t offset, void *bytes,
			  size_t length, bool write)
{
	bool copied;

	copying_own = true;
	copied = __real_weft_vma_copy(pid, iov, offset, bytes, length, write);
	copying_own = false;
	return copied;
}

WRAP(process_vm_writev);
ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *near, unsigned long count,
				 const struct iovec *far, unsigned long far_count,
				 unsigned long flags)
{
	return copy_past_guard(near, count, far, far_count, true);
}

static bool giving_back;

WRAP(weft_sendbuf_revoke);
bool __wrap_weft_sendbuf_revoke(struct tcp_sendbuf *out, const void *base, size_t length)
{
	bool copied;

	giving_back = true;
	copied = __real_weft_sendbuf_revoke(out, base, length);
	giving_back = false;
	return copied;
}

WRAP(weft_sendbuf_read);
size_t __wrap_weft_sendbuf_read(const struct tcp_sendbuf *out, char *to)
{
	size_t readable;

	giving_back = true;
	readable = __real_weft_sendbuf_read(out, to);
	giving_back = false;
	return readable;
}

/* The cookie that tries single copy is in no block, nor is a send buffer's copy. The kernel makes those. */
WRAP(process_vm_readv);
ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *near, unsigned long count,
				const struct iovec *far, unsigned long far_count,
				unsigned long flags)
{
	if (giving_back || (!copying_own && far[far_count - 1].iov_len == sizeof(uint64_t) &&
			    !block_find(near[count - 1].iov_base, 0)))
		return __real_process_vm_readv(getpid(), near, count, far, far_count, flags);
	return copy_past_guard(near, count, far, far_count, false);
}
