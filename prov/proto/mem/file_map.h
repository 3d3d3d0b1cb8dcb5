/*
 * This process's mappings of its neighbours' files. Regions that lie close together share one, and
 * all together take a small part of the mappings and address space that the process may have.
 *
 * Locking: its own leaf lock.
 */
#pragma once

#include <weft/base/compiler.h>

/* Where the file allows, a mapping starts and ends at multiples of this. */
#define WEFT_FILE_MAP_GRAIN (UINT64_C(2) << 20)

/*
 * Where a region lies in a file. The mark is a hash of the file's name. All zeroes if it does not.
 * Also the form on the wire.
 */
struct weft_file {
	uint64_t device, inode, mark, offset;
	int32_t fd; /* the owner's, or -1 */
	uint32_t zero;
};

struct weft_file_map {
	struct weft_file file; /* the offset is that of the pages */
	char *pages;
	size_t size;
	bool writable;
	size_t users;
	uint64_t key; /* under which it is found, if it is */
};

/* One that holds so many bytes from the file's offset on, or NULL. */
struct weft_file_map *weft_file_map_find(const struct weft_file *file, size_t length,
					 bool writable);
bool weft_file_map_fits(size_t size);
/* Takes over the mapping, which was made for that offset. NULL without memory. */
struct weft_file_map *weft_file_map_add(const struct weft_file_map *mapped, uint64_t offset);
void weft_file_map_put(struct weft_file_map *file_map);
