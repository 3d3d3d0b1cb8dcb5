/* Logging through libfabric, which prints nothing unless FI_LOG_LEVEL is set. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>

/* The entry point fills in the calls; the lower layers need only its identity. */
extern struct fi_provider weft_provider;

/* The subsystem is one of CORE, FABRIC, DOMAIN, EP_CTRL, EP_DATA, AV, CQ, EQ, MR and CNTR. */
#define weft_warn(subsystem, format, ...) \
	FI_WARN(&weft_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)
#define weft_info(subsystem, format, ...) \
	FI_INFO(&weft_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)

/* Copies text from a user or a peer, cut to fit, with control characters escaped. Returns buffer. */
const char *weft_printable(char *buffer, size_t size, const char *text);

enum weft_limit {
	WEFT_LIMIT_MEMORY,
	WEFT_LIMIT_DESCRIPTORS,
	WEFT_LIMIT_HOST_DESCRIPTORS,
	WEFT_LIMIT_WATCHES,
	WEFT_LIMIT_THREADS,
	WEFT_LIMIT_PORTS,
	WEFT_LIMIT_DEV_SHM,
	WEFT_LIMIT_MEMLOCK,
	WEFT_LIMIT_QUEUE_PAIRS, /* the device's, not the cap in the settings */
	WEFT_LIMIT_DEVICE,	/* any other verbs object */
	WEFT_LIMIT_KINDS
};

/*
 * Says on standard error, whatever the log level, that a limit was met and how to raise it: once
 * in a process for each. It takes no lock, allocates nothing and keeps errno.
 */
void weft_shortage(enum weft_limit limit);
/* The same for what errno says, if that is a want of memory or descriptors. */
void weft_shortage_of_errno(void);

/* Returns -errno after a failed call, having said so if it is a shortage. */
static inline int weft_errno(void)
{
	int err = -errno;

	weft_shortage_of_errno();
	return err < 0 ? err : -EIO;
}

/* Opens a file of /proc or /sys to read, and says so likewise. */
FILE *weft_fopen(const char *path);
