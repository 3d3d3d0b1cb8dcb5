/*
 * The verbs interposer sits between a program and a real device (LD_PRELOAD, or linked ahead of
 * libibverbs). It ends the process with a message wherever hardware would fail and Soft-RoCE
 * does not, and it can change what the device seems to be:
 *
 *   WEFT_LAB_ATOMIC_CAP=none|hca|glob  what ibv_query_device reports
 *   WEFT_LAB_LOOPBACK=refuse|fail      a queue pair cannot connect to itself, or its requests fail
 *   WEFT_LAB_ORDER=yes                 order was asked for, so a missing fence is a violation
 *
 * A setting is read when the device is queried or a queue pair is connected, so a test may set it
 * for its own process. Any thread may call the functions below.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Send requests posted by this process. */
struct interposer_counts {
	uint64_t posted;
	uint64_t sends;
	uint64_t writes; /* empty ones, which only probe, are left out */
	uint64_t reads;
	uint64_t fetch_adds;
	uint64_t compare_swaps;
	uint64_t inlined;
	uint64_t signalled;
	uint64_t fenced;
	/* Writes behind which a non-empty read on the same queue pair was seen to succeed. */
	uint64_t writes_delivered;
};

struct interposer_counts interposer_peer_counts(void);
struct interposer_counts interposer_loopback_counts(void);

/* Forces every queue pair that is ready to send to a peer into the error state. Returns how many. */
int interposer_break_peers(void);

/* While held, every CQ of the process seems empty, as if its completions were still on the way. */
void interposer_hold_completions(bool hold);

/* The next violation is refused with EINVAL, and does not end the process. */
void interposer_expect_violation(void);

/* The text of the expected violation; empty until it has happened. */
const char *interposer_violation(void);
