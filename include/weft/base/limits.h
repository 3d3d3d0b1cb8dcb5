/* Telling the user that a limit of the process, the host or the device has been met. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum weft_limit {
	WEFT_LIMIT_MEMORY,
	WEFT_LIMIT_DESCRIPTORS,
	WEFT_LIMIT_HOST_DESCRIPTORS,
	WEFT_LIMIT_WATCHES,
	WEFT_LIMIT_THREADS,
	WEFT_LIMIT_PORTS,
	WEFT_LIMIT_DEV_SHM,
	WEFT_LIMIT_FILE_SIZE,
	WEFT_LIMIT_MEMLOCK,
	WEFT_LIMIT_QUEUE_PAIRS, /* the device's, not the cap in the settings */
	WEFT_LIMIT_DEVICE,	/* any other verbs object */
	WEFT_LIMIT_KINDS
};

/*
 * Says on standard error, whatever the log level, that a limit was met and how to raise it: once
 * in a process for each. It takes no lock, allocates nothing and keeps errno.
 */
void weft_limit_hit(enum weft_limit limit);
/* The same for what errno says, if that is a lack of memory or descriptors. */
void weft_limit_check_errno(void);

#define WEFT_NO_MEMLOCK_LIMIT UINT64_MAX

/* The bytes that this thread may have pinned, or WEFT_NO_MEMLOCK_LIMIT. */
uint64_t weft_memlock_limit(void);

/* Each rail locks some megabytes of buffers, which a small limit had better leave to the program's regions. */
static inline bool weft_memlock_allows_striping(void)
{
	return weft_memlock_limit() >= 64 << 20;
}

/* Names the call that gives up pinned memory which is only being cached. */
void weft_set_reclaim(bool (*reclaim)(void));
/* Makes that call, which deregisters. Returns whether to try again, and keeps errno. */
bool weft_reclaim(void);

/* Returns -errno after a failed call, and reports the limit if it hit one. */
static inline int weft_errno(void)
{
	int err = -errno;

	weft_limit_check_errno();
	return err < 0 ? err : -EIO;
}

/* Opens a file of /proc or /sys to read, and reports a limit likewise. */
FILE *weft_fopen(const char *path);
