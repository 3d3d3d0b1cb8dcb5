/*
 * Descriptors that a forked child does not keep. This process's end closes its sockets and drops
 * its locks, and the child's copies would prevent both.
 */
#pragma once

/* These three give -1 and set errno on failure. Sockets are non-blocking streams. */
int weft_socket(int family);
int weft_accept(int listener);
int weft_open_directory(const char *path);
void weft_close(int fd);

/* Differs in a child from what it was in the parent. */
unsigned int weft_fork_generation(void);
