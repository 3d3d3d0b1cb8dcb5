/*
 * Passing descriptors to a process that has only been met over TCP. Any user can find an abstract
 * socket, and could fill a listening one's backlog, or leave a descriptor in it whose closing blocks.
 * So a mailbox takes datagrams, and has the kernel drop those that do not start with its cookie.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define SHM_LETTER_FILES 3

struct shm_letter {
	uint64_t cookie;
	int count;
	int files[SHM_LETTER_FILES];
	pid_t sender; /* where the receiving socket asks for credentials */
};

/* The caller closes the socket, after a failure too. */
int weft_mailbox_open(uint64_t number, uint64_t cookie, int *fd);
int weft_mailbox_post(uint64_t number, const struct shm_letter *letter);

int weft_letter_send(int fd, const struct shm_letter *letter);
/* It has the cookie and count that are expected. -FI_EPERM if there is none with that cookie. */
int weft_letter_receive(int fd, struct shm_letter *letter);
/* Closes those of its files that are not -1. */
void weft_letter_close(const struct shm_letter *letter);
