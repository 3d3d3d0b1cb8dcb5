/*
 * Event queues. They grow as needed, and errors overtake other events, and those overtake
 * FI_CONNREQ: a server hears that a client is connected before it hears that client's next request.
 * A request that has been peeked at is an event like any other.
 *
 * Locking: each has a leaf lock. That of its sources comes before any lock that polling them takes.
 */
#pragma once

#include <weft/link/conn_request.h>
#include <weft/proto/cq_ring.h>
#include "api/core/state.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_fabric *fabric;
	atomic_size_t users;
	struct weft_lock lock;
	struct weft_list events, errors, requests;
	struct weft_wait wait;
	struct weft_lock source_lock;
	struct weft_list sources;

	char err_data[WEFT_DETAIL_MAX]; /* for a caller that brings no buffer */
	/* The text and prov_errno of the last FI_ECONNREFUSED, whose err_data is the peer's data instead. */
	char refusal_text[WEFT_DETAIL_MAX];
	int refusal_errno;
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

/* Stores the queue in *bound, which must be NULL, and keeps it open until the release, which takes NULL too. */
int weft_eq_hold(struct weft_eq **bound, struct fid *fid);
void weft_eq_release(struct weft_eq *eq);

int weft_eq_post(struct weft_eq *eq, uint32_t kind, const struct fi_eq_entry *entry);
/* Copies the text and the data. */
int weft_eq_post_error(struct weft_eq *eq, const struct fi_eq_entry *entry,
		       const struct weft_eq_error *error);

/* Memory for one connection event or error, allocated early so that the event cannot be lost. free() an unused one. */
struct weft_eq_slot *weft_eq_slot(void);
/*
 * These take the slot over. The info and the private data may be NULL. The reader frees the info.
 * Unread is a list of the object's, in which the queue keeps that one's entries, under its own lock.
 */
void weft_eq_post_connection(struct weft_eq *eq, struct weft_list *unread,
			     struct weft_eq_slot *slot, uint32_t kind,
			     const struct fi_eq_cm_entry *entry,
			     const struct weft_private_data *private_data);
void weft_eq_post_error_in(struct weft_eq *eq, struct weft_list *unread, struct weft_eq_slot *slot,
			   const struct fi_eq_entry *entry, const struct weft_eq_error *error);
/* Drops the unread connection events and errors of an object that is closing. */
void weft_eq_forget(struct weft_eq *eq, struct weft_list *unread);

/*
 * Sources are the listeners and workers that produce connection events. A read that finds nothing
 * polls them, which spares it the wait for the service thread. A sleeper leaves them to that thread,
 * or it would wake for all their data. They are polled in full before each FI_CONNREQ is given out.
 * A source stays until it has been dropped as often as it was added.
 */
typedef void weft_eq_progress_fn(void *object, enum weft_cm_poll mode);
int weft_eq_add_source(struct weft_eq *eq, weft_eq_progress_fn *progress, void *object);
void weft_eq_drop_source(struct weft_eq *eq, const void *object);

static inline struct weft_eq *weft_eq_of(struct fid *fid)
{
	return weft_fid_as(fid, FI_CLASS_EQ);
}
