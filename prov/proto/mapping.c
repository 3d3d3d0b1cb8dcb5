#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include "mapping.h"

/* Linux 5.14. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

enum weft_mapping weft_mapping_examine(const void *base, size_t length, bool write)
{
	uintptr_t next = (uintptr_t)base, end = next + length;
	bool shared = false;
	char *line = NULL;
	size_t size = 0;
	FILE *maps;

	if (end < next)
		return WEFT_MAPPING_SPARSE;
	maps = fopen("/proc/self/maps", "re");
	if (!maps)
		return WEFT_MAPPING_SPARSE;

	/* Lines are in address order, and start like "7f00-7f80 rw-s". */
	while (next < end && getline(&line, &size, maps) > 0) {
		char *rights;
		uintptr_t from = strtoull(line, &rights, 16);
		uintptr_t to = strtoull(rights + 1, &rights, 16);

		if (to <= next)
			continue;
		if (from > next || rights[1] != 'r' || (write && rights[2] != 'w'))
			break;
		shared |= rights[4] == 's';
		next = to;
	}
	free(line);
	fclose(maps);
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
