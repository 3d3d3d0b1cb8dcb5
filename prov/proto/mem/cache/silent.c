#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <weft/base/alloc.h>
#include "own_fd.h"
#include "silent.h"

/* In an entry of the pagemap. */
#define PRESENT (UINT64_C(1) << 63)
#define FRAME ((UINT64_C(1) << 55) - 1)

static struct weft_own_fd pagemap = { .fd = -1 };

static size_t pages_in(size_t bytes)
{
	return bytes / (size_t)getpagesize();
}

static bool read_entries(int fd, uintptr_t start, uint64_t *entries, size_t count)
{
	size_t size = count * sizeof(*entries);

	return pread(fd, entries, size, (off_t)(pages_in(start) * sizeof(*entries))) ==
	       (ssize_t)size;
}

/* Returns -1 unless it shows frames. */
static int open_pagemap(void)
{
	int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	uint64_t entry = 0;

	if (fd < 0) {
		weft_limit_check_errno();
		return -1;
	}
	if (read_entries(fd, (uintptr_t)&entry, &entry, 1) && entry & PRESENT && entry & FRAME)
		return fd;
	close(fd);
	return -1;
}

bool weft_frames_would_show(void)
{
	int fd = open_pagemap();

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

void weft_frames_open(void)
{
	int fd = open_pagemap();

	if (fd >= 0)
		weft_own_fd_take(&pagemap, fd);
}

void weft_frames_close(void)
{
	weft_own_fd_close(&pagemap);
}

bool weft_frames_show(void)
{
	return pagemap.fd >= 0;
}

/* Linux sets other bits as it likes. */
static bool has_frames(struct weft_pages range, const uint64_t *frames)
{
	uint64_t entries[512], differing = 0, common = PRESENT;

	for (size_t left = pages_in(weft_pages_size(range)), count; left; left -= count) {
		count = weft_min(left, ARRAY_SIZE(entries));
		if (!read_entries(pagemap.fd, range.end - left * (size_t)getpagesize(), entries,
				  count))
			return false;
		for (size_t i = 0; i < count; i++) {
			differing |= entries[i] ^ *frames++;
			common &= entries[i];
		}
	}
	return common && !(differing & (PRESENT | FRAME));
}

static uint64_t count_faults(void)
{
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage))
		return UINT64_MAX;
	return (uint64_t)usage.ru_minflt + (uint64_t)usage.ru_majflt;
}

bool weft_pages_are_present(struct weft_pages range)
{
	unsigned char pages[2048];
	size_t page = (size_t)getpagesize();

	while (range.start < range.end) {
		size_t count = weft_min(pages_in(weft_pages_size(range)), sizeof(pages));

		if (mincore((void *)range.start, count * page, pages) || memchr(pages, 0, count))
			return false;
		range.start += count * page;
	}
	return true;
}

void weft_evidence_begin(struct weft_evidence *evidence, struct weft_pages range)
{
	size_t count = pages_in(weft_pages_size(range));

	if (!weft_frames_show()) {
		evidence->faults = count_faults();
		evidence->holds = evidence->faults != UINT64_MAX;
		return;
	}
	evidence->frames = weft_calloc(count, sizeof(*evidence->frames));
	evidence->holds = evidence->frames && weft_own_fd_is_open(&pagemap) &&
			  read_entries(pagemap.fd, range.start, evidence->frames, count);
}

/* Pinning may itself bring in or move a page, and nothing tells which frame it got. */
void weft_evidence_complete(struct weft_evidence *evidence, struct weft_pages range, bool shared)
{
	if (evidence->frames ? !has_frames(range, evidence->frames) : shared)
		evidence->holds = false;
}

/* Reading an absent page is a fault too, and costs less than asking. So the faults are counted last. */
static bool has_no_fault(const struct weft_evidence *evidence, struct weft_pages part,
			 const char *buffer)
{
	size_t page = (size_t)getpagesize();

	if (buffer) {
		(void)*(const volatile char *)buffer;
		for (uintptr_t at = part.start + page; at < part.end; at += page)
			(void)*(const volatile char *)at;
	} else if (!weft_pages_are_present(part)) {
		return false;
	}
	return count_faults() == evidence->faults;
}

bool weft_evidence_check(struct weft_evidence *evidence, uintptr_t start, struct weft_pages part,
			 const char *buffer)
{
	if (evidence->frames ? !has_frames(part, evidence->frames + pages_in(part.start - start)) :
			       !has_no_fault(evidence, part, buffer))
		evidence->holds = false;
	return evidence->holds;
}

void weft_evidence_end(struct weft_evidence *evidence)
{
	free(evidence->frames);
}
