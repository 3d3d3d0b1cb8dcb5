/*
 * A stand-in for the NIC under the registration cache, linked in with --wrap. Its pins are io_uring's
 * fixed buffers, which keep the old pages just as a NIC does.
 */
#pragma once

#include <stdio.h>
#include "proto/mem/mem_domain.h"
#include "proto/mem/pin_cache.h"
#include "rig/page_changes.h"
#include "unit.h"

/* Where the watch's reader stops until this is set to GATE_OPEN again. */
enum gate {
	GATE_OPEN,
	GATE_BEFORE_READ,
	GATE_AFTER_READ,
};

extern struct stand_in {
	atomic_size_t pins, alive, bytes;
	_Atomic uint64_t skew; /* added to the clock */
	atomic_bool frozen;    /* the clock shows only that */
	uint64_t pin_time;     /* what each pin adds to that */
	bool hollow;	       /* pins hold nothing */
	bool hides_from_forks; /* as after ibv_fork_init */
	bool locks_freely;     /* the cache is told that there is no memlock limit */
	bool forbids_userfaultfd;
	/* Else the cache sees no page fault or absent page, which would mask its other defences. */
	bool shows_faults;
	bool shows_absence;		 /* absent pages alone */
	bool (*after_pin)(char *buffer); /* called once */
	_Atomic enum gate gate;
	atomic_bool at_gate;
} stand_in;

extern struct weft_mem_domain md;

#define await(condition)     \
	while (!(condition)) \
	usleep(200)

void open_cache_of(struct weft_mem_domain *domain, uintptr_t nic, size_t limit);
/* The first gives up the privilege to see page frames, as most users lack it. */
void open_cache(void);
void open_cache_with_privileges(void);
/* Checks that no pin is left. */
void close_cache(void);

/* Writes to each page, and reads it through the pin. */
bool holds(const struct weft_cached_pin *pin, char *buffer, size_t length);
/* Gets a pin, checks it and puts it. Returns whether it was a hit. */
bool use(char *buffer, size_t length);
/* The same, with a pin only if the cache says that it is worth one. */
bool offer(char *buffer, size_t length);
void use_until_hit(char *buffer, size_t length);
bool is_cached(char *buffer, size_t length);
char *map_private(size_t length);
