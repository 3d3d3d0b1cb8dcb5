/*
 * Event queues. They grow as needed, and errors overtake other events.
 *
 * Locking: each has a leaf lock.
 */
#pragma once

#include <weft/proto/queue.h>
#include "api/fabric.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_fabric *fabric;
	atomic_size_t users;
	struct weft_lock lock;
	struct weft_list events, errors;
	struct weft_wait wait;

	char lent[WEFT_DETAIL_MAX]; /* err_data, for a caller that brings no buffer */
	/* The text of the last error whose err_data could not hold it, and that one's prov_errno. */
	char kept[WEFT_DETAIL_MAX];
	int kept_for;
};

struct weft_eq_error {
	int error;	  /* positive */
	const char *text; /* for fi_eq_strerror: the peer, the link and the cause */
	/* With FI_ECONNREFUSED only, whose err_data is what fi_reject was given, or nothing. */
	const void *data;
	size_t data_size; /* at most WEFT_DETAIL_MAX */
};

int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
		 void *context);
/* NULL for any other object. */
struct weft_eq *weft_eq_of(struct fid *fid);

/* Binds fid in an empty slot, and keeps it open until the release, which takes NULL too. */
int weft_eq_hold(struct weft_eq **slot, struct fid *fid);
void weft_eq_release(struct weft_eq *eq);

int weft_eq_post(struct weft_eq *eq, uint32_t kind, const struct fi_eq_entry *entry);
/* Copies the text and the data. */
int weft_eq_post_error(struct weft_eq *eq, const struct fi_eq_entry *entry,
		       const struct weft_eq_error *error);
