/*
 * The members of a wait set or a poll set. One that has news notes that in its sets, so a look at a
 * set costs nothing for those that are idle.
 *
 * Locking: a set's lock is held while it asks its members, and the lists are under the waiters' locks.
 */
#pragma once

#include <weft/proto/wait.h>

void weft_members_add(struct weft_membership *membership);
void weft_members_remove(struct weft_membership *membership);
/* For a producer, after it has published news. */
void weft_members_note(struct weft_wait *wait);
/* A set's has_news. */
bool weft_members_have_news(struct weft_wait *set, uint64_t *unused);
