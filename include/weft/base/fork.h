/*
 * Descriptors that a forked child does not keep. This process's end closes its sockets and drops
 * its locks, and the child's copies would prevent both.
 */
#pragma once

struct msghdr;

/* These give -1 and set errno on failure. Sockets are non-blocking, and streams unless said. */
int weft_socket(int family);
int weft_accept(int listener);
int weft_datagram_socket(void);
int weft_socket_pair(int *other);
/* Returns how many came. The array is as large as the message's control buffer. */
int weft_receive_descriptors(int fd, struct msghdr *message, int *descriptors);
int weft_open_directory(const char *path);
void weft_close(int fd);

/* Differs in a child from what it was in the parent. */
unsigned int weft_fork_generation(void);
