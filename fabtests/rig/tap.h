/*
 * A tap on this process's datagrams, between weft and the interposer. It replaces verbs
 * functions, so it is no part of the rig's library.
 */
#pragma once

#include <stdatomic.h>
#include "lab/interposer/interposer.h"
#include "rig.h"

struct tap {
	/* A packet is lost if it is longer than this, or while there are some to lose. */
	atomic_uint longest;
	atomic_int to_lose;
	atomic_uint lost;
	/* Looking up another port, for a handle or a queue pair, waits while its flag is set, and may fail. */
	atomic_bool holds_handles, holds_pairs;
	atomic_uint handles_waiting;
	atomic_int handle_error;
	/* Keeps the next small data packet. */
	atomic_bool records;
	struct ibv_qp *_Atomic qp; /* the newest */
};

extern struct tap tap;

/* Sends the kept packet again, from a queue pair of its own in the newest one's protection domain. */
void tap_replay(void);
/* Adds 1 to the remote's first word that many times, and checks what each fetched. */
void add_in_a_stream(struct rig *rig, uint64_t first, size_t count, void (*halfway)(void));
