/* What workload.c asks of a library. Rank 0 is the target, on rxe0, and the others are on rxe1. */
#pragma once

#include "../bench.h"
#include "meter.h"

enum operation {
	SEND,
	WRITE,	   /* complete when the target's NIC has acknowledged it */
	DELIVERED, /* a write that is complete when the target's CPU can see it */
	READ,
	FETCH_ADD,
	COMPARE_SWAP,
	RECEIVE,
};

/* An atomic's buffer holds its result, its operand, and the value to compare with. */
struct transfer {
	enum operation operation;
	uint64_t *buffer;
	size_t size;
	size_t offset; /* in the target's window */
	uint64_t tag;
};

/* The instructions of the last call into the library. Each of the last three functions sets it. */
static uint32_t spent;

/* Also sets `window`. */
static void library_open(void);
/* False if there is no room now. Each transfer adds one to `completions` in the end. */
static bool library_post(const struct transfer *transfer);
/* Posts what must follow a series of such transfers, if anything. Returns the completions to come. */
static int library_finish(enum operation operation);
/* Whether the library reports any work. */
static bool library_progress(void);
