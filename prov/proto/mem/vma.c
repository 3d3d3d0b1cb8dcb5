#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/fork.h>
#include <weft/base/iov.h>
#include <weft/base/service.h>
#include <weft/base/limits.h>
#include <weft/proto/limits.h>
#include "vma.h"

/* Linux 5.14. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* The kernel moves less than 2 GiB in one call. */
#define COPY_MAX (UINT64_C(1) << 30)

/* PROCMAP_QUERY, of Linux 6.11. The headers that weft is built against may be older. */
struct area_query {
	uint64_t size, flags, address;
	uint64_t start, end, rights;
	uint64_t page_size, offset, inode;
	uint32_t major, minor;
	uint32_t name_size, build_id_size;
	uint64_t name, build_id;
};

#define AREA_QUERY _IOWR('f', 17, struct area_query)

enum {
	AREA_READABLE = 1 << 0,
	AREA_WRITABLE = 1 << 1,
	AREA_SHARED = 1 << 3,
	AREA_OR_NEXT = 1 << 4,
};

void weft_vma_open(struct weft_vma_reader *reader)
{
	*reader = (struct weft_vma_reader){ .file = weft_fopen("/proc/self/maps") };
}

/* A line reads like "7f00-7f80 rw-s 00000000 00:01 1025   /memfd:x (deleted)". */
bool weft_vma_next(struct weft_vma_reader *reader, struct weft_vma *vma)
{
	unsigned int major;
	char *next;

	if (!reader->file || getline(&reader->line, &reader->size, reader->file) <= 0)
		return false;
	vma->start = strtoull(reader->line, &next, 16);
	vma->end = strtoull(next + 1, &next, 16);
	vma->readable = next[1] == 'r';
	vma->writable = next[2] == 'w';
	vma->shared = next[4] == 's';
	vma->offset = strtoull(next + 5, &next, 16);
	major = (unsigned int)strtoul(next, &next, 16);
	vma->device = makedev(major, (unsigned int)strtoul(next + 1, &next, 16));
	vma->inode = strtoull(next, &next, 10);
	next[strcspn(next, "\n")] = '\0';
	vma->path = next + strspn(next, " ");
	return true;
}

void weft_vma_close(struct weft_vma_reader *reader)
{
	free(reader->line);
	free(reader->name);
	if (reader->file)
		fclose(reader->file);
}

/*
 * Reading the list up to there takes ten times as long as the query, or more. Gives 0, ENOENT if
 * there is none, or another number if the list has to be read.
 */
static int query_area(struct weft_vma_reader *reader, struct area_query *query,
		      struct weft_vma *vma)
{
	if (!reader->file || reader->line)
		return ENOTTY;
	query->size = sizeof(*query);
	if (ioctl(fileno(reader->file), AREA_QUERY, query))
		return errno;
	*vma = (struct weft_vma){ .start = query->start,
				  .end = query->end,
				  .readable = query->rights & AREA_READABLE,
				  .writable = query->rights & AREA_WRITABLE,
				  .shared = query->rights & AREA_SHARED,
				  .offset = query->offset,
				  .device = makedev(query->major, query->minor),
				  .inode = query->inode,
				  .path = query->name_size ? reader->name : "" };
	return 0;
}

bool weft_vma_find(struct weft_vma_reader *reader, uintptr_t address, struct weft_vma *vma)
{
	int err = query_area(reader, &(struct area_query){ .address = address }, vma);

	if (!err || err == ENOENT)
		return !err;
	while (weft_vma_next(reader, vma)) {
		if (vma->end > address)
			return vma->start <= address;
	}
	return false;
}

bool weft_vma_next_shared(struct weft_vma_reader *reader, uintptr_t address, struct weft_vma *vma)
{
	struct area_query query = { .flags = AREA_SHARED | AREA_OR_NEXT,
				    .address = address,
				    .name_size = PATH_MAX };
	int err;

	reader->name = reader->name ?: weft_calloc(1, PATH_MAX);
	query.name = (uintptr_t)reader->name;
	err = reader->name ? query_area(reader, &query, vma) : ENOMEM;
	if (!err || err == ENOENT)
		return !err;
	while (weft_vma_next(reader, vma)) {
		if (vma->end > address && vma->shared)
			return true;
	}
	return false;
}

enum weft_vma_kind weft_vma_examine(const void *base, size_t length, bool write)
{
	uintptr_t next = (uintptr_t)base, end = next + length;
	struct weft_vma_reader reader;
	struct weft_vma vma;
	bool shared = false;

	if (end < next)
		return WEFT_VMA_SPARSE;
	weft_vma_open(&reader);
	while (next < end && weft_vma_find(&reader, next, &vma)) {
		if (!vma.readable || (write && !vma.writable))
			break;
		shared |= vma.shared;
		next = vma.end;
	}
	weft_vma_close(&reader);
	if (next < end)
		return WEFT_VMA_SPARSE;
	return shared ? WEFT_VMA_SHARED : WEFT_VMA_PRIVATE;
}

/*
 * Has the kernel read the word that holds a byte, or add 0 to it atomically. Every kernel has these
 * calls, they work on any kind of page, and they take no lock that other threads need.
 */
static bool probe_word(uintptr_t address, bool write)
{
	uintptr_t word = address & -sizeof(uint32_t);
	uint32_t unused = 0;
	long result;

	/* At worst this wakes a waiter for nothing, which a futex may always do. */
	if (write)
		result = syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
				 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 2047));
	else
		result = syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);
	return result >= 0 || errno != EFAULT;
}

bool weft_vma_probe(const void *base, size_t length, bool write)
{
	uintptr_t next = (uintptr_t)base, end = next + length, size = (uintptr_t)getpagesize();
	uintptr_t page = next & -size;

	if (end <= next)
		return !length;
	if (end - page > 2 * size &&
	    !madvise((void *)page, end - page, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	/* That advice is also refused for a device's memory, and by an old kernel. */
	for (; next < end; next = page += size) {
		if (!probe_word(next, write))
			return false;
	}
	return true;
}

bool weft_vma_probe_list(const struct iovec *iov, size_t offset, size_t length, bool write)
{
	struct iovec parts[WEFT_IOV_MAX];
	size_t count = weft_iov_slice(parts, iov, offset, length);

	for (size_t i = 0; i < count; i++) {
		if (!weft_vma_probe(parts[i].iov_base, parts[i].iov_len, write))
			return false;
	}
	return true;
}

/* The list is the near side, which the kernel reaches as this thread would, and does not pin. */
static bool copy_part(pid_t pid, const struct iovec *iov, size_t offset, struct iovec bytes,
		      bool write)
{
	struct iovec parts[WEFT_IOV_MAX];
	size_t count = weft_iov_slice(parts, iov, offset, bytes.iov_len);
	ssize_t copied =
		(write ? process_vm_readv : process_vm_writev)(pid, parts, count, &bytes, 1, 0);

	if (copied >= 0 || errno == EFAULT)
		return copied == (ssize_t)bytes.iov_len;

	/* Where the call is forbidden, a look just before the copy has to do. */
	if (!weft_vma_probe_list(iov, offset, bytes.iov_len, write))
		return false;
	if (write)
		weft_iov_scatter(iov, offset, bytes.iov_base, bytes.iov_len);
	else
		weft_iov_gather(bytes.iov_base, parts, count);
	return true;
}

bool weft_vma_copy(pid_t pid, const struct iovec *iov, size_t offset, void *bytes, size_t length,
		   bool write)
{
	for (size_t done = 0; done < length; done += COPY_MAX) {
		struct iovec part = { (char *)bytes + done, weft_min(length - done, COPY_MAX) };

		if (!copy_part(pid, iov, offset + done, part, write))
			return false;
	}
	return true;
}
