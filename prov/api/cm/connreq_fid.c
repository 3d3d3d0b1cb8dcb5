#include <weft/base/alloc.h>
#include "connreq_fid.h"
#include "api/core/handle.h"

struct weft_connreq_fid {
	struct fid fid;
	struct weft_conn_request *request; /* NULL once it is accepted or rejected */
	struct weft_pep_backlog *backlog;  /* NULL once it is claimed */
	struct weft_list node;
};

int weft_private_data_set(struct weft_private_data *private_data, const void *data, size_t length)
{
	if (length > WEFT_PRIVATE_DATA_MAX || (length && !data)) {
		weft_warn(EP_CTRL, "connection data is a buffer of at most %d bytes",
			  WEFT_PRIVATE_DATA_MAX);
		return -FI_EINVAL;
	}
	*private_data = (struct weft_private_data){ .length = (uint32_t)length };
	if (length)
		memcpy(private_data->bytes, data, length);
	return 0;
}

static void leave_backlog(struct weft_connreq_fid *connreq)
{
	weft_list_remove(&connreq->node);
	connreq->backlog->conn_handler.held--;
	connreq->backlog = NULL;
}

static struct weft_conn_request *take_request(struct weft_connreq_fid *connreq)
{
	struct weft_conn_request *request = connreq->request;

	weft_handle_remove(&connreq->fid);
	connreq->request = NULL;
	return request;
}

static void refuse(struct weft_connreq_fid *connreq, enum weft_reject_reason reason,
		   const struct weft_private_data *private_data)
{
	weft_conn_request_reject(take_request(connreq), reason, private_data);
	if (!connreq->backlog)
		return;
	leave_backlog(connreq);
	free(connreq);
}

int weft_connreq_fid_reject(const struct fid *handle, const struct weft_private_data *private_data)
{
	struct weft_connreq_fid *connreq;
	int err = 0;

	weft_handles_lock();
	connreq = weft_handle_find(handle, FI_CLASS_CONNREQ);
	if (connreq)
		refuse(connreq, WEFT_REJECTED, private_data);
	else
		err = -FI_EINVAL;
	weft_handles_unlock();
	return err;
}

static int close_handle(struct fid *fid)
{
	return weft_connreq_fid_reject(fid, NULL);
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(close_handle, weft_no_bind, weft_no_control, weft_no_ops_open);

struct fid *weft_connreq_fid_open(struct weft_pep_backlog *backlog,
				  struct weft_conn_request *request)
{
	struct weft_connreq_fid *connreq = weft_malloc(sizeof(*connreq));
	int err;

	if (!connreq)
		return NULL;
	*connreq = (struct weft_connreq_fid){ .fid = weft_fid(FI_CLASS_CONNREQ, NULL, &fid_ops),
					      .request = request,
					      .backlog = backlog };
	weft_handles_lock();
	err = weft_handle_add(&connreq->fid);
	if (!err) {
		weft_list_add_tail(&backlog->requests, &connreq->node);
		backlog->conn_handler.held++;
	}
	weft_handles_unlock();
	if (!err)
		return &connreq->fid;
	free(connreq);
	return NULL;
}

void weft_pep_backlog_clear(struct weft_pep_backlog *backlog)
{
	struct weft_connreq_fid *connreq, *next;

	weft_handles_lock();
	weft_list_for_each_safe(connreq, next, &backlog->requests, node)
		refuse(connreq, WEFT_UNANSWERED, NULL);
	weft_handles_unlock();
}

struct weft_connreq_fid *weft_connreq_fid_claim(const struct fid *handle, struct weft_name *local,
						struct weft_name *remote, bool *unconfined)
{
	struct weft_connreq_fid *connreq;

	weft_handles_lock();
	connreq = weft_handle_find(handle, FI_CLASS_CONNREQ);
	if (connreq && connreq->backlog) {
		leave_backlog(connreq);
		*local = connreq->request->local;
		*remote = connreq->request->remote;
		*unconfined = connreq->request->unconfined;
	} else {
		connreq = NULL;
	}
	weft_handles_unlock();
	return connreq;
}

int weft_connreq_fid_take(struct weft_connreq_fid *connreq, const struct weft_secret *key,
			  struct weft_conn_request **request)
{
	int err = 0;

	weft_handles_lock();
	if (!connreq->request)
		err = -FI_EINVAL;
	else if (!weft_secret_equals(&connreq->request->secret, key))
		err = -FI_EACCES;
	else
		*request = take_request(connreq);
	weft_handles_unlock();
	return err;
}

void weft_connreq_fid_close(struct weft_connreq_fid *connreq)
{
	weft_handles_lock();
	if (connreq->request)
		weft_conn_request_reject(take_request(connreq), WEFT_UNANSWERED, NULL);
	weft_handles_unlock();
	free(connreq);
}
