/* What stands in for time, the service thread, the network, other processes and the device. */
#pragma once

#include <weft/base/name.h>
#include "fuzz.h"

/* world.c */
void world_reset(void);
void world_wait(uint64_t time);
/* Whether this runs for a short-lived thread, which would hold no lock. */
bool world_is_in_thread(void);
/* One round of the service thread. Returns whether any task ran. */
bool world_serve(void);
/* What the other threads and processes would do while a call waits. */
void world_run_others(void);
/* A call into weft has returned, so it was not waiting for ever. */
void world_call_returned(void);

/* sockets.c */
void sockets_reset(void);
/* Whether weft has closed all of its own. */
bool sockets_are_closed(void);
/* As if every peer had died. */
void sockets_cut_all(void);
/* These three pick their socket, and the rest, from the input. */
void socket_cut(void);
void socket_write_garbage(void);
void socket_choke(void);
/* Somebody calls that name, and says what the input says. */
void socket_call_as_stranger(const struct weft_name *name);

/* memory.c: each buffer and region is a block, which the sanitizer guards. */
enum block_kind {
	BLOCK_PRIVATE,
	BLOCK_READ_ONLY, /* must be unchanged when it is freed */
	BLOCK_SHARED,
	BLOCK_SPARSE, /* its second page is a hole */
};

struct block {
	char *base; /* NULL while it is free */
	size_t length;
	enum block_kind kind;
	unsigned int side;
	int fd;
};

#define BLOCKS_MAX 256

/* NULL when the run has had its share. */
struct block *block_new(unsigned int side, enum block_kind kind, size_t length);
/* Takes NULL. */
void block_free(struct block *block);
/* The one that holds the whole range, or NULL. */
const struct block *block_find(const void *base, size_t length);
/* In or near one that the input picks. */
uint64_t take_address(void);
void blocks_reset(void);

/* device.c */
#define DEVICE_NAME "fuzz"
/* All its objects are destroyed by now. */
void device_reset(void);
/* A queue pair that the input picks fails, now or at its next request. */
void device_break(void);
/* Takes the port down or brings it up, with an event. */
void device_set_port(bool up);
