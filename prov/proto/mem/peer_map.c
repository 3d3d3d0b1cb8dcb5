#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/proto/limits.h>
#include <weft/base/fork.h>
#include <weft/base/map.h>
#include <weft/base/service.h>
#include <weft/base/limits.h>
#include "peer_map.h"
#include "vma.h"

static bool is_segment(const char *path)
{
	return !strncmp(path, "/SYSV", strlen("/SYSV"));
}

/*
 * Device and inode are not always enough: System V segments are numbered for each IPC namespace,
 * and some file systems number each volume. The AV table is left out, since mounts may differ.
 */
static uint64_t mark_of(const char *path)
{
	const char *name = strrchr(path, '/'), *end = strstr(path, " (deleted)");
	uint64_t mark = 1;
	struct stat ipc;

	if (is_segment(path))
		mark = stat("/proc/self/ns/ipc", &ipc) ? (uint64_t)getpid() << 32 : ipc.st_ino;
	for (name = name ? name : path; *name && name != end; name++)
		mark = weft_hash(mark + (unsigned char)*name);
	return mark;
}

static bool is_file(const struct stat *status, const struct weft_file *file)
{
	return S_ISREG(status->st_mode) && status->st_dev == file->device &&
	       status->st_ino == file->inode;
}

struct descriptor_search {
	const struct weft_file *file;
	int found;
};

/*
 * Returns whether the search is over. It finds none if the program has a lease on the file: a
 * neighbour's opening would break that, with SIGIO. While one descriptor can write, no other has one.
 */
static bool try_descriptor(struct descriptor_search *search, int fd)
{
	struct stat status;
	int lease;

	/* ThreadSanitizer would take fstat for a race with whoever has opened the descriptor. */
	if (fstatat(fd, "", &status, AT_EMPTY_PATH) || !is_file(&status, search->file))
		return false;
	lease = fcntl(fd, F_GETLEASE);
	search->found = lease == F_RDLCK || lease == F_WRLCK ? -1 : fd;
	return search->found < 0 || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
}

/* Programs mostly open such a file among their first or their latest. */
static bool try_numbers_below(struct descriptor_search *search, int lowest_free)
{
	for (int i = 0; i < lowest_free; i++) {
		if (try_descriptor(search, i % 2 ? i / 2 : lowest_free - 1 - i / 2))
			return true;
	}
	return false;
}

static int search_descriptors(const struct weft_file *file)
{
	struct descriptor_search search = { file, -1 };
	DIR *descriptors = opendir("/proc/self/fd");
	const struct dirent *entry;
	bool done;

	if (!descriptors) {
		weft_limit_check_errno();
		return -1;
	}
	done = try_numbers_below(&search, dirfd(descriptors));
	while (!done && (entry = readdir(descriptors))) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		done = fd > dirfd(descriptors) && try_descriptor(&search, fd);
	}
	closedir(descriptors);
	return search.found;
}

/* Many regions often lie in one file. */
static int find_descriptor(const struct weft_file *file)
{
	static atomic_int last;
	struct descriptor_search search = { file, -1 };

	if (!try_descriptor(&search, load_relaxed(&last)))
		search.found = search_descriptors(file);
	if (search.found >= 0)
		store_relaxed(&last, search.found);
	return search.found;
}

static bool continues(const struct weft_vma *vma, const struct weft_file *file, uint64_t offset)
{
	return vma->shared && vma->device == file->device && vma->inode == file->inode &&
	       vma->offset == offset;
}

bool weft_peer_map_locate(const void *base, size_t length, struct weft_file *file)
{
	uintptr_t start = (uintptr_t)base, next = start;
	struct weft_vma_reader reader;
	struct weft_vma vma;

	weft_vma_open(&reader);
	while (next - start < length && weft_vma_next_shared(&reader, next, &vma)) {
		if (next == start && vma.start <= start)
			*file = (struct weft_file){ .device = vma.device,
						    .inode = vma.inode,
						    .mark = mark_of(vma.path),
						    .offset = vma.offset + (start - vma.start),
						    .fd = is_segment(vma.path) ? -1 : 0 };
		else if (next == start || vma.start != next ||
			 !continues(&vma, file, file->offset + (next - start)))
			break;
		next = vma.end;
	}
	weft_vma_close(&reader);
	if (!length || next - start < length || !file->inode)
		return false;
	/* A segment has no descriptor, and its number may also be a memfd's inode. */
	if (!file->fd)
		file->fd = find_descriptor(file);
	return true;
}

/* A mapping that is to be made. */
struct order {
	struct weft_file_map file_map; /* the least that will do, and then what was mapped */
	pid_t owner;
	int error;
};

/* To the grain, within those offsets. */
static void widen(struct weft_file_map *file_map, uint64_t first, uint64_t last)
{
	uint64_t start = file_map->file.offset, end = start + file_map->size;

	file_map->file.offset = weft_max(start - start % WEFT_FILE_MAP_GRAIN, first);
	file_map->size = weft_max(end, weft_min(weft_align_up(end, WEFT_FILE_MAP_GRAIN), last)) -
			 file_map->file.offset;
}

/* Sanitizers follow descriptors by number, and would take these for the other threads'. */
static int open_privately(const char *path, int flags)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags);
}

static int open_file(const struct order *order, struct stat *status)
{
	const struct weft_file_map *file_map = &order->file_map;
	char path[64];
	int found, fd = -1;

	/* The number may name something else by now, which must not be opened for real. */
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", order->owner, file_map->file.fd);
	found = open_privately(path, O_PATH);
	if (found < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", found);
	/* Somebody may have a lease on it. */
	if (!stat(path, status) && is_file(status, &file_map->file))
		fd = open_privately(path, (file_map->writable ? O_RDWR : O_RDONLY) | O_NONBLOCK);
	syscall(SYS_close, found);
	return fd;
}

/*
 * Closing a descriptor drops all the fcntl locks on that file which were set through the same table of
 * descriptors. So this thread has its own.
 */
static void *map_in_thread(void *argument)
{
	struct order *order = argument;
	struct weft_file_map *file_map = &order->file_map;
	struct stat status;
	void *pages;
	int fd;

	if (!weft_unshare_descriptors())
		return NULL;
	errno = 0;
	fd = open_file(order, &status);
	if (fd >= 0) {
		/* A mapping past its end would make a file of huge pages grow. */
		widen(file_map, 0, weft_align_up((uint64_t)status.st_size, (size_t)getpagesize()));
		pages = mmap(NULL, file_map->size,
			     file_map->writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
			     fd, (off_t)file_map->file.offset);
		file_map->pages = pages == MAP_FAILED ? NULL : pages;
		syscall(SYS_close, fd);
	}
	order->error = file_map->pages ? 0 : errno;
	return NULL;
}

static bool map_descriptor(struct weft_file_map *file_map, pid_t owner)
{
	struct order order = { .file_map = *file_map, .owner = owner };
	pthread_t thread;

	if (file_map->file.fd < 0 || !owner || weft_thread_start(&thread, map_in_thread, &order))
		return false;
	pthread_join(thread, NULL);
	/* Messages serve where a region cannot be mapped, but the user should hear of a shortage. */
	errno = order.error;
	weft_limit_check_errno();
	if (order.file_map.pages)
		*file_map = order.file_map;
	return file_map->pages;
}

static bool holds(const struct weft_vma *vma, const struct weft_file_map *file_map)
{
	return continues(vma, &file_map->file, vma->offset) && vma->readable &&
	       (vma->writable || !file_map->writable) &&
	       weft_within(file_map->file.offset, file_map->size, vma->offset,
			   vma->end - vma->start) &&
	       mark_of(vma->path) == file_map->file.mark;
}

/* Where this process has that part of the file, if it does; at its pages, if it has some. */
static bool find_pages(const struct weft_file_map *file_map, struct weft_vma *vma)
{
	struct weft_vma_reader reader;
	bool found = false;

	weft_vma_open(&reader);
	for (uintptr_t from = (uintptr_t)file_map->pages;
	     !found && weft_vma_next_shared(&reader, from, vma); from = vma->end) {
		uintptr_t address = vma->start + (file_map->file.offset - vma->offset);

		found = (!file_map->pages || (uintptr_t)file_map->pages == address) &&
			holds(vma, file_map);
	}
	weft_vma_close(&reader);
	return found;
}

/* A second mapping of the same pages, since the application may unmap its own at any time. */
static bool map_again(struct weft_file_map *file_map)
{
	struct weft_vma vma;
	void *pages;

	if (!find_pages(file_map, &vma))
		return false;
	widen(file_map, vma.offset, vma.offset + (vma.end - vma.start));
	pages = mremap((void *)(vma.start + (file_map->file.offset - vma.offset)), 0,
		       file_map->size, MREMAP_MAYMOVE);
	if (pages == MAP_FAILED) {
		weft_limit_check_errno();
		return false;
	}
	file_map->pages = pages;
	/* It may have done so already, and mapped something else there. */
	if (find_pages(file_map, &vma))
		return true;
	munmap(pages, file_map->size);
	return false;
}

static struct weft_file_map *map_file(const struct weft_file *file, pid_t owner, size_t length,
				      bool write)
{
	size_t page = (size_t)getpagesize(), lead = file->offset % page;
	struct weft_file_map file_map = { .file = *file,
					  .size = weft_align_up(lead + length, page),
					  .writable = write };

	file_map.file.offset -= lead;
	if (!weft_file_map_fits(file_map.size + 2 * WEFT_FILE_MAP_GRAIN) ||
	    !(map_descriptor(&file_map, owner) || map_again(&file_map)))
		return NULL;
	madvise(file_map.pages, file_map.size, MADV_DONTFORK);
	return weft_file_map_add(&file_map, file->offset);
}

bool weft_peer_map_attach(struct weft_peer_map *map, const struct weft_file *file, pid_t owner,
			  size_t length, bool write)
{
	struct weft_file_map *file_map;

	if (!length || length > WEFT_TRANSFER_MAX || file->offset > INT64_MAX / 2)
		return false;
	file_map = weft_file_map_find(file, length, write) ?: map_file(file, owner, length, write);
	if (!file_map)
		return false;
	*map = (struct weft_peer_map){ file_map->pages + (file->offset - file_map->file.offset),
				       file_map };
	/* A page past the end of the file would raise SIGBUS. */
	if (!weft_vma_probe(map->base + length - 1, 1, false))
		weft_peer_map_detach(map);
	return map->base;
}

void weft_peer_map_detach(struct weft_peer_map *map)
{
	if (map->base)
		weft_file_map_put(map->file_map);
	map->base = NULL;
}
