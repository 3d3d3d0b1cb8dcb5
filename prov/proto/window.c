#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/map.h>
#include <weft/base/shortage.h>
#include "mapping.h"
#include "window.h"

static bool is_segment(const char *path)
{
	return !strncmp(path, "/SYSV", strlen("/SYSV"));
}

/*
 * Device and inode are not always enough: System V segments are numbered for each IPC namespace,
 * and some file systems number each volume. The directory is left out, since mounts may differ.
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

static int find_descriptor(const struct weft_file *file)
{
	DIR *descriptors = opendir("/proc/self/fd");
	const struct dirent *entry;
	struct stat status;
	int found = -1;

	if (!descriptors) {
		weft_shortage_of_errno();
		return -1;
	}
	while (found < 0 && (entry = readdir(descriptors))) {
		if (!fstatat(dirfd(descriptors), entry->d_name, &status, 0) &&
		    is_file(&status, file))
			found = (int)strtol(entry->d_name, NULL, 10);
	}
	closedir(descriptors);
	return found;
}

static bool continues(const struct weft_area *area, const struct weft_file *file, uint64_t offset)
{
	return area->shared && area->device == file->device && area->inode == file->inode &&
	       area->offset == offset;
}

bool weft_window_locate(const void *base, size_t length, struct weft_file *file)
{
	uintptr_t start = (uintptr_t)base, next = start;
	struct weft_areas areas;
	struct weft_area area;

	weft_areas_open(&areas);
	while (next - start < length && weft_areas_next(&areas, &area)) {
		if (area.end <= next)
			continue;
		if (next == start && area.start <= start && area.shared)
			*file = (struct weft_file){ .device = area.device,
						    .inode = area.inode,
						    .mark = mark_of(area.path),
						    .offset = area.offset + (start - area.start),
						    .fd = is_segment(area.path) ? -1 : 0 };
		else if (next == start || area.start != next ||
			 !continues(&area, file, file->offset + (next - start)))
			break;
		next = area.end;
	}
	weft_areas_close(&areas);
	if (!length || next - start < length || !file->inode)
		return false;
	/* A segment has no descriptor, and its number may also be a memfd's inode. */
	if (!file->fd)
		file->fd = find_descriptor(file);
	return true;
}

/* Messages serve where a window cannot be mapped, but the user should hear of a shortage. */
static int opened(int fd)
{
	if (fd < 0)
		weft_shortage_of_errno();
	return fd;
}

static void *mapped(void *pages)
{
	if (pages == MAP_FAILED)
		weft_shortage_of_errno();
	return pages;
}

static void *map_descriptor(const struct weft_file *file, pid_t owner, uint64_t offset, size_t size,
			    int protection)
{
	void *pages = MAP_FAILED;
	struct stat status;
	char path[64];
	int found, fd = -1;

	if (file->fd < 0 || !owner)
		return MAP_FAILED;
	/* The number may name something else by now, which must not be opened for real. */
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", owner, file->fd);
	found = opened(open(path, O_PATH | O_CLOEXEC));
	if (found < 0)
		return MAP_FAILED;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", found);
	if (!fstat(found, &status) && is_file(&status, file))
		fd = opened(open(path, (protection & PROT_WRITE ? O_RDWR : O_RDONLY) | O_CLOEXEC));
	close(found);
	if (fd >= 0) {
		pages = mapped(mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset));
		close(fd);
	}
	return pages;
}

static bool holds(const struct weft_area *area, const struct weft_file *file, uint64_t offset,
		  size_t size, int protection)
{
	return continues(area, file, area->offset) && area->readable &&
	       (area->writable || !(protection & PROT_WRITE)) &&
	       weft_within(offset, size, area->offset, area->end - area->start) &&
	       mark_of(area->path) == file->mark;
}

/* The address of that part of the file in this process, if it is there; at wanted, if that is not 0. */
static uintptr_t find_pages(const struct weft_file *file, uint64_t offset, size_t size,
			    int protection, uintptr_t wanted)
{
	struct weft_areas areas;
	struct weft_area area;
	uintptr_t found = 0;

	weft_areas_open(&areas);
	while (!found && weft_areas_next(&areas, &area)) {
		uintptr_t address = area.start + (offset - area.offset);

		if ((!wanted || wanted == address) && holds(&area, file, offset, size, protection))
			found = address;
	}
	weft_areas_close(&areas);
	return found;
}

/* A second mapping of the same pages, since the application may unmap its own at any time. */
static void *map_again(const struct weft_file *file, uint64_t offset, size_t size, int protection)
{
	uintptr_t found = find_pages(file, offset, size, protection, 0);
	void *pages = found ? mapped(mremap((void *)found, 0, size, MREMAP_MAYMOVE)) : MAP_FAILED;

	/* It may have done so already, and mapped something else there. */
	if (pages != MAP_FAILED && !find_pages(file, offset, size, protection, (uintptr_t)pages)) {
		munmap(pages, size);
		return MAP_FAILED;
	}
	return pages;
}

bool weft_window_map(struct weft_window *window, const struct weft_file *file, pid_t owner,
		     size_t length, bool write)
{
	size_t page = (size_t)getpagesize(), lead = file->offset % page;
	int protection = write ? PROT_READ | PROT_WRITE : PROT_READ;

	if (!length || length > WEFT_TRANSFER_MAX)
		return false;
	window->size = weft_align_up(lead + length, page);
	window->pages = map_descriptor(file, owner, file->offset - lead, window->size, protection);
	if (window->pages == MAP_FAILED)
		window->pages = map_again(file, file->offset - lead, window->size, protection);
	if (window->pages == MAP_FAILED)
		return false;
	window->base = (char *)window->pages + lead;
	madvise(window->pages, window->size, MADV_DONTFORK);
	/* A page past the end of the file would raise SIGBUS. */
	if (!weft_mapping_probe(window->base + length - 1, 1, false))
		weft_window_unmap(window);
	return window->base;
}

void weft_window_unmap(struct weft_window *window)
{
	static const size_t page_sizes[] = { 1, 2 << 20, 512 << 20, 1 << 30 };

	/* A mapping of huge pages was rounded up to them, and can be unmapped only whole. */
	for (size_t i = 0; window->base && i < ARRAY_SIZE(page_sizes); i++) {
		if (!munmap(window->pages, weft_align_up(window->size, page_sizes[i])) ||
		    errno != EINVAL)
			break;
	}
	window->base = NULL;
}
