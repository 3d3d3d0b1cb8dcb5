/* What kind of memory lies behind a range of this process's addresses. */
#pragma once

#include <stdio.h>
#include <sys/uio.h>
#include <weft/base/compiler.h>

/* A line of /proc/self/maps. */
struct weft_vma {
	uintptr_t start, end;
	bool readable, writable, shared;
	uint64_t offset, device, inode;
	const char *path; /* valid until the next line is read */
};

/* They come in address order. If they cannot be read, there are none. */
struct weft_vma_reader {
	FILE *file;
	char *line;
	size_t size;
	char *name; /* from malloc, once a query has needed it */
};

void weft_vma_open(struct weft_vma_reader *reader);
bool weft_vma_next(struct weft_vma_reader *reader, struct weft_vma *vma);
/* The one that holds an address, without its path; false for a hole. Addresses must rise. */
bool weft_vma_find(struct weft_vma_reader *reader, uintptr_t address, struct weft_vma *vma);
/* The first shared one that ends after the address, with its path. Addresses must rise. */
bool weft_vma_next_shared(struct weft_vma_reader *reader, uintptr_t address, struct weft_vma *vma);
void weft_vma_close(struct weft_vma_reader *reader);

enum weft_vma_kind {
	WEFT_VMA_UNKNOWN,
	WEFT_VMA_PRIVATE,
	WEFT_VMA_SHARED, /* in part, at least */
	/* It has holes or lacks rights, or may at any time. What is mapped there may be shared. */
	WEFT_VMA_SPARSE,
};

/* Slow. Never WEFT_VMA_UNKNOWN. */
enum weft_vma_kind weft_vma_examine(const void *base, size_t length, bool write);
/* Whether the range can be touched right now. Mostly one system call. */
bool weft_vma_probe(const void *base, size_t length, bool write);
/* The same for a part of a list. */
bool weft_vma_probe_list(const struct iovec *iov, size_t offset, size_t length, bool write);
/*
 * Copies bytes to or from a part of a list, whose pages may change at any moment. False at a hole,
 * with the bytes before it copied. The pid is this process's.
 */
bool weft_vma_copy(pid_t pid, const struct iovec *iov, size_t offset, void *bytes, size_t length,
		   bool write);
