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
#include <weft/base/fork.h>
#include <weft/base/map.h>
#include <weft/base/service.h>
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

/* None if the program has a lease on the file: a neighbour's opening would break that, with SIGIO. */
static int find_descriptor(const struct weft_file *file)
{
	DIR *descriptors = opendir("/proc/self/fd");
	const struct dirent *entry;
	struct stat status;
	bool leased = false;
	int found = -1;

	if (!descriptors) {
		weft_shortage_of_errno();
		return -1;
	}
	while (!leased && (entry = readdir(descriptors))) {
		int lease;

		if (fstatat(dirfd(descriptors), entry->d_name, &status, 0) ||
		    !is_file(&status, file))
			continue;
		found = (int)strtol(entry->d_name, NULL, 10);
		lease = fcntl(found, F_GETLEASE);
		leased = lease == F_RDLCK || lease == F_WRLCK;
	}
	closedir(descriptors);
	return leased ? -1 : found;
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

/* A mapping that is to be made. */
struct order {
	struct weft_view view; /* the least that will do, and then what was mapped */
	pid_t owner;
	int error;
};

/* To the grain, within those offsets. */
static void widen(struct weft_view *view, uint64_t first, uint64_t last)
{
	uint64_t start = view->file.offset, end = start + view->size;

	view->file.offset = weft_max(start - start % WEFT_VIEW_GRAIN, first);
	view->size = weft_max(end, weft_min(weft_align_up(end, WEFT_VIEW_GRAIN), last)) -
		     view->file.offset;
}

/* Sanitizers follow descriptors by number, and would take these for the other threads'. */
static int open_privately(const char *path, int flags)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags);
}

static int open_file(const struct order *order, struct stat *status)
{
	const struct weft_view *view = &order->view;
	char path[64];
	int found, fd = -1;

	/* The number may name something else by now, which must not be opened for real. */
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", order->owner, view->file.fd);
	found = open_privately(path, O_PATH);
	if (found < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", found);
	/* Somebody may have a lease on it. */
	if (!stat(path, status) && is_file(status, &view->file))
		fd = open_privately(path, (view->writable ? O_RDWR : O_RDONLY) | O_NONBLOCK);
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
	struct weft_view *view = &order->view;
	struct stat status;
	void *pages;
	int fd;

	if (!weft_unshare_descriptors())
		return NULL;
	errno = 0;
	fd = open_file(order, &status);
	if (fd >= 0) {
		/* A mapping past its end would make a file of huge pages grow. */
		widen(view, 0, weft_align_up((uint64_t)status.st_size, (size_t)getpagesize()));
		pages = mmap(NULL, view->size, view->writable ? PROT_READ | PROT_WRITE : PROT_READ,
			     MAP_SHARED, fd, (off_t)view->file.offset);
		view->pages = pages == MAP_FAILED ? NULL : pages;
		syscall(SYS_close, fd);
	}
	order->error = view->pages ? 0 : errno;
	return NULL;
}

static bool map_descriptor(struct weft_view *view, pid_t owner)
{
	struct order order = { .view = *view, .owner = owner };
	pthread_t thread;

	if (view->file.fd < 0 || !owner || weft_thread_start(&thread, map_in_thread, &order))
		return false;
	pthread_join(thread, NULL);
	/* Messages serve where a window cannot be mapped, but the user should hear of a shortage. */
	errno = order.error;
	weft_shortage_of_errno();
	if (order.view.pages)
		*view = order.view;
	return view->pages;
}

static bool holds(const struct weft_area *area, const struct weft_view *view)
{
	return continues(area, &view->file, area->offset) && area->readable &&
	       (area->writable || !view->writable) &&
	       weft_within(view->file.offset, view->size, area->offset, area->end - area->start) &&
	       mark_of(area->path) == view->file.mark;
}

/* Where this process has the view's part of the file, if it does; at its pages, if it has some. */
static bool find_pages(const struct weft_view *view, struct weft_area *area)
{
	struct weft_areas areas;
	bool found = false;

	weft_areas_open(&areas);
	while (!found && weft_areas_next(&areas, area)) {
		uintptr_t address = area->start + (view->file.offset - area->offset);

		found = (!view->pages || (uintptr_t)view->pages == address) && holds(area, view);
	}
	weft_areas_close(&areas);
	return found;
}

/* A second mapping of the same pages, since the application may unmap its own at any time. */
static bool map_again(struct weft_view *view)
{
	struct weft_area area;
	void *pages;

	if (!find_pages(view, &area))
		return false;
	widen(view, area.offset, area.offset + (area.end - area.start));
	pages = mremap((void *)(area.start + (view->file.offset - area.offset)), 0, view->size,
		       MREMAP_MAYMOVE);
	if (pages == MAP_FAILED) {
		weft_shortage_of_errno();
		return false;
	}
	view->pages = pages;
	/* It may have done so already, and mapped something else there. */
	if (find_pages(view, &area))
		return true;
	munmap(pages, view->size);
	return false;
}

static struct weft_view *map_view(const struct weft_file *file, pid_t owner, size_t length,
				  bool write)
{
	size_t page = (size_t)getpagesize(), lead = file->offset % page;
	struct weft_view view = { .file = *file,
				  .size = weft_align_up(lead + length, page),
				  .writable = write };

	view.file.offset -= lead;
	if (!weft_view_fits(view.size + 2 * WEFT_VIEW_GRAIN) ||
	    !(map_descriptor(&view, owner) || map_again(&view)))
		return NULL;
	madvise(view.pages, view.size, MADV_DONTFORK);
	return weft_view_add(&view, file->offset);
}

bool weft_window_map(struct weft_window *window, const struct weft_file *file, pid_t owner,
		     size_t length, bool write)
{
	struct weft_view *view;

	if (!length || length > WEFT_TRANSFER_MAX || file->offset > INT64_MAX / 2)
		return false;
	view = weft_view_find(file, length, write) ?: map_view(file, owner, length, write);
	if (!view)
		return false;
	*window = (struct weft_window){ view->pages + (file->offset - view->file.offset), view };
	/* A page past the end of the file would raise SIGBUS. */
	if (!weft_mapping_probe(window->base + length - 1, 1, false))
		weft_window_unmap(window);
	return window->base;
}

void weft_window_unmap(struct weft_window *window)
{
	if (window->base)
		weft_view_put(window->view);
	window->base = NULL;
}
