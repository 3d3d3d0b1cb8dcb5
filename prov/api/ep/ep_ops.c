#include <stdlib.h>
#include <weft/base/alloc.h>
#include "api/post/post.h"
#include "bind.h"
#include "ep_ops.h"
#include "name.h"
#include "options.h"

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

/*
 * MPICH makes FI_DELIVERY_COMPLETE the default for the sake of its RMA. Its sends need none of it,
 * and each would wait for the receiver's answer.
 */
void weft_ep_set_op_flags(struct weft_ep *ep, enum weft_side side, uint64_t flags)
{
	ep->op_flags[side] = flags;
	ep->send_flags = ep->op_flags[WEFT_TX];
	if (ep->context->domain->settings.mpich_quirks)
		ep->send_flags &= ~FI_DELIVERY_COMPLETE;
}

static int set_op_flags(struct weft_ep *ep, uint64_t flags)
{
	int side = side_in(flags);

	if (side < 0)
		return side;
	flags &= ~(FI_TRANSMIT | FI_RECV);
	if (flags & ~weft_default_flags(side))
		return -FI_EBADFLAGS;
	weft_ep_set_op_flags(ep, side, flags);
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

/* An operation that is too far along gives its usual completion, and the call still succeeds. */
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
		found = weft_ep_cancel(context->state, user_context);
	return found < 0 ? found : 0;
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(ep_close, weft_context_bind, ep_control, weft_no_ops_open);

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = weft_option_get,
	.setopt = weft_option_set,
	.tx_ctx = weft_tx_context_open,
	.rx_ctx = weft_rx_context_open,
	.rx_size_left = weft_no_size_left,
	.tx_size_left = weft_no_size_left,
};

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
