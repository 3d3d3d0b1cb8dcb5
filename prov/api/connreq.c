#include <weft/base/alloc.h>
#include "api/connreq.h"
#include "api/handle.h"

struct weft_connreq {
	struct fid fid;
	struct weft_call *call;	      /* NULL once it is answered, and no handle any more */
	struct weft_backlog *backlog; /* NULL once it is claimed */
	struct weft_list node;
};

int weft_parcel_pack(struct weft_parcel *parcel, const void *data, size_t length)
{
	if (length > WEFT_PARCEL_MAX || (length && !data)) {
		weft_warn(EP_CTRL, "connection data is a buffer of at most %d bytes",
			  WEFT_PARCEL_MAX);
		return -FI_EINVAL;
	}
	*parcel = (struct weft_parcel){ .length = (uint32_t)length };
	if (length)
		memcpy(parcel->bytes, data, length);
	return 0;
}

static void leave_backlog(struct weft_connreq *request)
{
	weft_list_remove(&request->node);
	request->backlog->porter.held--;
	request->backlog = NULL;
}

static struct weft_call *answer(struct weft_connreq *request)
{
	struct weft_call *call = request->call;

	weft_handle_remove(&request->fid);
	request->call = NULL;
	return call;
}

static void refuse(struct weft_connreq *request, enum weft_refusal refusal,
		   const struct weft_parcel *parcel)
{
	weft_call_refuse(answer(request), refusal, parcel);
	if (!request->backlog)
		return;
	leave_backlog(request);
	free(request);
}

int weft_connreq_reject(const struct fid *handle, const struct weft_parcel *parcel)
{
	struct weft_connreq *request;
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
	return weft_connreq_reject(fid, NULL);
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(close_handle, weft_no_bind, weft_no_control, weft_no_ops_open);

struct fid *weft_connreq_open(struct weft_backlog *backlog, struct weft_call *call)
{
	struct weft_connreq *request = weft_malloc(sizeof(*request));
	int err;

	if (!request)
		return NULL;
	*request = (struct weft_connreq){ .fid = weft_fid(FI_CLASS_CONNREQ, NULL, &fid_ops),
					  .call = call,
					  .backlog = backlog };
	weft_handles_lock();
	err = weft_handle_add(&request->fid);
	if (!err) {
		weft_list_add_tail(&backlog->requests, &request->node);
		backlog->porter.held++;
	}
	weft_handles_unlock();
	if (!err)
		return &request->fid;
	free(request);
	return NULL;
}

void weft_backlog_clear(struct weft_backlog *backlog)
{
	struct weft_connreq *request, *next;

	weft_handles_lock();
	weft_list_for_each_safe(request, next, &backlog->requests, node)
		refuse(request, WEFT_UNANSWERED, NULL);
	weft_handles_unlock();
}

struct weft_connreq *weft_connreq_claim(const struct fid *handle, struct weft_name *local,
					struct weft_name *remote)
{
	struct weft_connreq *request;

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

int weft_connreq_take_call(struct weft_connreq *request, const struct weft_secret *key,
			   struct weft_call **call)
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

void weft_connreq_close(struct weft_connreq *request)
{
	weft_handles_lock();
	if (request->call)
		weft_call_refuse(answer(request), WEFT_UNANSWERED, NULL);
	weft_handles_unlock();
	free(request);
}
