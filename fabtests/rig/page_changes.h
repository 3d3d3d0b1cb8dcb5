/*
 * The ways in which Linux changes the page behind an address, or might be thought to. All use raw
 * system calls. Nothing here needs the rest of the rig.
 */
#pragma once

#include <linux/io_uring.h>
#include <stdbool.h>
#include <stddef.h>

#define PAGES_BUFFER ((size_t)128 << 10)
#define PAGES_MAPPING (3 * PAGES_BUFFER)

struct page_change {
	const char *name;
	/* Takes a buffer from pages_map(), and leaves it writable. False if Linux lacks the call. */
	bool (*apply)(char *buffer);
	bool replaces;	/* a pin from before no longer holds the buffer */
	bool traceless; /* only page faults show it */
};

/* The last has no name. */
extern const struct page_change page_changes[];

/* Returns the last PAGES_BUFFER bytes of a private mapping, in which no hole is filled by chance. */
char *pages_map(void);
void pages_unmap(char *buffer);
/* Fresh private memory in place of what is there. */
void pages_replace(char *address, size_t length);
/* Moves the start of the buffer's own mapping onto it. */
bool pages_move_onto(char *buffer);
bool pages_drop(char *buffer);
/* Replaces a page by way of shmat, which sends no event. */
bool pages_attach_and_detach(char *buffer);
/* Replaces every page, with no event, in a mapping that ends up as it was. */
bool pages_attach_and_regrow(char *buffer);
/* A page fault that has nothing to do with any buffer. */
void pages_fault(void);
/* Whether Linux shows page frames to this thread. Hiding them also holds for the threads that it starts. */
bool pages_show_frames(void);
void pages_hide_frames(void);
/* Opens a userfaultfd. The features are those to ask for, and then those that Linux has. */
int pages_userfaultfd(unsigned long long *features);
/* Returns 0 or an errno. */
int pages_register(int userfaultfd, char *address, size_t length);

struct pages_ring {
	int fd;
	struct io_uring_params params;
	char *queues;
	struct io_uring_sqe *request;
};

void pages_ring_open(struct pages_ring *ring);
/* Waits for the result. */
int pages_ring_run(struct pages_ring *ring, struct io_uring_sqe request);
