/*
 * Passing descriptors to a process that has only been met over TCP. Any user can find an abstract
 * socket, and could fill a listening one's backlog, or leave a descriptor in it whose closing
 * blocks. So this socket takes datagrams, and has the kernel drop those that do not start with its
 * cookie.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define SHM_FDS_MAX 3

struct shm_fd_msg {
	uint64_t cookie;
	int count;
	int files[SHM_FDS_MAX];
	pid_t sender; /* where the receiving socket asks for credentials */
};

/* The caller closes the socket, after a failure too. */
int weft_shm_fd_socket_open(uint64_t number, uint64_t cookie, int *fd);
int weft_shm_fds_send_to(uint64_t number, const struct shm_fd_msg *msg);

int weft_shm_fds_send(int fd, const struct shm_fd_msg *msg);
/* It has the cookie and count that are expected. -FI_EPERM if there is none with that cookie. */
int weft_shm_fds_recv(int fd, struct shm_fd_msg *msg);
/* Closes those of its files that are not -1. */
void weft_shm_fds_close(const struct shm_fd_msg *msg);
