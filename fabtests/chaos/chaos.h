/* Eight ranks trade messages and atomics, while a supervisor harms them: see docs/testing.md. */
#pragma once

#include <netinet/in.h>
#include "ledger.h"

/* Times are in milliseconds. */
struct chaos {
	const char *link;
	bool is_shm, is_tcp, is_rc;
	bool in_vm, verbose;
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
void network_enter(int rank);
int network_end(int rank);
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

/* Returns once the time is up, each kind of fault has bitten, and all ranks are well again. */
void faults_inflict(void);
void faults_report(void);
