#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <weft/base/shortage.h>
#include "mapping.h"

/* Linux 5.14. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* PROCMAP_QUERY, of Linux 6.11. The headers that weft is built against may be older. */
struct area_query {
	uint64_t size, flags, address;
	uint64_t start, end, rights;
	uint64_t unused[7];
};

#define AREA_QUERY _IOWR('f', 17, struct area_query)

enum {
	AREA_READABLE = 1 << 0,
	AREA_WRITABLE = 1 << 1,
	AREA_SHARED = 1 << 3,
};

void weft_areas_open(struct weft_areas *areas)
{
	*areas = (struct weft_areas){ .file = weft_fopen("/proc/self/maps") };
}

/* A line reads like "7f00-7f80 rw-s 00000000 00:01 1025   /memfd:x (deleted)". */
bool weft_areas_next(struct weft_areas *areas, struct weft_area *area)
{
	unsigned int major;
	char *next;

	if (!areas->file || getline(&areas->line, &areas->size, areas->file) <= 0)
		return false;
	area->start = strtoull(areas->line, &next, 16);
	area->end = strtoull(next + 1, &next, 16);
	area->readable = next[1] == 'r';
	area->writable = next[2] == 'w';
	area->shared = next[4] == 's';
	area->offset = strtoull(next + 5, &next, 16);
	major = (unsigned int)strtoul(next, &next, 16);
	area->device = makedev(major, (unsigned int)strtoul(next + 1, &next, 16));
	area->inode = strtoull(next, &next, 10);
	next[strcspn(next, "\n")] = '\0';
	area->path = next + strspn(next, " ");
	return true;
}

void weft_areas_close(struct weft_areas *areas)
{
	free(areas->line);
	if (areas->file)
		fclose(areas->file);
}

/*
 * The bounds and rights of the area that holds an address; false for a hole. Addresses must rise from
 * call to call. Reading the list up to there takes ten times as long as the query, or more.
 */
static bool find_area(struct weft_areas *areas, uintptr_t address, struct weft_area *area)
{
	struct area_query query = { .size = sizeof(query), .address = address };

	if (areas->file && !areas->line) {
		if (!ioctl(fileno(areas->file), AREA_QUERY, &query)) {
			*area = (struct weft_area){ .start = query.start,
						    .end = query.end,
						    .readable = query.rights & AREA_READABLE,
						    .writable = query.rights & AREA_WRITABLE,
						    .shared = query.rights & AREA_SHARED };
			return true;
		}
		if (errno == ENOENT)
			return false;
	}
	while (weft_areas_next(areas, area)) {
		if (area->end > address)
			return area->start <= address;
	}
	return false;
}

enum weft_mapping weft_mapping_examine(const void *base, size_t length, bool write)
{
	uintptr_t next = (uintptr_t)base, end = next + length;
	struct weft_areas areas;
	struct weft_area area;
	bool shared = false;

	if (end < next)
		return WEFT_MAPPING_SPARSE;
	weft_areas_open(&areas);
	while (next < end && find_area(&areas, next, &area)) {
		if (!area.readable || (write && !area.writable))
			break;
		shared |= area.shared;
		next = area.end;
	}
	weft_areas_close(&areas);
	if (next < end)
		return WEFT_MAPPING_SPARSE;
	return shared ? WEFT_MAPPING_SHARED : WEFT_MAPPING_PRIVATE;
}

bool weft_mapping_probe(const void *base, size_t length, bool write)
{
	size_t offset = (uintptr_t)base % (size_t)getpagesize();
	void *page = (void *)((uintptr_t)base - offset);

	if (!length)
		return true;
	if (length + offset < length)
		return false;
	if (!madvise(page, length + offset, write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	/* A kernel that does not know the advice refuses an empty range too. It can show only holes. */
	if (errno == EINVAL && madvise(page, 0, MADV_POPULATE_READ))
		return !msync(page, length + offset, MS_ASYNC);
	return false;
}
