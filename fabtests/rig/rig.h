/*
 * Runs a test body in forked ranks that reach each other through weft.
 *
 * WEFT_TEST_LINK names the link under test: self, shm, shm-ring, tcp (the default), rc or ud. On
 * self there is one rank, which is its own target. shm-ring is shm with single copies forbidden. On
 * rc and ud, even ranks take the first domain and odd ranks the second.
 *
 *	RIG_TEST(rma, a_write_arrives, .ep.window_size = 4096)
 *	{
 *		struct rig_remote *to = rig->remote;
 *
 *		rig_post(&rig->ep, fi_write(rig->ep.fid, "hi", 2, NULL, to->addr, to->base,
 *					    to->key, rig));
 *		rig_done(&rig->ep, rig);
 *		op_flush(&rig->ep, to);
 *		rig_expect(rig, to, 0, "hi", 2);
 *	}
 *
 * Criterion's assertions do not work in a rank: use those of check.h.
 */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <criterion/criterion.h>
#include "cables.h"
#include "objects.h"
#include "op.h"
#include "process.h"

#define RIG_BOARD_WORDS 4096
#define RIG_CALL_MAX (1 << 20)

/* Options for one rank that starts with nothing open. */
#define ALONE .ranks = 1, .bare = true
/* For the env option: the least that this setting takes. */
#define SHORT_TIMEOUT "FI_WEFT_TIMEOUT=2s"
#define TIMEOUT_SECONDS 2

enum rig_link {
	RIG_SELF,
	RIG_SHM,
	RIG_TCP,
	RIG_RC,
	RIG_UD,
};

static inline bool rig_on_verbs(enum rig_link link)
{
	return link == RIG_RC || link == RIG_UD;
}

struct rig_options {
	int ranks;	    /* 0: one on self, else two. More than one turns self into tcp. */
	bool bare;	    /* open no endpoint, and leave libfabric untouched */
	bool shared_window; /* windows are MAP_SHARED, and mapped at one address in every rank */
	int timeout;	    /* seconds until the ranks are killed; 0: 120 */
	int senders;	    /* not 0: one rank with a receiver and that many senders; see group.h */
	bool unknown_senders; /* they are left out of the receiver's AV */
	bool client_server;   /* rank 1 listens for FI_EP_MSG connections; see cm.h */
	const char *cables;   /* a layout of hosts and their ports; see cables.h */
	struct rig_ep_options ep;
	const char *env; /* for rig_setenv(), before libfabric starts */
	/* Runs in each rank before libfabric does. May set variables and change rig->options.ep. */
	void (*prepare)(struct rig *rig);
	const void *arg; /* for the body */
};

/* One rank's view of the run. */
struct rig {
	struct rig_options options;
	enum rig_link link;
	bool single_copy; /* the link is shm, and not shm-ring */
	int rank;
	int ranks;
	int target; /* the last rank; rank 0 is the initiator */
	struct rig_ep ep;
	struct rig_remote *remote; /* the target's window: &ep.peer[target] */
	struct cm *cm;		   /* or NULL */
	_Atomic uint64_t *board;   /* RIG_BOARD_WORDS zeroed words that all ranks share */
};

/* Runs the body in every rank, then a barrier. Fails the calling test if any rank fails. */
void rig_run(const struct rig_options *options, void (*body)(struct rig *rig));
/* The same with the body in rank 0 alone, while the others wait in that barrier. */
void rig_run_initiator(const struct rig_options *options, void (*body)(struct rig *rig));

#define RIG_DEFINE_TEST(run, suite, name, ...)                      \
	static void suite##_##name##_body(struct rig *rig);         \
	Test(suite, name)                                           \
	{                                                           \
		const struct rig_options options = { __VA_ARGS__ }; \
		run(&options, suite##_##name##_body);               \
	}                                                           \
	static void suite##_##name##_body(struct rig *rig)

/* The first runs the body in rank 0, and the second in all. The arguments after the name are options. */
#define RIG_TEST(...) RIG_DEFINE_TEST(rig_run_initiator, __VA_ARGS__, )
#define RIG_TEST_ALL(...) RIG_DEFINE_TEST(rig_run, __VA_ARGS__, )
/* For tests that differ only in their options. The function runs in every rank. */
#define RIG_TEST_CASE(suite, name, function, ...)                              \
	Test(suite, name)                                                      \
	{                                                                      \
		rig_run(&(const struct rig_options){ __VA_ARGS__ }, function); \
	}

/* Sets variables, given as in "A=1 B=2". */
void rig_setenv(const char *settings);

/* The link that WEFT_TEST_LINK names. Unlike the rest, this is for use outside the ranks. */
enum rig_link rig_link(void);
/* Whether the verbs devices are iWARP, where rc has neither NIC atomics nor memory windows. */
bool rig_on_iwarp(void);
/* Whether the link does atomics on the NIC. */
bool rig_lends(enum rig_link link);
/* False under WEFT_TEST_FAST_PATH=off, where the ranks load a plugin without fast paths. */
bool rig_has_fast_path(void);
/* The counter of a link's peers. */
const char *rig_peers_counter(enum rig_link link);
/* Makes process_vm_readv() and process_vm_writev() fail in this thread and those that it starts. */
void rig_forbid_single_copy(void);
/* Likewise for the query on /proc/self/maps, which Linux lacks before 6.11. */
void rig_forbid_mapping_query(void);
/* As Docker does by default. */
void rig_forbid_io_uring(void);

/* Waits for every rank, polling this thread's endpoints and serving rig_call(). */
void rig_barrier(struct rig *rig);
/* The same, asleep and without calling libfabric. */
void rig_barrier_asleep(struct rig *rig);
pid_t rig_pid(const struct rig *rig, int rank);
/* Sends SIGKILL to another rank. That does not fail the test, and barriers go on without it. */
void rig_kill(struct rig *rig, int rank);
/* This rank exits with nothing closed, and barriers go on without it. */
__attribute__((noreturn)) void rig_exit(struct rig *rig);
/* Returns once every thread of that rank has stopped. */
void rig_stop(struct rig *rig, int rank);
void rig_resume(struct rig *rig, int rank);

/*
 * Runs a function in a rank that is in a barrier, or will be, or is the caller. The argument, of
 * at most RIG_CALL_MAX bytes, is copied there and back. The caller polls nothing meanwhile.
 */
void rig_call(struct rig *rig, int rank, void (*function)(struct rig *rig, void *arg), void *arg,
	      size_t size);

/* Every rank calls this with an endpoint of its own, and gets ep->peer[] filled. */
void rig_connect(struct rig *rig, struct rig_ep *ep);
/* The name that a rank gave to the latest rig_connect(), and its window, made reachable from ep. */
const char *rig_name(int rank);
struct rig_remote rig_insert_rank(struct rig_ep *ep, int rank);

/* These work through rig_call(), so weft has no part in moving the bytes. */
void rig_peek(struct rig *rig, const struct rig_remote *remote, size_t offset, void *bytes,
	      size_t size);
void rig_poke(struct rig *rig, const struct rig_remote *remote, size_t offset, const void *bytes,
	      size_t size);
uint64_t peek_word(struct rig *rig, const struct rig_remote *remote, size_t offset);
void rig_expect_bytes(struct rig *rig, const struct rig_remote *remote, size_t offset,
		      const void *bytes, size_t size);
#define rig_expect(...) RIG_HERE(rig_expect_bytes(__VA_ARGS__))

/* Opens and closes a further region in the domain of that rank's rig->ep. */
struct rig_remote rig_remote_open(struct rig *rig, int rank, struct rig_region_options options);
void rig_remote_close(struct rig *rig, const struct rig_remote *remote);
/* Closes that rank's rig->ep. */
void rig_remote_ep_close(struct rig *rig, int rank);
/* Reads a counter in the domain of that rank's rig->ep. The name must be a literal. */
uint64_t rig_remote_counter(struct rig *rig, int rank, const char *name);
