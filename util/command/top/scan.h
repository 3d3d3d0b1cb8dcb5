/* Finding this user's weft processes in /proc, and reading their snapshots. */
#pragma once

#include <sys/types.h>
#include <common/snapshot.h>
#include "command/command.h"

struct domain {
	pid_t pid;
	ino_t file;
	char command[32];
	long rank; /* as its launcher has told it, or -1 */
	bool stopped;
	const char *problem; /* why there is no snapshot, or NULL */
	/* Its texts are terminated, its counts are in range, and its times are not in the future. */
	struct weft_snapshot snapshot;
};

/* The domains are in the order of their processes. */
struct scan {
	uint64_t time;
	size_t count;
	struct domain *domains; /* to free() */
};

/* Of those processes, or of all if there are none. */
struct scan scan_processes(const pid_t *pids, size_t count);
