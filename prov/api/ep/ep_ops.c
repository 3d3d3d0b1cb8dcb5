#include <stdlib.h>
#include <weft/base/alloc.h>
#include "msg_cm.h"
#include "api/av/av.h"
#include "api/cq/cntr.h"
#include "api/cq/cq.h"
#include "api/post/deferred.h"
#include "api/cq/eq.h"
#include "api/post/post.h"

static struct weft_ep *handle_of(struct fid *fid)
{
	return weft_container(fid, struct weft_ep, fid.fid);
}

static int ep_close(struct fid *fid)
{
	struct weft_ep *ep = handle_of(fid);

	if (weft_domain_is_inherited(ep->context->domain))
		return 0;
	if (ep == &ep->context->ep)
		return weft_context_close(ep->context);
	ep->context->users--;
	free(ep);
	return 0;
}

/* A context of a scalable endpoint may be told its endpoint's address vector again. */
static int bind_av(struct weft_context *context, struct weft_av *av, uint64_t flags)
{
	struct weft_endpoint *endpoint = context->endpoint;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint || endpoint->cm)
		return -FI_EINVAL;
	if (endpoint->av)
		return endpoint->av == av && context != &endpoint->own ? 0 : -FI_EINVAL;
	endpoint->av = av;
	av->users++;
	return 0;
}

static int bind_shared(struct weft_context *context, struct weft_context *shared)
{
	size_t fclass = shared->ep.fid.fid.fclass;
	enum weft_side side = fclass == FI_CLASS_STX_CTX ? WEFT_TX : WEFT_RX;

	if ((fclass != FI_CLASS_STX_CTX && fclass != FI_CLASS_SRX_CTX) || context->shared[side] ||
	    context->sides != WEFT_BOTH_SIDES)
		return -FI_EINVAL;
	/* An enabling that failed may have got as far as the connection. */
	if (context->bindings->connection)
		return -FI_EOPBADSTATE;
	if (side == WEFT_RX && context->bindings->worker)
		weft_worker_share_rxq(context->bindings->worker, shared->rxq);
	/* It heeds sources if any of its endpoints does. */
	if (side == WEFT_RX)
		weft_context_set_directed(
			shared, load_relaxed(&context->directed) |
					(shared->undecided ? 0 : load_relaxed(&shared->directed)));
	shared->undecided = false;
	context->shared[side] = shared;
	shared->users++;
	return 0;
}

/* Counters may come late, because OpenSHMEM binds them after it has enabled. */
static int bind_locked(struct weft_context *context, struct fid *other, uint64_t flags)
{
	struct weft_cntr *cntr = weft_cntr_of(other);
	struct weft_cq *cq = weft_cq_of(other);
	struct weft_av *av = weft_av_of(other);
	struct weft_ep *ep = weft_ep_of(other);
	struct weft_domain *domain = context->domain;

	if (weft_eq_of(other))
		return flags ? -FI_EBADFLAGS : weft_eq_hold(&context->eq, other);
	if (!cntr && !cq && !av && !ep)
		return -FI_EINVAL;
	if ((cntr && cntr->domain != domain) || (cq && cq->domain != domain) ||
	    (av && av->domain != domain) || (ep && ep->context->domain != domain))
		return -FI_EDOMAIN;
	if (context->enabled && !cntr)
		return -FI_EOPBADSTATE;
	if (av)
		return bind_av(context, av, flags);
	if (!context->bindings)
		return -FI_EINVAL;
	if (cntr)
		return weft_bindings_bind_cntr(context->bindings, context->sides, cntr, flags);
	if (cq)
		return weft_bindings_bind_cq(context->bindings, context->sides, cq, flags);
	return bind_shared(context, ep->context);
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_context *context = weft_context_of(fid);
	int err;

	pthread_mutex_lock(&context->domain->lock);
	err = bind_locked(context, other, flags);
	if (context->enabled)
		weft_context_update_allowed(context);
	pthread_mutex_unlock(&context->domain->lock);
	return err;
}

static void use_av(struct weft_context *context, struct weft_av *av)
{
	weft_lock(&context->sources.lock);
	weft_map_clear(&context->sources.ids);
	weft_unlock(&context->sources.lock);
	context->av = av;
	context->rx_ctx_bits = av->rx_ctx_bits;
}

static int take_key(struct weft_endpoint *endpoint)
{
	int err;

	if (!endpoint->awaits_key)
		return 0;
	err = weft_av_key_copy(endpoint->av, &endpoint->key) ?:
		      weft_listener_set_secret(endpoint->listener, &endpoint->key);
	endpoint->awaits_key = err;
	return err;
}

static int run_rdm(struct weft_context *context)
{
	struct weft_context *shared_rx = context->shared[WEFT_RX];
	struct weft_endpoint *endpoint = context->endpoint;
	struct weft_bindings *bindings = context->bindings;
	int err;

	if (shared_rx && shared_rx->av && shared_rx->av != endpoint->av)
		return -FI_EINVAL;
	err = take_key(endpoint) ?:
				   weft_bindings_run(bindings, endpoint->listener,
						     (unsigned int)(bindings - endpoint->bindings),
						     endpoint->av->table);
	if (err)
		return err;

	use_av(context, endpoint->av);
	if (shared_rx && !shared_rx->sharers++)
		use_av(shared_rx, endpoint->av);
	if (context->sides & WEFT_SIDE_BIT(WEFT_TX))
		context->state = bindings->state;
	if (context->sides & WEFT_SIDE_BIT(WEFT_RX))
		context->rxq = weft_ep_rxq(bindings->state);
	return 0;
}

static int run_connected(struct weft_context *context)
{
	struct weft_bindings *bindings = context->bindings;
	int err =
		weft_msg_cm_enable(context->endpoint) ?: weft_bindings_run(bindings, NULL, 0, NULL);

	if (err)
		return err;
	context->connected = true;
	if (context->shared[WEFT_RX])
		context->shared[WEFT_RX]->connected = true;
	context->state = bindings->state;
	context->rxq = weft_ep_rxq(bindings->state);
	return 0;
}

/* Scalable endpoints and shared contexts have nothing of their own to start. */
int weft_context_enable(struct weft_context *context)
{
	int err;

	if (!context->bindings || context->enabled)
		return 0;
	if (!context->endpoint->cm && !context->endpoint->av)
		return -FI_ENOAV;
	err = weft_context_check_queues(context);
	if (!err)
		err = context->endpoint->cm ? run_connected(context) : run_rdm(context);
	if (err)
		return err;
	context->enabled = true;
	weft_context_update_allowed(context);
	return 0;
}

static int enable(struct weft_context *context)
{
	int err;

	pthread_mutex_lock(&context->domain->lock);
	err = weft_context_enable(context);
	pthread_mutex_unlock(&context->domain->lock);
	return err;
}

/* The flags name exactly one side. */
static int side_in(uint64_t flags)
{
	if (!(flags & FI_TRANSMIT) == !(flags & FI_RECV))
		return -FI_EINVAL;
	return flags & FI_TRANSMIT ? WEFT_TX : WEFT_RX;
}

static int get_op_flags(const struct weft_ep *ep, uint64_t *flags)
{
	int side = side_in(*flags);

	if (side < 0)
		return side;
	*flags = ep->op_flags[side];
	return 0;
}

static int set_op_flags(struct weft_ep *ep, uint64_t flags)
{
	int side = side_in(flags);

	if (side < 0)
		return side;
	flags &= ~(FI_TRANSMIT | FI_RECV);
	if (flags & ~weft_default_flags(side))
		return -FI_EBADFLAGS;
	ep->op_flags[side] = flags;
	return 0;
}

static int open_alias(const struct weft_ep *ep, const struct fi_alias *wanted)
{
	struct weft_ep *alias;
	int err;

	if (!wanted->fid)
		return -FI_EINVAL;
	alias = weft_malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	*alias = *ep;
	err = wanted->flags ? set_op_flags(alias, wanted->flags) : 0;
	if (err) {
		free(alias);
		return err;
	}
	alias->context->users++;
	*wanted->fid = &alias->fid.fid;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	struct weft_ep *ep = handle_of(fid);

	switch (command) {
	case FI_ENABLE:
		return enable(ep->context);
	case FI_GETOPSFLAG:
		return argument ? get_op_flags(ep, argument) : -FI_EINVAL;
	case FI_SETOPSFLAG:
		return argument ? set_op_flags(ep, *(uint64_t *)argument) : -FI_EINVAL;
	case FI_ALIAS:
		return argument ? open_alias(ep, argument) : -FI_EINVAL;
	default:
		return -FI_ENOSYS;
	}
}

/* What has finished, or is under way, gives its usual entry: that is no failure of the call. */
static ssize_t ep_cancel(struct fid *fid, void *user_context)
{
	struct weft_context *context = weft_context_of(fid);
	int found;

	if (!context->state && !context->rxq)
		return context->sides ? -FI_EOPBADSTATE : -FI_ENOSYS;
	/* Triggers first: one that fires meanwhile is then found among the others. */
	if (!user_context || weft_deferred_cancel(context, user_context))
		return 0;
	found = context->rxq ? weft_rxq_cancel(context->rxq, user_context) : 0;
	if (!found && context->state)
		weft_ep_cancel(context->state, user_context);
	return found < 0 ? found : 0;
}

static ssize_t rx_size_left(struct fid_ep *fid)
{
	struct weft_context *context = weft_ep(fid)->context;

	if (!context->rxq)
		return weft_context_post_error(context, WEFT_RX);
	return (ssize_t)weft_rxq_left(context->rxq);
}

static ssize_t tx_size_left(struct fid_ep *fid)
{
	struct weft_context *context = weft_ep(fid)->context;

	if (!context->state)
		return weft_context_post_error(context, WEFT_TX);
	return (ssize_t)weft_ep_tx_left(context->state);
}

static struct fi_ops fid_ops = WEFT_FID_OPS(ep_close, ep_bind, ep_control, weft_no_ops_open);

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = weft_option_get,
	.setopt = weft_option_set,
	.tx_ctx = weft_tx_context_open,
	.rx_ctx = weft_rx_context_open,
	.rx_size_left = rx_size_left,
	.tx_size_left = tx_size_left,
};

struct weft_ep *weft_ep_of(struct fid *fid)
{
	return weft_fid_if(fid, &fid_ops);
}

void weft_context_init(struct weft_context *context, struct weft_domain *domain, size_t fclass,
		       void *user_context)
{
	context->ep.fid = (struct fid_ep){
		.fid = weft_fid(fclass, user_context, &fid_ops),
		.ops = &ep_ops,
		.cm = &weft_rdm_cm_ops,
		.msg = &weft_msg_ops,
		.rma = &weft_rma_ops,
		.tagged = &weft_tagged_ops,
		.atomic = &weft_atomic_ops,
		.collective = &weft_no_collectives,
	};
	context->ep.context = context;
	context->domain = domain;
	context->options = weft_default_options;
}
