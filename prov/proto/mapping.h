/* What kind of memory lies behind a range of this process's addresses. */
#pragma once

#include <stdio.h>
#include <sys/uio.h>
#include <weft/base/compiler.h>

/* A line of /proc/self/maps. */
struct weft_area {
	uintptr_t start, end;
	bool readable, writable, shared;
	uint64_t offset, device, inode;
	const char *path; /* valid until the next line is read */
};

/* They come in address order. If they cannot be read, there are none. */
struct weft_areas {
	FILE *file;
	char *line;
	size_t size;
};

void weft_areas_open(struct weft_areas *areas);
bool weft_areas_next(struct weft_areas *areas, struct weft_area *area);
void weft_areas_close(struct weft_areas *areas);

enum weft_mapping {
	WEFT_MAPPING_UNKNOWN,
	WEFT_MAPPING_PRIVATE,
	WEFT_MAPPING_SHARED, /* in part, at least */
	/* It has holes or lacks rights, or may at any time. What is mapped there may be shared. */
	WEFT_MAPPING_SPARSE,
};

/* Slow. Never WEFT_MAPPING_UNKNOWN. */
enum weft_mapping weft_mapping_examine(const void *base, size_t length, bool write);
/* Slow. The latch that covers its shared pages. */
uint32_t weft_mapping_latch(const void *base, size_t length);
/* Whether the range can be touched right now. Mostly one system call. */
bool weft_mapping_probe(const void *base, size_t length, bool write);
/* The same for a part of a list. */
bool weft_mapping_probe_list(const struct iovec *iov, size_t offset, size_t length, bool write);
/*
 * Copies bytes to or from a part of a list, whose pages may change at any moment. False at a hole,
 * with the bytes before it copied. The pid is this process's.
 */
bool weft_mapping_copy(pid_t pid, const struct iovec *iov, size_t offset, void *bytes,
		       size_t length, bool write);
