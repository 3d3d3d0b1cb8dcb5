/*
 * Descriptors that a forked child does not keep. This process's end closes its sockets, and the
 * child's copies would prevent that.
 */
#pragma once

#include <stdbool.h>

struct io_uring_params;
struct msghdr;

/* These give -1 and set errno on failure. Sockets are non-blocking, and streams unless said. */
int weft_socket(int family);
int weft_accept(int listener);
int weft_datagram_socket(void);
int weft_netlink_socket(int protocol);
int weft_socket_pair(int *other);
int weft_eventfd(void);
int weft_memfd(const char *name);
int weft_io_uring(unsigned int entries, struct io_uring_params *params);
/* Returns how many came. The array is as large as the message's control buffer. */
int weft_receive_descriptors(int fd, struct msghdr *message, int *descriptors);
void weft_close(int fd);

/* Gives this thread a table of descriptors of its own, which may be empty. */
bool weft_unshare_descriptors(void);

/* Differs in a child from what it was in the parent. */
unsigned int weft_fork_generation(void);
