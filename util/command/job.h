/*
 * A job: one worker, two on this host, or one on each of two hosts, watched until all have ended.
 *
 * A worker sends "tell" for the other worker and "note" for the user, and last "done" or "failed".
 * Across hosts each command sends exactly one of the last two, whatever becomes of its worker, so
 * the next job starts in step.
 */
#pragma once

#include "oob.h"
#include "worker.h"

struct job {
	worker_body *body;
	const void *plan;
	double timeout;	 /* for a silence of all workers */
	bool alone;	 /* one worker */
	struct oob *oob; /* or NULL; its line is closed if the other host is lost */
	bool reversed;	 /* the listener's worker leads */
	void (*watch)(void *context, json_t *note);
	void *context;

	json_t *results[2]; /* by role; one worker is the leader */
	json_t *step;	    /* the last note with a member "doing" */
	char *error;	    /* the first failure, or NULL */
	int code;	    /* its FI_E* number, or 0; FI_ETIMEDOUT for a silence */
};

/* Returns whether all workers succeeded. */
bool job_run(struct job *job);
void job_free(struct job *job);
