/*
 * What a domain shows to `weft top`: the contents of a memfd, which the command opens through
 * /proc/PID/fd. So the kernel keeps other users out, and the file ends with its process.
 *
 * One write replaces it all, and a process that is being stopped finishes that. A reader may still
 * meet a write, and trusts nothing: a text may lack its NUL, and a count may be too large.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define WEFT_SNAPSHOT_NAME "weft-top"
#define WEFT_SNAPSHOT_MAGIC UINT32_C(0x706f7477)
/* Of the layout, whose first two fields stay. Counters, links and reasons go by name. */
#define WEFT_SNAPSHOT_VERSION 1
/* While anything happens. A domain that nobody calls and nothing reaches keeps its last. */
#define WEFT_SNAPSHOT_PERIOD UINT64_C(250000000)

enum {
	WEFT_SNAPSHOT_COUNTERS = 128,
	WEFT_SNAPSHOT_LINKS = 24,
	WEFT_SNAPSHOT_WAITS = 16,
	WEFT_SNAPSHOT_ENDPOINTS = 16,
	WEFT_SNAPSHOT_TEXT = 72,
};

struct weft_snapshot_counter {
	char name[32];
	uint64_t value;
};

struct weft_snapshot_link {
	char name[8], rail[WEFT_SNAPSHOT_TEXT];
	uint64_t operations, sent, received;
};

/* The oldest of some that wait for one peer and one reason. A text is empty if it does not apply. */
struct weft_snapshot_wait {
	char what[16], why[40], peer[WEFT_SNAPSHOT_TEXT], link[8];
	uint64_t since, count;
	uint64_t index, length; /* in the address vector, and in bytes; or UINT64_MAX */
	uint64_t tag, ignore, has_tag;
};

/* Times are nanoseconds of CLOCK_MONOTONIC. */
struct weft_snapshot {
	uint32_t magic, version;
	uint64_t checksum;
	uint64_t taken, last_call;
	uint32_t counter_count, link_count, wait_count, endpoint_count;
	char domain[WEFT_SNAPSHOT_TEXT];
	struct weft_snapshot_counter counters[WEFT_SNAPSHOT_COUNTERS];
	struct weft_snapshot_link links[WEFT_SNAPSHOT_LINKS];
	struct weft_snapshot_wait waits[WEFT_SNAPSHOT_WAITS];
	char endpoints[WEFT_SNAPSHOT_ENDPOINTS][WEFT_SNAPSHOT_TEXT];
};

/* Of all that follows it. */
static inline uint64_t weft_snapshot_checksum(const struct weft_snapshot *snapshot)
{
	uint64_t sum = WEFT_SNAPSHOT_MAGIC, word;

	for (size_t at = offsetof(struct weft_snapshot, taken); at < sizeof(*snapshot);
	     at += sizeof(word)) {
		memcpy(&word, (const char *)snapshot + at, sizeof(word));
		sum = (sum + word + at) * UINT64_C(0x9e3779b97f4a7c15);
		sum ^= sum >> 32;
	}
	return sum;
}
