/*
 * The memory that a test's process and its ranks share. Private to the rig.
 *
 * The ranks are forks of one process, so pointers to code and to literals hold in all of them.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include "rig.h"

#define RIG_DESCRIPTION_MAX 2048

/* Written by its rank, and read by the test's process. */
struct rig_report {
	atomic_bool failing;
	atomic_bool alive; /* cleared by the test's process at each look */
	atomic_bool unwatched;
	const char *_Atomic begun;
	const char *_Atomic file;
	atomic_int line;
	char note[256];
	char failure[1024];
};

enum rig_mailbox_state {
	RIG_MAILBOX_FREE,
	RIG_MAILBOX_CLAIMED,
	RIG_MAILBOX_ASKED,
	RIG_MAILBOX_ANSWERED,
};

struct rig_mailbox {
	atomic_int state;
	void (*function)(struct rig *rig, void *arg);
	alignas(max_align_t) char arg[RIG_CALL_MAX];
};

struct rig_slot {
	_Atomic pid_t pid;
	atomic_uint barriers; /* that it has arrived at */
	atomic_bool killed, ended;
	atomic_uint stops; /* that the test's process has seen */
	struct rig_report report;
	char name[RIG_NAME_MAX];
	struct rig_remote window;
	struct rig_mailbox mailbox;
};

struct rig_shared {
	_Atomic uint64_t board[RIG_BOARD_WORDS];
	struct rig_slot slot[RIG_MAX_RANKS];
};

extern struct rig_shared *rig_shared;
extern struct rig_report *rig_own_report;

/* The fate is what to say of a process that has not reported a failure. */
void rig_describe(const struct rig_report *report, const char *fate, char *text, size_t size);
/* For the test's process, whose only other thread is Criterion's. */
pid_t rig_fork(void);
