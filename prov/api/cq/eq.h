/*
 * Event queues. They grow as needed, and errors overtake other events, and those overtake
 * FI_CONNREQ: a server hears that a client is connected before it hears that client's next request.
 * A request that has been peeked at is an event like any other.
 *
 * Locking: each has a leaf lock. That of its feeds comes before any lock that polling them takes.
 */
#pragma once

#include <weft/link/conn_request.h>
#include <weft/proto/cq_ring.h>
#include "api/core/fabric.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_fabric *fabric;
	atomic_size_t users;
	struct weft_lock lock;
	struct weft_list events, errors, requests;
	struct weft_wait wait;
	struct weft_lock feed_lock;
	struct weft_list feeds;

	char err_data[WEFT_DETAIL_MAX]; /* err_data, for a caller that brings no buffer */
	/* The text of the last error whose err_data could not hold it, and that one's prov_errno. */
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
/* NULL for any other object. */
struct weft_eq *weft_eq_of(struct fid *fid);

/* Binds fid in an empty slot, and keeps it open until the release, which takes NULL too. */
int weft_eq_hold(struct weft_eq **slot, struct fid *fid);
void weft_eq_release(struct weft_eq *eq);

int weft_eq_post(struct weft_eq *eq, uint32_t kind, const struct fi_eq_entry *entry);
/* Copies the text and the data. */
int weft_eq_post_error(struct weft_eq *eq, const struct fi_eq_entry *entry,
		       const struct weft_eq_error *error);

/* Memory for one connection event or error, taken ahead so that it cannot be lost. For free(). */
struct weft_eq_slot *weft_eq_slot(void);
/* These use the room up. The info may be NULL, and is the reader's to free; so may the parcel. */
void weft_eq_post_connection(struct weft_eq *eq, struct weft_eq_slot *slot, uint32_t kind,
			     const struct fi_eq_cm_entry *entry,
			     const struct weft_private_data *parcel);
void weft_eq_post_error_in(struct weft_eq *eq, struct weft_eq_slot *slot,
			   const struct fi_eq_entry *entry, const struct weft_eq_error *error);
/* Drops the unread connection events and errors of an object that is closing. */
void weft_eq_forget(struct weft_eq *eq, const struct fid *fid);

/*
 * A read that finds nothing polls the queue's feeds, which spares it the wait for the service thread.
 * A sleeper leaves them to that thread, or it would wake for all their data. Additions are counted.
 * A thorough visit comes before each FI_CONNREQ.
 */
typedef void weft_eq_progress_fn(void *object, enum weft_cm_poll visit);
int weft_eq_add_feed(struct weft_eq *eq, weft_eq_progress_fn *progress, void *object);
void weft_eq_drop_feed(struct weft_eq *eq, const void *object);
