/*
 * Copying a long message into a ring, through the cache or past it.
 *
 * Between cores that share a cache, plain stores are quickest. Between others, each line has to be
 * taken from the reader's cache and then back again, and going by way of memory is up to four times
 * as fast. Threads move, and a guest is not told where its cores are, so the writer times both ways
 * now and then. Against plain stores alone, that about halves the time for 16 to 32 KiB between two
 * virtual cores of an AMD EPYC.
 *
 * Locking: that of the ring's writer.
 */
#pragma once

#include <weft/base/iov.h>
#include <weft/link/link.h>

/* Below this, waiting for memory costs more than the lines do. */
#define SHM_FILL_MIN 2048

/* Starts as zeros. */
struct shm_filler {
	uint32_t plain_cost; /* of the last trial, in nanoseconds for each KiB */
	uint8_t copies;	     /* since the last trial began */
	uint8_t votes;	     /* for streaming */
};

static inline void shm_copy_plainly(char *to, const struct weft_message *message)
{
	weft_iov_gather(weft_copy(to, message->hdr, message->hdr_length), message->pieces,
			message->count);
}

/* The copy starts at a line, and may fill up its last. Returns whether it went past the cache. */
bool weft_shm_fill(struct shm_filler *filler, char *to, const struct weft_message *message);
/* Whether the next copy of that length gains from having its lines fetched beforehand. */
bool weft_shm_fill_wants_lines(const struct shm_filler *filler, size_t length);
