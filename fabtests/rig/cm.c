#include <stdlib.h>
#include <string.h>
#include "cm.h"

void cm_open(struct cm *cm, struct rig_ep *ep, const struct rig_ep_options *options)
{
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD };
	struct rig_ep_options asked = *options;
	struct fi_info *hints;

	*cm = (struct cm){ .ep = ep };
	asked.connected = true;
	hints = rig_hints(&asked);
	hints->domain_attr->name = strdup(ep->info->domain_attr->name);
	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &cm->info));
	fi_freeinfo(hints);
	rig_equal(cm->info->ep_attr->type, FI_EP_MSG);
	rig_ok(fi_eq_open(ep->fabric, &eq_attr, &cm->eq, NULL));
}

void cm_listen(struct cm *cm)
{
	rig_ok(fi_passive_ep(cm->ep->fabric, cm->info, &cm->pep, NULL));
	rig_ok(fi_pep_bind(cm->pep, &cm->eq->fid, 0));
	rig_ok(fi_listen(cm->pep));
	rig_ok(fi_getname(&cm->pep->fid, cm->name, &(size_t){ sizeof(cm->name) }));
}

void cm_publish(struct rig *rig)
{
	void *name = (char *)(rig->board + RIG_BOARD_WORDS) - RIG_NAME_MAX;

	if (rig->rank == SERVER)
		memcpy(name, rig->cm->name, RIG_NAME_MAX);
	rig_barrier(rig);
	memcpy(rig->cm->name, name, RIG_NAME_MAX);
	rig_barrier(rig);
}

void cm_close(struct cm *cm)
{
	rig_close(cm->srx);
	rig_close(cm->pep);
	close_fid(cm->eq);
	fi_freeinfo(cm->info);
}

void cm_set_up(struct rig *rig)
{
	static struct cm cm;

	rig->cm = &cm;
	cm_open(&cm, &rig->ep, &rig->options.ep);
	if (rig->rank == SERVER)
		cm_listen(&cm);
	cm_publish(rig);
}

void cm_tear_down(struct rig *rig)
{
	struct cm_event stray;

	rig_check(!cm_poll(rig->cm, &stray, 0), "event %u, error %d is left", stray.kind,
		  stray.err);
	cm_close(rig->cm);
}

struct fid_ep *cm_endpoint(struct cm *cm, struct fi_info *info)
{
	struct fid_ep *ep;

	rig_ok(fi_endpoint(cm->ep->domain, info, &ep, cm));
	rig_ok(fi_ep_bind(ep, &cm->eq->fid, 0));
	rig_ok(fi_ep_bind(ep, &cm->ep->cq->fid, FI_TRANSMIT | FI_RECV));
	if (cm->srx)
		rig_ok(fi_ep_bind(ep, &cm->srx->fid, 0));
	return ep;
}

struct fid_ep *cm_connect(struct cm *cm, const void *data, size_t length)
{
	struct fid_ep *ep = cm_endpoint(cm, cm->info);

	rig_ok(fi_connect(ep, cm->name, data, length));
	return ep;
}

struct fid_ep *cm_accept(struct cm *cm, const struct cm_event *request)
{
	struct fid_ep *ep = cm_endpoint(cm, request->info);

	fi_freeinfo(request->info);
	rig_ok(fi_accept(ep, NULL, 0));
	return ep;
}

struct fid_ep *cm_establish(struct rig *rig)
{
	uint64_t before = rig_counter(rig->cm->ep, rig_peers_counter(rig->link));
	struct cm_event request;
	struct fid_ep *ep;

	if (rig->rank == SERVER) {
		request = cm_request(rig->cm);
		ep = cm_accept(rig->cm, &request);
	} else {
		ep = cm_connect(rig->cm, NULL, 0);
	}
	cm_expect(rig->cm, FI_CONNECTED, ep);
	rig_equal(rig_counter(rig->cm->ep, rig_peers_counter(rig->link)), before + 1);
	return ep;
}

void cm_disconnect(struct rig *rig, struct fid_ep *ep)
{
	rig_barrier(rig);
	rig->ep.connection = NULL;
	if (rig->rank == SERVER)
		cm_expect(rig->cm, FI_SHUTDOWN, ep);
	close_fid(ep);
	rig_barrier(rig);
}

static void take_error(struct cm *cm, struct cm_event *event)
{
	struct fi_eq_err_entry entry = { .err_data = event->data,
					 .err_data_size = sizeof(event->data) };

	rig_equal(fi_eq_readerr(cm->eq, &entry, 0), sizeof(entry));
	rig_true(entry.err > 0 && entry.context == entry.fid->context);
	event->err = entry.err;
	event->fid = entry.fid;
	event->length = entry.err_data_size;
	fi_eq_strerror(cm->eq, entry.prov_errno, entry.err_data, event->text, sizeof(event->text));
	rig_check_explained(event->err, event->text);
}

bool cm_poll(struct cm *cm, struct cm_event *event, int milliseconds)
{
	union {
		struct fi_eq_cm_entry entry;
		char with_data[sizeof(struct fi_eq_cm_entry) + CM_DATA_MAX];
	} got;
	ssize_t size;

	*event = (struct cm_event){ 0 };
	size = milliseconds ?
		       fi_eq_sread(cm->eq, &event->kind, &got, sizeof(got), milliseconds, 0) :
		       fi_eq_read(cm->eq, &event->kind, &got, sizeof(got), 0);
	if (size == -FI_EAGAIN)
		return false;
	if (size == -FI_EAVAIL) {
		take_error(cm, event);
		return true;
	}
	rig_check(size >= (ssize_t)sizeof(got.entry), "reading an event gave %zd", size);
	event->fid = got.entry.fid;
	event->info = got.entry.info;
	event->length = (size_t)size - sizeof(got.entry);
	memcpy(event->data, got.entry.data, event->length);
	return true;
}

struct cm_event cm_next_event(struct cm *cm, uint32_t kind, const struct fid *fid)
{
	struct cm_event event;

	rig_begin("an event");
	rig_check(cm_poll(cm, &event, -1), "the wait for an event ended without one");
	rig_check(!event.err, "in place of event %u: %s", kind, event.text);
	rig_check(event.kind == kind, "event %u came in place of %u", event.kind, kind);
	rig_check(event.fid == fid, "event %u is another object's", kind);
	rig_check(!event.info == (kind != FI_CONNREQ), "only and every request has an info");
	return event;
}

struct cm_event cm_next_error(struct cm *cm, const struct fid_ep *ep, int err, const char *words)
{
	struct cm_event event;

	rig_check(cm_poll(cm, &event, -1) && event.err, "event %u is no error", event.kind);
	rig_check(event.err == err && strstr(event.text, words), "\"%s\" (%s) is not \"%s\" (%s)",
		  event.text, fi_strerror(event.err), words, fi_strerror(err));
	rig_check(event.fid == &ep->fid, "the error is another object's");
	return event;
}

struct rig_ep cm_view(const struct cm *cm, struct fid_ep *connected)
{
	struct rig_ep view = *cm->ep;

	view.fid = connected;
	return view;
}

void cm_exchange_words(struct rig *rig, struct fid_ep *connected)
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
