/*
 * What the sweep runs once for each point: two sides in one process, opened, used and closed. Any
 * call may fail once a fault has struck, and must then work when it is made again.
 */
#pragma once

#include "hook.h"
#include "rig.h"

#define TRIAL_OBJECTS 64
#define TRIAL_PATHS_WINDOW (4 * MIB)

struct trial {
	enum rig_link link;
	bool single_copy;
	const struct rig_remote *remote; /* where the other side is a process of its own */
	unsigned int failures_left;
	bool gives_up; /* at the first refusal it closes what is open, and does not try again */
	bool *refused; /* set when a call that opens something fails */
	bool (*struck)(void);			    /* whether anything may have failed yet */
	void (*on_failure)(void), (*on_idle)(void); /* or NULL */
	void (*end)(void);			    /* closes, checks and exits */

	bool fell_to_tcp;
	struct fid *objects[TRIAL_OBJECTS]; /* in the order of opening */
	size_t object_count;
	struct fi_info *infos[TRIAL_OBJECTS];
	size_t info_count;
};

extern struct trial trial;

/* Whether that result is an error, which must be one that the fault explains. */
bool trial_failed(const char *what, ssize_t result);
bool trial_refused(const char *what, ssize_t result);
void trial_keep(struct fid *object);
/* Closes one object early. */
void trial_close(struct fid *object);
void trial_close_all(void);

#define INSIST(call) \
	do {         \
	} while (trial_refused(#call, RIG_HERE(call)))
#define OPEN(object, call)                  \
	do {                                \
		INSIST(call);               \
		trial_keep(&(object)->fid); \
	} while (0)

void trial_allow_tcp(void);
/* The trial owns the list. */
struct fi_info *trial_getinfo(const struct rig_ep_options *options, const char *node,
			      uint64_t flags);
void trial_open_domain(struct rig_ep *ep, struct fi_info *info);
/* The domain, and an enabled endpoint with its own queue and address vector. */
void trial_open_side(struct rig_ep *ep, struct fi_info *info);
fi_addr_t trial_insert_name(struct fid_av *av, const char *name);
fi_addr_t trial_insert(struct fid_av *av, struct fid_ep *other);

/* The kinds of trial. */
void trial_transfers(void);
void trial_connections(void);
void trial_objects(void);
void trial_paths(void);
