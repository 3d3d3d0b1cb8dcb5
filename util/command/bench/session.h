/* Rounds of checked traffic between two workers. The leader chooses each; the follower obeys. */
#pragma once

#include "workload.h"

/* A window of large transfers is cut to fit this, down to one. */
#define SESSION_SPAN ((size_t)16 << 20)

struct session {
	struct endpoint endpoint;
	struct traffic traffic;
	struct fid_mr *region;
	size_t mapped;
	uint64_t rounds;
};

void session_open(struct session *session, const struct endpoint_attr *attr, enum role role);
/* Returns the seconds that the batches took. A worker that is alone plays both parts. */
double session_lead(struct session *session, const struct round *round);
/* Returns when the leader closes. */
void session_follow(struct session *session);
/* Returns the worker's result: the provider, the domain, the link and the counters. */
json_t *session_close(struct session *session);
/* The same, without closing. */
json_t *session_describe(const struct session *session);
