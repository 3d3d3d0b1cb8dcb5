/*
 * Descriptors that a forked child must not keep: a peer learns of this process's end when they
 * close, and the child's copies would hide it.
 */
#pragma once

void weft_close_on_fork(int fd);
/* Closes a descriptor that may have been marked so. */
void weft_close(int fd);

/* Makes a call that returns a descriptor and marks that, with no fork in between. Keeps errno. */
#define weft_open_unforked(call) (weft_defer_forks(), weft_mark_and_allow_forks(call))
void weft_defer_forks(void);
int weft_mark_and_allow_forks(int fd);
