/*
 * The log of the changes to watched memory for which Linux has sent an event. They are numbered from 0.
 *
 * Locking: none. Only the reader writes it, and any thread may read it.
 */
#pragma once

#include "pages.h"

uint64_t weft_changes_count(void);
/* One that the log no longer holds is a change to everything. */
struct weft_pages weft_changes_at(uint64_t number);
bool weft_changes_touch(struct weft_pages range, uint64_t since, bool early_only);
/* On return every event that has been read is in the log. */
void weft_changes_await(void);

/* The reader calls these around each read. A child calls the second, since it has no reader. */
void weft_changes_begin(void);
void weft_changes_end(void);
/* Between those two. An early event comes before its change. */
void weft_changes_add(uintptr_t start, uintptr_t end, bool early);
