/*
 * Eight ranks send each other injects, eager and rendezvous messages, atomics, writes and reads,
 * while a supervisor harms them. faults.c lists the faults. A run fails unless all of this holds:
 *
 * - No message arrives twice or damaged. One that was reported delivered has arrived, unless its
 *   receiver ended before its next look at its queue.
 * - No message passes one that had completed and is lost, unless the sender read an error for that
 *   peer in between. Each rank sends one other only such sends, so that no other failure can hide
 *   a loss.
 * - What had completed before fi_close() or exit() reaches every rank that was alive and reachable
 *   all along.
 * - An access to a remapped region reaches the pages that are mapped at the time, and fails with
 *   FI_EFAULT exactly at a hole.
 * - Each word holds exactly the effect of the operations that succeeded on it, and of one that
 *   failed at most once. Every fetch checks that, and so does a last audit of all words but those
 *   in the private memory of a killed rank.
 * - Each operation ends once, within 15 timeouts.
 * - An operation fails only if its own target ended or its own cable was out for long, and then
 *   only until the first failure or answer afterwards. On rc a write or add may also end in FI_EIO
 *   after a queue pair error.
 *
 * With --rails the ranks are on four hosts with several ports, and no rank ends. Their cables fail
 * as outages.c says, but one network is always whole. The rules are then stricter:
 *
 * - No operation fails, but for a fetch-add that may end in FI_EIO on rc. That one was applied.
 * - Every message arrives, and they match receives in the order of their sending.
 * - A write that its target has seen and changed is not repeated.
 * - A large write is whole when it completes, and no piece of it lands later.
 * - A word to which all ranks add ends as the sum.
 */
#pragma once

#include <netinet/in.h>
#include "ledger.h"

/* With --rails. Any two hosts share the networks a, b and 0, and their first ports are on a or b. */
#define LAYOUT "ab0 ba0 abc0 bca0"
#define HOSTS 4

/* Times are in milliseconds. */
struct chaos {
	const char *link;
	bool is_shm, is_tcp, is_rc;
	bool in_vm, rails, verbose;
	uint64_t seed;
	uint32_t duration;
	uint32_t timeout; /* FI_WEFT_TIMEOUT */
	uint32_t pace;	  /* between a rank's bursts */
};

extern struct chaos chaos;

/* Since the start, in every process. */
uint32_t chaos_now(void);
void chaos_sleep(uint32_t time);
/* One turn of a waiting loop. */
void chaos_nap(void);

/* A bound against hangs: several stops and pulls in a row fit in it. */
static inline uint32_t chaos_patience(void)
{
	return 15 * chaos.timeout;
}

#define chaos_await(condition, ...)                                         \
	for (uint32_t chaos_since = chaos_now(); !(condition); chaos_nap()) \
	rig_check(chaos_now() - chaos_since < 2 * chaos_patience(), __VA_ARGS__)

/* The supervisor moves into its own namespaces, unless it is in the VM. It has no threads yet. */
void network_open(void);
void network_close(void);
void network_enter(int rank);
struct sockaddr_in network_address(int rank);
/* The rank that the text of an error names. */
int network_rank_in(const char *text);
/* Whether pulling the victim's cable parts these two. */
bool network_parts(int victim, int one, int other);
void network_set_cable(int victim, bool plugged);
/* In a rank: resets its TCP connections, or forces its queue pairs into the error state. */
void network_break_own(void);

__attribute__((noreturn)) void rank_live(int rank);

/* The supervisor starts and reaps ranks. The director's threads call these. */
void supervisor_end(int rank, enum order how);
void supervisor_restart(int rank);
/* A life that ends by exit() before its first poll. */
void supervisor_visit(int rank);
void supervisor_stop(int rank);
void supervisor_continue(int rank);

/* With --rails. Each makes cables of the victim's host fail, and returns whether that was felt. */
bool outage_cut(int victim, uint64_t *random);
bool outage_disable(int victim, uint64_t *random);
bool outage_silence(int victim, uint64_t *random);
bool outage_flap(int victim, uint64_t *random);
bool outage_of_every_rail(int victim, uint64_t *random);

/* Returns once the time is up, each kind of fault has bitten, and all ranks are well again. */
void faults_inflict(void);
void faults_report(void);
