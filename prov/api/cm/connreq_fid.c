#include <weft/base/alloc.h>
#include "connreq_fid.h"
#include "api/core/handle.h"

struct weft_connreq_fid {
	struct fid fid;
	struct weft_conn_request *call;	  /* NULL once it is answered, and no handle any more */
	struct weft_pep_backlog *backlog; /* NULL once it is claimed */
	struct weft_list node;
};

int weft_parcel_pack(struct weft_private_data *parcel, const void *data, size_t length)
{
	if (length > WEFT_PRIVATE_DATA_MAX || (length && !data)) {
		weft_warn(EP_CTRL, "connection data is a buffer of at most %d bytes",
			  WEFT_PRIVATE_DATA_MAX);
		return -FI_EINVAL;
	}
	*parcel = (struct weft_private_data){ .length = (uint32_t)length };
	if (length)
		memcpy(parcel->bytes, data, length);
	return 0;
}

static void leave_backlog(struct weft_connreq_fid *request)
{
	weft_list_remove(&request->node);
	request->backlog->conn_handler.held--;
	request->backlog = NULL;
}

static struct weft_conn_request *answer(struct weft_connreq_fid *request)
{
	struct weft_conn_request *call = request->call;

	weft_handle_remove(&request->fid);
	request->call = NULL;
	return call;
}

static void refuse(struct weft_connreq_fid *request, enum weft_reject_reason refusal,
		   const struct weft_private_data *parcel)
{
	weft_conn_request_reject(answer(request), refusal, parcel);
	if (!request->backlog)
		return;
	leave_backlog(request);
	free(request);
}

int weft_connreq_fid_reject(const struct fid *handle, const struct weft_private_data *parcel)
{
	struct weft_connreq_fid *request;
	int err = 0;

	weft_handles_lock();
	request = weft_handle_find(handle, FI_CLASS_CONNREQ);
	if (request)
		refuse(request, WEFT_REJECTED, parcel);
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

struct fid *weft_connreq_fid_open(struct weft_pep_backlog *backlog, struct weft_conn_request *call)
{
	struct weft_connreq_fid *request = weft_malloc(sizeof(*request));
	int err;

	if (!request)
		return NULL;
	*request = (struct weft_connreq_fid){ .fid = weft_fid(FI_CLASS_CONNREQ, NULL, &fid_ops),
					      .call = call,
					      .backlog = backlog };
	weft_handles_lock();
	err = weft_handle_add(&request->fid);
	if (!err) {
		weft_list_add_tail(&backlog->requests, &request->node);
		backlog->conn_handler.held++;
	}
	weft_handles_unlock();
	if (!err)
		return &request->fid;
	free(request);
	return NULL;
}

void weft_pep_backlog_clear(struct weft_pep_backlog *backlog)
{
	struct weft_connreq_fid *request, *next;

	weft_handles_lock();
	weft_list_for_each_safe(request, next, &backlog->requests, node)
		refuse(request, WEFT_UNANSWERED, NULL);
	weft_handles_unlock();
}

struct weft_connreq_fid *weft_connreq_fid_claim(const struct fid *handle, struct weft_name *local,
						struct weft_name *remote)
{
	struct weft_connreq_fid *request;

	weft_handles_lock();
	request = weft_handle_find(handle, FI_CLASS_CONNREQ);
	if (request && request->backlog) {
		leave_backlog(request);
		*local = request->call->local;
		*remote = request->call->remote;
	} else {
		request = NULL;
	}
	weft_handles_unlock();
	return request;
}

int weft_connreq_fid_take_call(struct weft_connreq_fid *request, const struct weft_secret *key,
			       struct weft_conn_request **call)
{
	int err = 0;

	weft_handles_lock();
	if (!request->call)
		err = -FI_EINVAL;
	else if (!weft_secret_equals(&request->call->secret, key))
		err = -FI_EACCES;
	else
		*call = answer(request);
	weft_handles_unlock();
	return err;
}

void weft_connreq_fid_close(struct weft_connreq_fid *request)
{
	weft_handles_lock();
	if (request->call)
		weft_conn_request_reject(answer(request), WEFT_UNANSWERED, NULL);
	weft_handles_unlock();
	free(request);
}
