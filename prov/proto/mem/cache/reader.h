/*
 * The thread that reads a userfaultfd's events into the log. A thread that unmaps or drops watched
 * memory sleeps until it has done so. It takes no lock.
 */
#pragma once

#include <pthread.h>
#include <weft/base/compiler.h>

struct weft_reader {
	int fd;
	int wake_fd;	    /* an eventfd, to which it adds after each change */
	uintptr_t doorbell; /* a watched page, whose unmapping ends it */
	pthread_t thread;
	atomic_int tid; /* 0 until it is ready; -1 if it has given up */
};

/* Whether Linux lets a thread have a table of descriptors to itself, as the reader needs. */
bool weft_reader_can_run(void);
/* The caller has set the first three fields, and zeroed the rest. */
int weft_reader_start(struct weft_reader *reader);
