/*
 * Evidence against silent changes, which send no event and leave the mapping as it was. They are
 * MADV_GUARD_INSTALL, and shmat and shmdt followed by an mremap over the hole.
 *
 * Where Linux shows page frames, they are the evidence, and it is exact: a pinned frame is never
 * used again. Elsewhere it is that each page is present and the process has had no page fault. That
 * misses pages which another process has faulted in, so it counts only if the user asks for it.
 *
 * Locking: frames are opened before the first cache, and closed after the last.
 */
#pragma once

#include "pages.h"

struct weft_evidence {
	uint64_t *frames; /* one for each page, or NULL */
	uint64_t faults;
	atomic_bool holds; /* until it is found not to */
};

void weft_frames_open(void);
void weft_frames_close(void);
/* Whether Linux shows frames to this process. The second needs no opening. */
bool weft_frames_show(void);
bool weft_frames_would_show(void);

/* Before and after the range is pinned. It is shared if a neighbour may fault in it at any time. */
void weft_evidence_begin(struct weft_evidence *evidence, struct weft_pages range);
void weft_evidence_complete(struct weft_evidence *evidence, struct weft_pages range, bool shared);
/* For a part of the range that begins at start. Given a buffer that starts in its first page, it may read that. */
bool weft_evidence_check(struct weft_evidence *evidence, uintptr_t start, struct weft_pages part,
			 const char *buffer);
void weft_evidence_end(struct weft_evidence *evidence);

bool weft_pages_are_present(struct weft_pages range);
