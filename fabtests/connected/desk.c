#include <stdlib.h>
#include <string.h>
#include "desk.h"

void desk_open(struct desk *desk, struct rig_ep *ep, const struct rig_ep_options *options)
{
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD };
	struct rig_ep_options asked = *options;
	struct fi_info *hints;

	*desk = (struct desk){ .ep = ep };
	asked.connected = true;
	hints = rig_hints(&asked);
	hints->domain_attr->name = strdup(ep->info->domain_attr->name);
	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &desk->info));
	fi_freeinfo(hints);
	rig_equal(desk->info->ep_attr->type, FI_EP_MSG);
	rig_ok(fi_eq_open(ep->fabric, &eq_attr, &desk->eq, NULL));
}

void desk_listen(struct desk *desk)
{
	rig_ok(fi_passive_ep(desk->ep->fabric, desk->info, &desk->pep, NULL));
	rig_ok(fi_pep_bind(desk->pep, &desk->eq->fid, 0));
	rig_ok(fi_listen(desk->pep));
	rig_ok(fi_getname(&desk->pep->fid, desk->name, &(size_t){ sizeof(desk->name) }));
}

void desk_publish(struct rig *rig, struct desk *desk)
{
	void *name = (char *)(rig->board + RIG_BOARD_WORDS) - RIG_NAME_MAX;

	if (rig->rank == SERVER)
		memcpy(name, desk->name, RIG_NAME_MAX);
	rig_barrier(rig);
	memcpy(desk->name, name, RIG_NAME_MAX);
	rig_barrier(rig);
}

void desk_close(struct desk *desk)
{
	if (desk->srx)
		close_fid(desk->srx);
	if (desk->pep)
		close_fid(desk->pep);
	close_fid(desk->eq);
	fi_freeinfo(desk->info);
}

void desk_run(struct rig *rig, void (*body)(struct rig *rig, struct desk *desk))
{
	struct event stray;
	struct desk desk;

	desk_open(&desk, &rig->ep, &rig->options.ep);
	if (rig->rank == SERVER)
		desk_listen(&desk);
	desk_publish(rig, &desk);
	body(rig, &desk);
	rig_barrier(rig);
	rig_check(!desk_poll(&desk, &stray, 0), "event %u, error %d is left", stray.kind,
		  stray.err);
	desk_close(&desk);
}

struct fid_ep *desk_endpoint(struct desk *desk, struct fi_info *info)
{
	struct fid_ep *ep;

	rig_ok(fi_endpoint(desk->ep->domain, info, &ep, desk));
	rig_ok(fi_ep_bind(ep, &desk->eq->fid, 0));
	rig_ok(fi_ep_bind(ep, &desk->ep->cq->fid, FI_TRANSMIT | FI_RECV));
	if (desk->srx)
		rig_ok(fi_ep_bind(ep, &desk->srx->fid, 0));
	return ep;
}

struct fid_ep *desk_dial(struct desk *desk, const void *data, size_t length)
{
	struct fid_ep *ep = desk_endpoint(desk, desk->info);

	rig_ok(fi_connect(ep, desk->name, data, length));
	return ep;
}

struct fid_ep *desk_accept(struct desk *desk, const struct event *request)
{
	struct fid_ep *ep = desk_endpoint(desk, request->info);

	fi_freeinfo(request->info);
	rig_ok(fi_accept(ep, NULL, 0));
	return ep;
}

struct fid_ep *desk_join(struct rig *rig, struct desk *desk)
{
	uint64_t before = rig_counter(desk->ep, rig_peers_counter(rig->link));
	struct event request;
	struct fid_ep *ep;

	if (rig->rank == SERVER) {
		request = desk_request(desk);
		ep = desk_accept(desk, &request);
	} else {
		ep = desk_dial(desk, NULL, 0);
	}
	desk_event(desk, FI_CONNECTED, ep);
	rig_equal(rig_counter(desk->ep, rig_peers_counter(rig->link)), before + 1);
	return ep;
}

void desk_part(struct rig *rig, struct desk *desk, struct fid_ep *ep)
{
	rig_barrier(rig);
	rig->ep.connection = NULL;
	if (rig->rank == SERVER)
		desk_event(desk, FI_SHUTDOWN, ep);
	close_fid(ep);
	rig_barrier(rig);
}

static void take_error(struct desk *desk, struct event *event)
{
	struct fi_eq_err_entry entry = { .err_data = event->data,
					 .err_data_size = sizeof(event->data) };

	rig_equal(fi_eq_readerr(desk->eq, &entry, 0), sizeof(entry));
	rig_true(entry.err > 0 && entry.context == entry.fid->context);
	event->err = entry.err;
	event->fid = entry.fid;
	event->length = entry.err_data_size;
	fi_eq_strerror(desk->eq, entry.prov_errno, entry.err_data, event->text,
		       sizeof(event->text));
	rig_check_explained(event->err, event->text);
}

bool desk_poll(struct desk *desk, struct event *event, int milliseconds)
{
	union {
		struct fi_eq_cm_entry entry;
		char with_data[sizeof(struct fi_eq_cm_entry) + CM_DATA_MAX];
	} got;
	ssize_t size;

	*event = (struct event){ 0 };
	size = milliseconds ?
		       fi_eq_sread(desk->eq, &event->kind, &got, sizeof(got), milliseconds, 0) :
		       fi_eq_read(desk->eq, &event->kind, &got, sizeof(got), 0);
	if (size == -FI_EAGAIN)
		return false;
	if (size == -FI_EAVAIL) {
		take_error(desk, event);
		return true;
	}
	rig_check(size >= (ssize_t)sizeof(got.entry), "reading an event gave %zd", size);
	event->fid = got.entry.fid;
	event->info = got.entry.info;
	event->length = (size_t)size - sizeof(got.entry);
	memcpy(event->data, got.entry.data, event->length);
	return true;
}

struct event desk_next_event(struct desk *desk, uint32_t kind, const struct fid *fid)
{
	struct event event;

	rig_true(desk_poll(desk, &event, -1));
	rig_check(!event.err, "in place of event %u: %s", kind, event.text);
	rig_check(event.kind == kind, "event %u came in place of %u", event.kind, kind);
	rig_check(event.fid == fid, "event %u is another object's", kind);
	rig_check(!event.info == (kind != FI_CONNREQ), "only and every request has an info");
	return event;
}

struct event desk_next_error(struct desk *desk, const struct fid_ep *ep, int err, const char *words)
{
	struct event event;

	rig_check(desk_poll(desk, &event, -1) && event.err, "event %u is no error", event.kind);
	rig_check(event.err == err && strstr(event.text, words), "\"%s\" (%s) is not \"%s\" (%s)",
		  event.text, fi_strerror(event.err), words, fi_strerror(err));
	rig_check(event.fid == &ep->fid, "the error is another object's");
	return event;
}

struct rig_ep desk_view(const struct desk *desk, struct fid_ep *connected)
{
	struct rig_ep view = *desk->ep;

	view.fid = connected;
	return view;
}

void desk_exchange_words(struct rig *rig, struct fid_ep *connected)
{
	uint64_t out = 100 + rig->rank, in = 0;

	rig_ok(fi_recv(connected, &in, WORD, NULL, 0, &in));
	if (rig->rank == SERVER)
		rig_done(&rig->ep, &in);
	rig_post(&rig->ep, fi_inject(connected, &out, WORD, 0));
	if (rig->rank == CLIENT)
		rig_done(&rig->ep, &in);
	rig_equal(in, 100 + !rig->rank);
}
