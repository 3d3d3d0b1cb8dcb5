/*
 * A worker: a child process that uses libfabric, which the command's own process never does. So each
 * worker has its own settings, and one that hangs or dies is a finding. See job.h for the parent.
 */
#pragma once

#include <sys/types.h>
#include "line.h"

#define WORKERS_MAX 64

enum role {
	LEADER,
	FOLLOWER,
	ALONE,
};

/* Returns the worker's result, an object. */
typedef json_t *worker_body(const void *plan, enum role role);

/* For the parent. Has a signal that ends the command end its workers first. */
void workers_start(void);
/* Returns its pid and the parent's end of its line. All that it prints goes to the last argument. */
pid_t worker_spawn(worker_body *body, const void *plan, enum role role, int *line_fd, int print_fd);
/* Ends it, unless it ends by itself within the grace. Returns its wait status. */
int worker_reap(pid_t pid, int grace_ms);

/* For the worker. These take the reference: the first for the other worker, the second for the user. */
void worker_send(json_t *message);
void worker_note(json_t *note);
/* What the other worker has told. Only the second waits; the parent bounds that. */
json_t *worker_try_recv(void);
json_t *worker_recv(void);
/* The code is an FI_E* number, or 0. */
PRINTF(2) _Noreturn void worker_fail(int code, const char *format, ...);
