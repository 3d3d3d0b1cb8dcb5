/*
 * Event queues. They grow as needed, and errors overtake other events.
 *
 * Locking: each has a leaf lock.
 */
#pragma once

#include <weft/proto/wait.h>
#include "api/fabric.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_fabric *fabric;
	atomic_size_t users;
	struct weft_lock lock;
	struct weft_list events, errors;
	struct weft_wait wait;
};

int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
		 void *context);
/* NULL for any other object. */
struct weft_eq *weft_eq_of(struct fid *fid);

/* Binds fid in an empty slot, and keeps it open until the release, which takes NULL too. */
int weft_eq_hold(struct weft_eq **slot, struct fid *fid);
void weft_eq_release(struct weft_eq *eq);

/* Queues an event or, with a positive error, an error entry. */
int weft_eq_post(struct weft_eq *eq, uint32_t kind, const struct fi_eq_entry *entry, int error);
