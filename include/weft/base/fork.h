/*
 * Descriptors that a forked child must not keep: a peer learns of this process's end when they
 * close, and the child's copies would hide it.
 */
#pragma once

void weft_close_on_fork(int fd);
/* Closes a descriptor that may have been marked so. */
void weft_close(int fd);
