/*
 * A request for a connection, as the application holds it: from FI_CONNREQ to fi_accept or fi_reject.
 *
 * Ownership: its passive endpoint's until an endpoint claims it, and then that one's.
 * Locking: these take the lock of handle.h.
 */
#pragma once

#include <weft/base/list.h>
#include <weft/link/conn_request.h>
#include "api/core/object.h"

/* A passive endpoint's unclaimed requests. */
struct weft_pep_backlog {
	struct weft_conn_handler conn_handler;
	struct weft_list requests;
};

struct weft_connreq_fid;

/* Returns its handle, or NULL without memory. */
struct fid *weft_connreq_fid_open(struct weft_pep_backlog *backlog,
				  struct weft_conn_request *request);
/* -FI_EINVAL unless it still waits for an answer. */
int weft_connreq_fid_reject(const struct fid *handle, const struct weft_private_data *private_data);
/* Refuses them all. */
void weft_pep_backlog_clear(struct weft_pep_backlog *backlog);

/* NULL unless it is an unclaimed one. Gives the names of the two ends. */
struct weft_connreq_fid *weft_connreq_fid_claim(const struct fid *handle, struct weft_name *local,
						struct weft_name *remote, bool *unconfined);
/* For accepting it. -FI_EINVAL if it has had its answer, and -FI_EACCES if it was made under another key. */
int weft_connreq_fid_take(struct weft_connreq_fid *connreq, const struct weft_secret *key,
			  struct weft_conn_request **request);
/* A claimed one. Without an answer so far, it is refused. */
void weft_connreq_fid_close(struct weft_connreq_fid *connreq);

/* Copies an application's connection data. -FI_EINVAL for more than fits. */
int weft_private_data_set(struct weft_private_data *private_data, const void *data, size_t length);
