/*
 * The verbs interposer sits between a program and a real device (LD_PRELOAD, or linked ahead of
 * libibverbs). It ends the process with a message wherever hardware would fail and Soft-RoCE
 * does not. It grants exactly the queue sizes asked for, and demands that:
 *
 * - a slot of a send queue is used again only once its own or a later completion is polled;
 * - a CQ has room for every outstanding request, unsignalled sends and shared receives included;
 * - an atomic is of 8 aligned bytes, on a device that reports atomics;
 * - only sends and writes have inline data, within the cap;
 * - a receive buffer's iova equals its address, since mlx5 has the CPU copy small receives there;
 * - a datagram is a send of at most the MTU, whose address handle outlives it;
 * - a queue pair from ibv_create_qp_ex() gets only the operations that it was made for;
 * - an extended poll ends once, if it started, and reads only valid fields that were asked for;
 * - a memory window is bound only while it is free, under a new rkey and to at most 2 GiB, and is
 *   not bound when its queue pair is reset or destroyed, or its region deregistered;
 * - under WEFT_LAB_ORDER, no region that peers write has relaxed ordering;
 * - on iWARP, a read's sink has remote write rights;
 * - a CQ is not armed for solicited events while it is armed for all;
 * - thread and parent domains are freed after what was made in them;
 * - under WEFT_LAB_ORDER, a write or atomic behind an unfinished read or atomic, or a read behind
 *   an atomic, is fenced if they overlap under one key and queue pair.
 *
 * It can also change what the device seems to be:
 *
 *   WEFT_LAB_ATOMIC_CAP=none|hca|glob  what ibv_query_device reports
 *   WEFT_LAB_VENDOR=true|other|unknown Soft-RoCE passes for mlx5; or it has no known vendor
 *   WEFT_LAB_DRIVER=NAME               it has that driver's vendor and faults; drivers.c lists them
 *   WEFT_LAB_FORK=old                  the kernel does not copy pinned pages at a fork
 *   WEFT_LAB_LOOPBACK=refuse|fail      a queue pair cannot connect to itself, or its requests fail
 *   WEFT_LAB_ORDER=yes                 order was asked for, so a missing fence is a violation
 *   WEFT_LAB_THREAD_DOMAINS=N          the process may have N thread domains at once
 *   WEFT_LAB_MAX_QPS=N                 the process may have N queue pairs at once
 *   WEFT_LAB_MAX_SRQ_WR=N              the longest shared receive queue that it reports
 *   WEFT_LAB_SRQ_HOLDS=N               such a queue loses what is posted beyond N, so sends to it stick
 *   WEFT_LAB_NO_RC=DEVICE|all          it has datagrams only, and no shared receive queue
 *   WEFT_LAB_NO_OPEN=DEVICE|all        it cannot be opened
 *   WEFT_LAB_EVENTS=yes                interposer_raise() reaches it
 *   WEFT_LAB_EXTENDED=no               it has only the classic calls for posting and polling
 *   WEFT_LAB_MAX_INLINE=N              it refuses more inline data, and grants N to whoever asks less
 *   WEFT_LAB_WINDOWS=none|fail         it has no memory windows, or only claims to
 *   WEFT_LAB_RNR=fatal                 a send that finds no receive is a violation
 *   WEFT_LAB_REGISTRATION_US=N         each registration takes N microseconds more
 *
 * A setting is read by the call that it affects, so a test may set it for its own process. Any
 * thread may call the functions below.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <infiniband/verbs.h>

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
	uint64_t binds, invalidations;
	uint64_t extended; /* posted by ibv_wr_*() */
	/* Writes behind which a non-empty read on the same queue pair was seen to succeed. */
	uint64_t writes_delivered;
};

struct interposer_counts interposer_peer_counts(void);
struct interposer_counts interposer_loopback_counts(void);

/* Of this process, so far. */
struct interposer_totals {
	uint64_t registrations, relaxed_registrations;
	uint64_t windows;	       /* allocated */
	uint64_t lockless_completions; /* taken by the extended calls from a single-threaded CQ */
};

struct interposer_totals interposer_totals(void);

/* Forces every RC queue pair that can send to a peer into the error state. Returns how many. */
int interposer_break_peers(void);
/* The same for datagram queue pairs. */
int interposer_break_datagrams(void);
/* That many of the next changes to INIT fail. */
void interposer_refuse_inits(unsigned int count);
/* Meanwhile every registration fails, as on a device whose tables are full. */
void interposer_refuse_registrations(bool refuse);

/*
 * The next read that succeeds is reported as refused, and the later requests of its queue pair as
 * flushed. So a NIC does if the region ends between a lost response and the repeat.
 */
void interposer_refuse_read_late(void);

/*
 * The ports go down, without an event, once the loopback has answered that many more requests. The
 * next one may still be executed, and lose its answer. Later ones vanish. IBV_EVENT_PORT_ACTIVE ends that.
 */
void interposer_cut_loopback(unsigned int answered, bool executes_next);

/* While held, every CQ of the process seems empty, as if its completions were still on the way. */
void interposer_hold_completions(bool hold);

/*
 * Raises an event of the device, or of its port 1, on every open context. Nothing else changes,
 * except that ports are reported down from IBV_EVENT_PORT_ERR until IBV_EVENT_PORT_ACTIVE.
 */
void interposer_raise(enum ibv_event_type type);
/* The same for each RC queue pair that can send to a peer. Returns once all are acknowledged. */
void interposer_raise_on_peers(enum ibv_event_type type);

/*
 * From now on the first two devices are InfiniBand ports with that LID and the next, and have their
 * one full partition at that index. Other LIDs and indices are refused. It raises no event.
 * Under WEFT_LAB_FABRICS=2, no packet of a reliable connection passes between the two.
 */
void interposer_set_subnet(unsigned int lid, unsigned int index);

/* How many were made with the right values since then. */
struct interposer_subnet_uses {
	unsigned int queue_pairs, paths;
};

struct interposer_subnet_uses interposer_subnet_uses(void);

/* Nanoseconds for which the RC queue pair that was last connected to a peer retries. */
uint64_t interposer_retry_time(void);

/*
 * The nth verbs call from now fails, once; 1 is the next, and 0 is none. Each request of a chain is
 * a call. A poll that follows an empty one is not, so waiting does not move the count. A call that
 * destroys something does so, and yet reports failure.
 */
void interposer_fail_call(uint64_t nth);
/* The name of the call that was made to fail since then, or NULL if it has not been reached. */
const char *interposer_failed_call(void);

enum interposer_object {
	INTERPOSER_DEVICE_LISTS,
	INTERPOSER_CONTEXTS,
	INTERPOSER_PDS,
	INTERPOSER_THREAD_DOMAINS,
	INTERPOSER_PARENT_DOMAINS,
	INTERPOSER_MRS,
	INTERPOSER_CHANNELS,
	INTERPOSER_CQS,
	INTERPOSER_SRQS,
	INTERPOSER_QPS,
	INTERPOSER_AHS,
	INTERPOSER_MWS,
	INTERPOSER_OBJECT_KINDS,
};

/* How many this process has. libfabric's own providers may keep some, so compare two readings. */
long interposer_alive(enum interposer_object kind);
const char *interposer_object_name(enum interposer_object kind);

/* The completion queues on which queue pairs of a thread domain send. */
struct interposer_sharing {
	unsigned int used;   /* thread domains that have a queue pair */
	unsigned int shared; /* those of them that serve more than one completion queue */
};

struct interposer_sharing interposer_thread_domains(void);

/* The next violation is refused with EINVAL, and does not end the process. */
void interposer_expect_violation(void);

/* The text of the expected violation; empty until it has happened. */
const char *interposer_violation(void);
