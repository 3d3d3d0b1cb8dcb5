#include <stdlib.h>
#include <weft/base/alloc.h>
#include "api/cq/cntr.h"
#include "deferred.h"

enum action {
	TRANSMIT,
	RECEIVE,
	SET_COUNTER,
	ADD_TO_COUNTER,
};

struct deferred {
	struct weft_trigger trigger;
	enum action action;
	struct weft_context *context; /* NULL for a counter's */
	const struct fi_deferred_work
		*work; /* only to find it when it is cancelled; NULL under FI_TRIGGER */
	struct weft_cntr *awaited;
	struct weft_cntr *
		counted; /* counted among its users; the work's completion counter, or the one to change */
	union {
		struct weft_request request;
		struct weft_recv_request receive;
		uint64_t value;
	};
	char injected[]; /* source, then compare */
};

static struct deferred *deferred_of(struct weft_trigger *trigger)
{
	return weft_container(trigger, struct deferred, trigger);
}

static void *user_context_of(const struct deferred *deferred)
{
	return deferred->action == TRANSMIT ? deferred->request.context : deferred->receive.context;
}

static enum weft_side side_of(const struct deferred *deferred)
{
	return deferred->action == TRANSMIT ? WEFT_TX : WEFT_RX;
}

static void fail(struct deferred *deferred, int error)
{
	struct weft_bindings *bindings = deferred->context->bindings;
	bool transmit = deferred->action == TRANSMIT;
	uint64_t counter = transmit ? deferred->request.counter : deferred->receive.counter;
	enum weft_event event =
		transmit ? weft_opcode_event(deferred->request.opcode) : WEFT_EVENT_RECV;
	uint64_t flags = transmit ? weft_opcode_flags(deferred->request.opcode) :
				    FI_RECV | (deferred->receive.flags & (FI_MSG | FI_TAGGED));

	weft_ep_report_error(bindings->state, side_of(deferred), user_context_of(deferred), flags,
			     error);
	if (counter)
		weft_triggers_count(&bindings->domain->triggers, counter, true);
	else if (bindings->cntr[event])
		weft_counter_count(&bindings->cntr[event]->counter, true);
}

static int perform(struct deferred *deferred)
{
	switch (deferred->action) {
	case TRANSMIT:
		/* Its buffers may have lost their pages while it waited. */
		if (deferred->context->domain->remaps &&
		    !weft_request_is_mapped(&deferred->request))
			return -FI_EFAULT;
		return weft_ep_post_triggered(deferred->context->state, &deferred->request);
	case RECEIVE:
		return weft_rxq_post_triggered(deferred->context->rxq, &deferred->receive);
	case SET_COUNTER:
		weft_triggers_keep_due(&deferred->counted->counter);
		atomic_store(&deferred->counted->counter.successes, deferred->value);
		break;
	case ADD_TO_COUNTER:
		atomic_fetch_add(&deferred->counted->counter.successes, deferred->value);
		break;
	}
	weft_counter_changed(&deferred->counted->counter);
	return 0;
}

static void settle(struct weft_trigger *trigger, enum weft_trigger_result settlement)
{
	struct deferred *deferred = deferred_of(trigger);
	int err = 0;

	if (settlement == WEFT_FIRED)
		err = perform(deferred);
	else if (settlement == WEFT_CANCELLED)
		err = -FI_ECANCELED;
	if (err)
		fail(deferred, -err);
	else if (deferred->context)
		weft_ep_unreserve_entry(deferred->context->bindings->state, side_of(deferred));
	if (deferred->counted)
		deferred->counted->users--;
	free(deferred);
}

/* NULL unless it is one of this domain's. */
static struct weft_cntr *own_cntr(const struct weft_domain *domain, struct fid_cntr *fid)
{
	struct weft_cntr *cntr = weft_fid_as(fid, FI_CLASS_CNTR);

	return cntr && cntr->domain == domain ? cntr : NULL;
}

/* Takes over deferred, also when it fails. */
static int start(struct deferred *deferred, struct weft_domain *domain, struct fid_cntr *awaited,
		 uint64_t threshold)
{
	int err = -FI_EINVAL;

	deferred->trigger.threshold = threshold;
	deferred->trigger.counts_errors = deferred->work;
	deferred->trigger.settle = settle;
	deferred->awaited = own_cntr(domain, awaited);
	deferred->trigger.keys[0].value = deferred->work;
	deferred->trigger.keys[1].value = deferred->work ? awaited : NULL;
	deferred->trigger.keys[2].value = deferred->context;
	deferred->trigger.keys[3].value = deferred->context ? user_context_of(deferred) : NULL;
	if (deferred->counted)
		deferred->counted->users++;
	if (deferred->awaited)
		err = weft_trigger_add(&deferred->awaited->counter, &deferred->trigger);
	if (err)
		settle(&deferred->trigger, WEFT_DROPPED);
	return err;
}

/* Work leaves no trace at the endpoint unless it has FI_COMPLETION. */
static int start_work(struct deferred *deferred, uint64_t *flags, uint64_t *counter)
{
	const struct fi_deferred_work *work = deferred->work;
	struct weft_domain *domain = deferred->context->domain;

	if (!(*flags & FI_COMPLETION)) {
		*flags |= WEFT_SILENT;
		*counter = WEFT_UNCOUNTED;
	}
	deferred->counted = own_cntr(domain, work->completion_cntr);
	if (deferred->counted)
		*counter = deferred->counted->counter.number;
	return start(deferred, domain, work->triggering_cntr, work->threshold);
}

/* The flags and the counter are those of the request in deferred. */
static int start_transfer(struct deferred *deferred, const struct weft_ep *ep, uint64_t *flags,
			  uint64_t *counter)
{
	const struct fi_triggered_context *condition = user_context_of(deferred);
	int err;

	if (!ep->work && (!condition || condition->event_type != FI_TRIGGER_THRESHOLD))
		err = condition ? -FI_ENOSYS : -FI_EINVAL;
	else
		err = weft_ep_reserve_entry(ep->context->bindings->state, side_of(deferred));
	if (err) {
		free(deferred);
		return err;
	}

	*flags &= ~(FI_TRIGGER | FI_MORE);
	deferred->context = ep->context;
	deferred->work = ep->work;
	if (ep->work)
		return start_work(deferred, flags, counter);
	return start(deferred, ep->context->domain, condition->trigger.threshold.cntr,
		     condition->trigger.threshold.threshold);
}

int weft_defer_request(const struct weft_ep *ep, const struct weft_request *request)
{
	bool inject = request->flags & FI_INJECT;
	struct deferred *deferred =
		weft_calloc(1, sizeof(*deferred) + (inject ? 2 * request->length : 0));

	if (!deferred)
		return -FI_ENOMEM;
	deferred->action = TRANSMIT;
	deferred->request = *request;
	deferred->request.flags |= WEFT_UNLIMITED;
	if (inject)
		weft_request_keep(&deferred->request, deferred->injected);
	return start_transfer(deferred, ep, &deferred->request.flags, &deferred->request.counter);
}

int weft_defer_receive(const struct weft_ep *ep, const struct weft_recv_request *request)
{
	struct deferred *deferred;

	/* A shared receive context has no queue where a failure could be reported. */
	if (!ep->context->bindings)
		return -FI_ENOSYS;
	deferred = weft_calloc(1, sizeof(*deferred));
	if (!deferred)
		return -FI_ENOMEM;
	deferred->action = RECEIVE;
	deferred->receive = *request;
	return start_transfer(deferred, ep, &deferred->receive.flags, &deferred->receive.counter);
}

struct cancellation {
	const struct weft_context *context;
	const void *user_context;
};

static bool is_cancelled(struct weft_trigger *trigger, const void *argument)
{
	const struct cancellation *cancellation = argument;
	const struct deferred *deferred = deferred_of(trigger);

	return deferred->context == cancellation->context &&
	       user_context_of(deferred) == cancellation->user_context;
}

bool weft_deferred_cancel(struct weft_context *context, void *user_context)
{
	struct cancellation cancellation = { context, user_context };

	return weft_triggers_remove(&context->domain->triggers, user_context, is_cancelled,
				    &cancellation, 1, WEFT_CANCELLED);
}

static bool is_for_context(struct weft_trigger *trigger, const void *context)
{
	return deferred_of(trigger)->context == context;
}

void weft_deferred_drop(struct weft_context *context)
{
	weft_triggers_remove(&context->domain->triggers, context, is_for_context, context, SIZE_MAX,
			     WEFT_DROPPED);
}

static int queue_counter_work(struct weft_domain *domain, const struct fi_deferred_work *work)
{
	struct weft_cntr *cntr = own_cntr(domain, work->op.cntr->cntr);
	struct deferred *deferred;
	int err;

	if (!cntr || work->completion_cntr)
		return -FI_EINVAL;
	/* Whoever waits for it alone must drive what leads up to it. */
	pthread_mutex_lock(&domain->lock);
	err = weft_cntr_progress_all(cntr);
	pthread_mutex_unlock(&domain->lock);
	if (err)
		return err;

	deferred = weft_calloc(1, sizeof(*deferred));
	if (!deferred)
		return -FI_ENOMEM;
	deferred->action = work->op_type == FI_OP_CNTR_SET ? SET_COUNTER : ADD_TO_COUNTER;
	deferred->work = work;
	deferred->counted = cntr;
	deferred->value = work->op.cntr->value;
	return start(deferred, domain, work->triggering_cntr, work->threshold);
}

/* The usual calls check the work, and hand it back here because of FI_TRIGGER. */
static ssize_t post_work(struct fid_ep *ep, const struct fi_deferred_work *work)
{
	const struct fi_op_fetch_atomic *fetch = work->op.fetch_atomic;
	const struct fi_op_compare_atomic *compare = work->op.compare_atomic;

	switch (work->op_type) {
	case FI_OP_RECV:
		return fi_recvmsg(ep, &work->op.msg->msg, work->op.msg->flags | FI_TRIGGER);
	case FI_OP_SEND:
		return fi_sendmsg(ep, &work->op.msg->msg, work->op.msg->flags | FI_TRIGGER);
	case FI_OP_TRECV:
		return fi_trecvmsg(ep, &work->op.tagged->msg, work->op.tagged->flags | FI_TRIGGER);
	case FI_OP_TSEND:
		return fi_tsendmsg(ep, &work->op.tagged->msg, work->op.tagged->flags | FI_TRIGGER);
	case FI_OP_READ:
		return fi_readmsg(ep, &work->op.rma->msg, work->op.rma->flags | FI_TRIGGER);
	case FI_OP_WRITE:
		return fi_writemsg(ep, &work->op.rma->msg, work->op.rma->flags | FI_TRIGGER);
	case FI_OP_ATOMIC:
		return fi_atomicmsg(ep, &work->op.atomic->msg, work->op.atomic->flags | FI_TRIGGER);
	case FI_OP_FETCH_ATOMIC:
		return fi_fetch_atomicmsg(ep, &fetch->msg, fetch->fetch.msg_iov, fetch->fetch.desc,
					  fetch->fetch.iov_count, fetch->flags | FI_TRIGGER);
	default:
		return fi_compare_atomicmsg(ep, &compare->msg, compare->compare.msg_iov,
					    compare->compare.desc, compare->compare.iov_count,
					    compare->fetch.msg_iov, compare->fetch.desc,
					    compare->fetch.iov_count, compare->flags | FI_TRIGGER);
	}
}

static int queue_transfer_work(struct weft_domain *domain, const struct fi_deferred_work *work)
{
	struct weft_cntr *counted = own_cntr(domain, work->completion_cntr);
	/* Every kind of transfer starts with its endpoint. */
	struct fid_ep *fid = work->op.msg->ep;
	struct weft_ep *ep = fid ? weft_ep_of(&fid->fid) : NULL, copy;
	int err = 0;

	if (!ep || ep->context->domain != domain || (work->completion_cntr && !counted))
		return -FI_EINVAL;
	if (counted) {
		pthread_mutex_lock(&domain->lock);
		err = weft_triggers_number(&counted->counter) ? weft_cntr_progress_all(counted) :
								-FI_ENOMEM;
		pthread_mutex_unlock(&domain->lock);
	}
	copy = *ep;
	copy.work = work;
	return err ? err : (int)post_work(&copy.fid, work);
}

int weft_work_queue(struct weft_domain *domain, const struct fi_deferred_work *work)
{
	if (!work || !work->op.msg)
		return -FI_EINVAL;
	if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
		return queue_counter_work(domain, work);
	if ((size_t)work->op_type > FI_OP_COMPARE_ATOMIC)
		return -FI_ENOSYS;
	return queue_transfer_work(domain, work);
}

static bool is_work(struct weft_trigger *trigger, const void *work)
{
	return deferred_of(trigger)->work == work;
}

int weft_work_cancel(struct weft_domain *domain, const struct fi_deferred_work *work)
{
	if (!work)
		return -FI_EINVAL;
	if (!weft_triggers_remove(&domain->triggers, work, is_work, work, 1, WEFT_DROPPED))
		return -FI_ENOENT;
	return 0;
}

static bool is_work_awaiting(struct weft_trigger *trigger, const void *cntr)
{
	const struct deferred *deferred = deferred_of(trigger);

	return deferred->work && (!cntr || &deferred->awaited->fid == cntr);
}

int weft_work_flush(struct weft_domain *domain, const struct fi_deferred_work *work)
{
	const struct fid_cntr *awaited = work ? work->triggering_cntr : NULL;

	weft_triggers_remove(&domain->triggers, awaited, is_work_awaiting, awaited, SIZE_MAX,
			     WEFT_DROPPED);
	return 0;
}
