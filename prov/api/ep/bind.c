#include "api/av/av.h"
#include "api/cq/cntr.h"
#include "api/cq/cq.h"
#include "api/cq/eq.h"
#include "bind.h"
#include "msg_cm.h"

/* A context of a scalable endpoint may bind its endpoint's address vector again. */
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
	/* A failed fi_enable may already have opened the connection. */
	if (context->bindings->connection)
		return -FI_EOPBADSTATE;
	if (side == WEFT_RX && context->bindings->worker)
		weft_worker_share_rxq(context->bindings->worker, shared->rxq);
	/* A shared receive context heeds source addresses if any of its endpoints does. */
	if (side == WEFT_RX)
		weft_context_set_directed(
			shared, load_relaxed(&context->directed) |
					(shared->undecided ? 0 : load_relaxed(&shared->directed)));
	context->tclass = shared->tclass ?: context->tclass;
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

int weft_context_bind(struct fid *fid, struct fid *other, uint64_t flags)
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
	/* A receive context may start the worker, but its transmit context has the say. */
	if (context->sides & WEFT_SIDE_BIT(WEFT_TX) || !bindings->started)
		weft_worker_set_tclass(bindings->worker, context->tclass);
	err = take_key(endpoint);
	if (!err)
		err = weft_bindings_run(bindings, endpoint->listener,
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
