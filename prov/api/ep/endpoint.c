#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "api/av/av.h"
#include "api/cm/shared_worker.h"
#include "api/cq/eq.h"
#include "api/info/check.h"
#include "api/post/deferred.h"
#include "ep_ops.h"
#include "msg_cm.h"
#include "name.h"

static void set_op_flags(struct weft_context *context, enum weft_side side, uint64_t flags)
{
	weft_ep_set_op_flags(&context->ep, side, flags & weft_default_flags(side));
}

static uint32_t api_of(const struct weft_domain *domain)
{
	return domain->fabric->fid.api_version;
}

static size_t context_count(size_t wanted)
{
	return !wanted || wanted == FI_SHARED_CONTEXT ? 1 : wanted;
}

static void set_caps(struct weft_context *own, const struct fi_info *info)
{
	uint64_t caps = weft_caps_of_endpoint(info);

	own->caps[WEFT_TX] = weft_caps_narrow(caps, WEFT_HINT(info, tx_attr, caps)) & WEFT_TX_CAPS;
	own->caps[WEFT_RX] = weft_caps_narrow(caps, WEFT_HINT(info, rx_attr, caps)) & WEFT_RX_CAPS;
	weft_context_set_directed(own, caps);
}

static int configure(struct weft_endpoint *endpoint, const struct fi_info *info)
{
	struct weft_context *own = &endpoint->own;

	endpoint->attr.ep.tx_size = WEFT_TX_SIZE_DEFAULT;
	if (info->tx_attr) {
		set_op_flags(own, WEFT_TX, info->tx_attr->op_flags);
		endpoint->attr.ep.order = info->tx_attr->msg_order;
		if (info->tx_attr->size)
			endpoint->attr.ep.tx_size = info->tx_attr->size;
	}
	if (info->rx_attr)
		set_op_flags(own, WEFT_RX, info->rx_attr->op_flags);
	set_caps(own, info);
	endpoint->attr.ep.caps = own->caps[WEFT_RX];
	endpoint->attr.ep.triggers = &own->domain->triggers;
	own->tclass = WEFT_HINT(info, tx_attr, tclass) ?: own->domain->tclass;
	endpoint->attr.background = own->domain->background;

	endpoint->format = info->addr_format;
	endpoint->key = own->domain->key;
	endpoint->awaits_key = own->domain->keys_in_av;
	if (endpoint->awaits_key && !weft_info_suits_av_keys(info))
		return -FI_EINVAL;
	return weft_endpoint_key(info, &endpoint->key);
}

static void free_endpoint(struct weft_endpoint *endpoint)
{
	if (endpoint->cm)
		weft_msg_cm_close(endpoint);
	if (endpoint->listener)
		weft_listener_close(endpoint->listener);
	if (endpoint->av)
		endpoint->av->users--;
	explicit_bzero(&endpoint->key, sizeof(endpoint->key));
	free(endpoint);
}

static int claim_bindings(struct weft_context *context, size_t index, unsigned int sides)
{
	struct weft_endpoint *endpoint = context->endpoint;
	int err;

	context->bindings = &endpoint->bindings[index];
	context->sides = sides;
	pthread_mutex_lock(&context->domain->lock);
	err = weft_bindings_claim(context->bindings, sides, endpoint->cm ? NULL : &endpoint->attr);
	pthread_mutex_unlock(&context->domain->lock);
	return err;
}

static int open_endpoint(struct weft_domain *domain, const struct fi_info *info, size_t fclass,
			 struct fid_ep **opened, void *user_context)
{
	struct weft_endpoint *endpoint;
	size_t tx_count = 1, rx_count = 1, count;
	bool connected;
	int err;

	err = info && opened ? weft_info_check(api_of(domain), info) : -FI_EINVAL;
	if (err)
		return err;
	connected = info->ep_attr && info->ep_attr->type == FI_EP_MSG;
	if (connected && (fclass == FI_CLASS_SEP || !weft_info_suits_type(info, FI_EP_MSG)))
		return -FI_EINVAL;
	if (fclass == FI_CLASS_SEP && info->ep_attr) {
		tx_count = context_count(info->ep_attr->tx_ctx_cnt);
		rx_count = context_count(info->ep_attr->rx_ctx_cnt);
	}
	count = weft_max(tx_count, rx_count);
	if (count > WEFT_CONTEXTS_MAX)
		return -FI_EINVAL;

	endpoint = weft_calloc(1, sizeof(*endpoint) + count * sizeof(endpoint->bindings[0]));
	if (!endpoint)
		return -FI_ENOMEM;
	weft_context_init(&endpoint->own, domain, fclass, user_context);
	endpoint->own.endpoint = endpoint;
	endpoint->context_count[WEFT_TX] = tx_count;
	endpoint->context_count[WEFT_RX] = rx_count;
	endpoint->bindings_count = (unsigned int)count;
	for (size_t i = 0; i < count; i++)
		weft_bindings_init(&endpoint->bindings[i], domain);

	err = configure(endpoint, info);
	if (!err)
		err = connected ? weft_msg_cm_open(endpoint, info) :
				  weft_endpoint_listen(endpoint, info);
	if (!err && fclass == FI_CLASS_EP)
		err = claim_bindings(&endpoint->own, 0, WEFT_BOTH_SIDES);
	if (err) {
		free_endpoint(endpoint);
		return err;
	}
	domain->users++;
	*opened = &endpoint->own.ep.fid;
	return 0;
}

int weft_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		       void *user_context)
{
	return open_endpoint(weft_domain(domain), info, FI_CLASS_EP, opened, user_context);
}

int weft_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		       void *user_context)
{
	return open_endpoint(weft_domain(domain), info, FI_CLASS_SEP, opened, user_context);
}

static struct weft_context *new_context(struct weft_domain *domain, size_t fclass,
					void *user_context)
{
	struct weft_context *context = weft_calloc(1, sizeof(*context));

	if (context)
		weft_context_init(context, domain, fclass, user_context);
	return context;
}

static int open_context(struct weft_context *scalable, enum weft_side side, int index,
			uint64_t caps, struct fid_ep **opened, void *user_context)
{
	struct weft_context *context;
	int err;

	if (!opened || index < 0 || (size_t)index >= scalable->endpoint->context_count[side])
		return -FI_EINVAL;
	context = new_context(scalable->domain, side == WEFT_TX ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX,
			      user_context);
	if (!context)
		return -FI_ENOMEM;
	set_op_flags(context, side, scalable->ep.op_flags[side]);
	context->endpoint = scalable->endpoint;
	context->caps[side] = weft_caps_narrow(scalable->caps[side], caps);
	weft_context_set_directed(context, caps ?: scalable->caps[WEFT_RX]);
	context->options = scalable->options;
	context->tclass = scalable->tclass;
	err = claim_bindings(context, (size_t)index, WEFT_SIDE_BIT(side));
	if (err) {
		free(context);
		return err;
	}
	if (side == WEFT_RX)
		weft_ep_set_caps(context->bindings->state, context->caps[side]);
	scalable->users++;
	context->domain->users++;
	*opened = &context->ep.fid;
	return 0;
}

/* Order and depth are the endpoint's, since a worker may run before its transmit context exists. */
int weft_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			 struct fid_ep **opened, void *user_context)
{
	struct weft_context *parent = weft_ep(scalable)->context;
	int err = scalable->fid.fclass == FI_CLASS_SEP ?
			  weft_tx_attr_check(api_of(parent->domain), attr) :
			  -FI_ENOSYS;

	if (err)
		return err;
	if (attr && attr->msg_order & ~parent->endpoint->attr.ep.order) {
		weft_warn(EP_CTRL, "a context cannot have more order than its endpoint");
		return -FI_EINVAL;
	}
	err = open_context(parent, WEFT_TX, index, attr ? attr->caps : 0, opened, user_context);
	if (err || !attr)
		return err;
	set_op_flags(weft_ep(*opened)->context, WEFT_TX, attr->op_flags);
	weft_ep(*opened)->context->tclass = attr->tclass ?: parent->tclass;
	attr->size = parent->endpoint->attr.ep.tx_size;
	return 0;
}

int weft_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			 struct fid_ep **opened, void *user_context)
{
	struct weft_context *parent = weft_ep(scalable)->context;
	int err = scalable->fid.fclass == FI_CLASS_SEP ?
			  weft_rx_attr_check(api_of(parent->domain), attr) :
			  -FI_ENOSYS;

	if (!err)
		err = open_context(parent, WEFT_RX, index, attr ? attr->caps : 0, opened,
				   user_context);
	if (!err && attr)
		set_op_flags(weft_ep(*opened)->context, WEFT_RX, attr->op_flags);
	return err;
}

/* It only holds attributes: each endpoint that binds it keeps its own worker. */
int weft_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **opened,
			void *user_context)
{
	int err = opened ? weft_tx_attr_check(api_of(weft_domain(domain)), attr) : -FI_EINVAL;
	struct weft_context *context;

	if (err)
		return err;
	context = new_context(weft_domain(domain), FI_CLASS_STX_CTX, user_context);
	if (!context)
		return -FI_ENOMEM;
	set_op_flags(context, WEFT_TX, attr ? attr->op_flags : 0);
	context->tclass = attr ? attr->tclass : FI_TC_UNSPEC;
	context->domain->users++;
	/* A struct fid_stx is the start of a struct fid_ep. */
	*opened = weft_container(&context->ep.fid.fid, struct fid_stx, fid);
	return 0;
}

int weft_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **opened,
			void *user_context)
{
	int err = opened ? weft_rx_attr_check(api_of(weft_domain(domain)), attr) : -FI_EINVAL;
	struct weft_context *context;

	if (err)
		return err;
	context = new_context(weft_domain(domain), FI_CLASS_SRX_CTX, user_context);
	if (!context)
		return -FI_ENOMEM;
	err = weft_rxq_open(&context->rxq);
	if (err) {
		free(context);
		return err;
	}
	set_op_flags(context, WEFT_RX, attr ? attr->op_flags : 0);
	context->sides = WEFT_SIDE_BIT(WEFT_RX);
	context->undecided = !attr || !attr->caps;
	weft_context_set_directed(context, context->undecided ? context->domain->caps : attr->caps);
	weft_context_update_allowed(context);
	context->domain->users++;
	*opened = &context->ep.fid;
	return 0;
}

/* The context still holds its side, so the state outlives the unlocking. */
static int quiesce(struct weft_context *context)
{
	struct weft_ep_state *state;
	bool whole;

	pthread_mutex_lock(&context->domain->lock);
	state = context->bindings->state;
	whole = context->bindings->sides == context->sides;
	pthread_mutex_unlock(&context->domain->lock);
	return state ? weft_ep_quiesce(state, whole) : 0;
}

static void release_bindings(struct weft_context *context)
{
	struct weft_context *shared_rx = context->shared[WEFT_RX];

	weft_deferred_drop(context);
	pthread_mutex_lock(&context->domain->lock);
	weft_bindings_release(context->bindings, context->sides);
	if (shared_rx && context->av && !--shared_rx->sharers)
		shared_rx->av = NULL;
	pthread_mutex_unlock(&context->domain->lock);
}

int weft_context_close(struct weft_context *context)
{
	struct weft_endpoint *endpoint = context->endpoint;
	struct weft_domain *domain = context->domain;

	if (context->users || (context->bindings && quiesce(context)))
		return -FI_EBUSY;

	if (context->bindings) {
		release_bindings(context);
	} else if (context->rxq) {
		weft_shared_workers_close(domain, context->rxq);
		weft_rxq_close(context->rxq);
	}
	/* This still needs the event queue, and the shared context's worker. */
	if (endpoint && endpoint->cm)
		weft_msg_cm_close(endpoint);
	for (int side = 0; side < WEFT_SIDES; side++) {
		if (context->shared[side])
			context->shared[side]->users--;
	}
	weft_eq_release(context->eq);
	weft_map_clear(&context->sources.ids);

	if (endpoint && context == &endpoint->own) {
		free_endpoint(endpoint);
	} else {
		if (endpoint)
			endpoint->own.users--;
		free(context);
	}
	domain->users--;
	return 0;
}
