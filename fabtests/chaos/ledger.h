/*
 * What the ranks did and what was done to them, in memory that they share with their supervisor.
 *
 * A rank may be killed between any two instructions, so each fact is recorded by one store.
 */
#pragma once

#include <stdatomic.h>
#include "rig/shared.h"

#define RANKS 8
#define LIVES_MAX 16384
#define ACCOUNTS_MAX (1 << 16)
#define BULK_MAX (512 * KIB)
/* With --rails, every rank adds to this word of each private window. */
#define COMMON_WORD (ACCOUNTS_MAX - 1)
#define NO_LETTER UINT64_MAX

enum fate {
	FATE_OPEN, /* also for good, if the sender ends first */
	FATE_FAILED,
	FATE_BUFFERED, /* a success that may not have arrived yet */
	FATE_DELIVERED,
};

enum window {
	WINDOW_SHARED,	/* part of the ledger, with one key in all lives */
	WINDOW_PRIVATE, /* dies with its owner; each life has a new key */
	WINDOWS,
};

/*
 * A word of a window. One initiator changes it by random amounts, one operation at a time, and
 * leaves it for good after a failure. So it must hold one of two values, which are the same unless
 * the last operation is in doubt.
 */
struct account {
	_Atomic uint64_t settled, hoped;
	uint64_t former; /* before the last success; for the report of a failure */
	uint32_t life;	 /* of the owner */
	uint8_t window, former_kind;
	atomic_bool copied; /* from the private window to the shared, at an orderly close */
};

struct life {
	_Atomic uint32_t drained; /* all that had arrived by then has its receipt */
	_Atomic uint32_t ended;
};

enum trouble {
	TROUBLE_LETHAL, /* the connection may be lost */
	TROUBLE_JOLT,	/* the connection may break, and must be mended */
	TROUBLE_CUT,	/* the cable is out for certain */
	TROUBLES,
};

/* A message. Its tag is its index, and decides its bytes. Times are those of chaos_now(). */
struct letter {
	uint64_t previous; /* the sender's last_letter when it was posted */
	uint32_t size;
	uint32_t posted, ended, received;
	uint32_t receive; /* the number of the receive that it matched */
	uint32_t passed;  /* the audit's: when a later one had arrived, or 0 */
	uint32_t trouble[TROUBLES];
	bool calm; /* the connection was past all lethal trouble */
	uint8_t target;
	_Atomic uint8_t fate;
	_Atomic uint8_t receipts;
};

enum order {
	ORDER_NONE,
	ORDER_DIE,
	ORDER_STOP,
	ORDER_CLOSE,
	ORDER_EXIT,  /* with nothing closed */
	ORDER_BREAK, /* its connections or queue pairs */
};

enum counter {
	COUNTER_PEERS, /* on the link under test */
	COUNTER_PEERS_LOST,
	COUNTER_PEERS_FAILED,
	COUNTER_RECONNECTS,
	COUNTER_RETRANSMITS,
	COUNTER_SEND_EAGER,
	COUNTER_SEND_RENDEZVOUS,
	COUNTER_ATOMIC_MESSAGE,
	COUNTER_ATOMIC_DIRECT,
	COUNTER_ATOMIC_NIC,
	COUNTER_ATOMIC_LOOPBACK,
	COUNTER_LOANS,
	COUNTER_FAILOVERS, /* this and the rest rise only with --rails */
	COUNTER_RAILS_RESTORED,
	COUNTER_PEERS_TCP,
	COUNTER_STRIPED,
	COUNTERS,
};

/* Operations, as their initiators saw them end. */
enum tally {
	TALLY_MESSAGES, /* that were answered */
	TALLY_ACCESSES,
	TALLY_PROTECTED, /* successes of either kind that had no excuse to fail */
	TALLY_FAILED,
	TALLY_IN_DOUBT, /* FI_EIO from the NIC, after a jolt */
	TALLY_PATIENT,	/* protected, and older than the timeout */
	TALLY_DELAYED,	/* protected, and posted while the cable was out */
	TALLY_CUT_OFF,	/* failed while the cable was out */
	TALLY_STRANDED, /* one-way sends while the cable was out */
	TALLY_TOLD,	/* error entries that belong to no operation */
	TALLY_REMAPPED, /* reached the pages that were mapped at the time */
	TALLY_HOLED,	/* FI_EFAULT from a hole that was there all the time */
	TALLIES,
};

/* What a rank has mapped under its moving window. */
enum pages {
	PAGES_FIRST,
	PAGES_SECOND,
	PAGES_HOLE,
	PAGES_CHANGING,
	PAGES_STATES,
};

struct member {
	_Atomic uint32_t life;	   /* counts from 0; the supervisor's */
	atomic_bool listening;	   /* in this life */
	_Atomic(enum order) order; /* the rank takes it away once it has obeyed */
	atomic_bool idle;	   /* since the ledger said quiet, all its operations have ended */

	/* With each other rank. A change adds TROUBLE_STEP; the low bits count troubles under way. */
	_Atomic uint32_t trouble[RANKS][TROUBLES];
	_Atomic uint64_t counters[COUNTERS]; /* weft's, over all lives */
	_Atomic uint64_t tally[TALLIES];     /* with this rank as the target */
	_Atomic uint32_t longest;	     /* of its own operations */
	_Atomic uint32_t settled;	     /* all that it posted before this time has ended */
	_Atomic uint64_t common_sum;	     /* of the adds to its common word */
	char name[RIG_NAME_MAX];	     /* with --rails, once it is listening */

	/* To each rank, in this life and since the last error that named that rank. */
	_Atomic uint64_t last_letter[RANKS];

	_Atomic(enum pages) wanted_pages;
	_Atomic uint32_t pages; /* an enum pages, and PAGES_STATES more for each change */
	_Atomic uint32_t moving_writes;

	struct life lives[LIVES_MAX];
	_Atomic uint32_t account_count;
	struct account accounts[ACCOUNTS_MAX];
	alignas(4096) uint64_t window[ACCOUNTS_MAX];
	uint64_t moving[PAGES_HOLE][ACCOUNTS_MAX];
	char bulk[RANKS][BULK_MAX]; /* for each initiator */
};

struct ledger {
	atomic_bool quiet;	      /* post no more */
	_Atomic uint32_t overdone_at; /* when the short pull under way is no longer short, or 0 */
	struct member member[RANKS];
	_Atomic uint64_t letter_count;
	uint64_t letters_max;
	struct letter letters[];
};

#define TROUBLE_STEP 256

extern struct ledger *ledger;

void ledger_open(uint64_t letters_max);
/* Marks the beginning or the end of a trouble between two ranks. */
void ledger_mark(int one, int other, enum trouble trouble, bool begins);
/* The others may lose their connections to a rank that ends. It has no such excuse itself. */
void ledger_mark_absence(int rank, bool begins);
/*
 * After a rank's close or exit: fails unless its buffered letters reach the ranks that were there all
 * along. Returns how many those were.
 */
size_t ledger_await_last_letters(int rank);
/* Fails unless every letter that was accepted arrives. */
void ledger_await_letters(void);
uint64_t ledger_tally(enum tally tally);
uint64_t ledger_counter(enum counter counter);
const char *ledger_counter_name(enum counter counter);
/* Once all ranks have ended: fails unless every success took effect once, and nothing twice. */
void ledger_audit(void);

static inline bool trouble_is_on(uint32_t state)
{
	return state % TROUBLE_STEP;
}
