/*
 * Counts what a process asks of libibverbs and of memcpy, from outside the library that asks.
 *
 * A program that links meter.c, with -rdynamic, stands in for those functions. It must run in
 * fabtests/lab/rxe-vm with RXE_VM_ICOUNT=1, where rdtsc counts instructions and there is one CPU.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* ledger.py has the same list. */
enum meter_count {
	METER_REGISTRATIONS, /* of regions, and allocations of windows */
	METER_REGISTERED,    /* bytes */
	METER_COPIED,	     /* bytes, in copies of more than 64; shorter ones are instructions */
	METER_REQUESTS,	     /* on send queues */
	METER_DOORBELLS,
	METER_SENT,    /* bytes, in sends and writes */
	METER_FETCHED, /* bytes, in reads and atomics */
	METER_LONGEST, /* bytes, in one request */
	METER_POLLED,  /* completions */
	/* The meter leaves these to the program. */
	METER_INSTRUCTIONS,
	METER_TRIPS,
	METER_PACKETS,
	METER_REFUSED,
	METER_COUNTS
};

extern _Atomic uint64_t meter[METER_COUNTS];

/* 0 or 1. What one side sends, the other is taken to receive. */
extern int meter_side;

/*
 * The one-way trips in the longest chain that has led here. A message arrives one trip after it was
 * posted, and any request completes after two.
 */
extern unsigned int meter_trips;

/*
 * Soft-RoCE completes a request inside its doorbell, so the next one would seem to have waited for it.
 * After a doorbell this thread's polls therefore find nothing, until it calls meter_reveal, which says
 * whether that was so.
 */
void meter_hide_completions(void);
bool meter_reveal(void);

/* Every process calls this while nothing is under way. */
void meter_reset(void);

/* Fills in the packets that rxe0 and rxe1 sent since the last call, and the refusals that they got. */
void meter_devices(uint64_t counts[2][METER_COUNTS]);

extern _Thread_local uint32_t meter_outside;

/* A clock of this thread's instructions, which stands still in rdma-core and in long copies. */
static inline uint32_t meter_instructions(void)
{
	uint32_t low;

	__asm__ volatile("rdtsc; sub %1, %0" : "=&a"(low) : "m"(meter_outside) : "rdx", "memory");
	return low;
}

/* Yields the instructions of the statement. */
#define METER(statement)                                \
	({                                              \
		uint32_t start_ = meter_instructions(); \
		statement;                              \
		meter_instructions() - start_ - 3;      \
	})
