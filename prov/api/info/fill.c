#include <string.h>
#include <weft/base/alloc.h>
#include <weft/link/listener.h>
#include <weft/proto/limits.h>
#include <weft/proto/cq_ring.h>
#include "fill.h"

#define MODIFIERS (WEFT_MSG_MODIFIERS | WEFT_RMA_MODIFIERS)
#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
/* 64 fields of one bit: any mask will do. */
#define GENERIC_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)
/* Consumers size their own queues by this, so it is far below what an endpoint can take. */
#define RX_SIZE_DEFAULT 4096

/* A field of hints, or 0 when its structure is missing. */
#define HINT(hints, attr, field) ((hints)->attr ? (hints)->attr->field : 0)

static uint64_t or_else(uint64_t asked, uint64_t fallback)
{
	return asked ? asked : fallback;
}

static uint64_t with_modifiers(uint64_t caps)
{
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & WEFT_MSG_MODIFIERS))
		caps |= WEFT_MSG_MODIFIERS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & WEFT_RMA_MODIFIERS))
		caps |= WEFT_RMA_MODIFIERS;
	return caps;
}

uint64_t weft_caps_complete(uint64_t caps)
{
	return with_modifiers(caps & WEFT_CLASS_CAPS ? caps : caps | WEFT_CLASS_CAPS);
}

uint64_t weft_caps_narrow(uint64_t caps, uint64_t asked)
{
	return caps & (weft_caps_complete(asked) | ~(WEFT_CLASS_CAPS | MODIFIERS));
}

/* A class that only a context asks for implies only the modifiers of that context's side. */
static uint64_t context_adds(uint64_t caps, uint64_t asked, uint64_t side)
{
	return asked | (with_modifiers(asked & ~(caps & WEFT_CLASS_CAPS)) & side);
}

static uint64_t caps_asked(const struct fi_info *info, uint64_t fallback)
{
	uint64_t tx = HINT(info, tx_attr, caps), rx = HINT(info, rx_attr, caps);
	uint64_t caps = weft_caps_complete(or_else(info->caps, fallback));

	/* One that speaks through its contexts alone gives peers only the rights that it names. */
	if (!info->caps && (tx | rx) & WEFT_CLASS_CAPS)
		caps &= with_modifiers(rx) | ~(WEFT_REMOTE_MODIFIERS | FI_RMA_EVENT);
	return caps;
}

uint64_t weft_caps_of_endpoint(const struct fi_info *info)
{
	return caps_asked(info, HINT(info, rx_attr, caps) & ~(WEFT_CLASS_CAPS | MODIFIERS));
}

static uint64_t fill_caps(const struct fi_info *hints)
{
	uint64_t caps = caps_asked(hints, WEFT_DEFAULT_CAPS);

	caps |= context_adds(caps, HINT(hints, tx_attr, caps), WEFT_TX_CAPS) |
		context_adds(caps, HINT(hints, rx_attr, caps), WEFT_RX_CAPS) |
		HINT(hints, domain_attr, caps) | COMM_CAPS;
	if (caps & FI_SOURCE_ERR)
		caps |= FI_SOURCE;
	return with_modifiers(caps);
}

static void fill_contexts(struct fi_info *info, const struct fi_info *hints, uint64_t order,
			  const struct weft_settings *settings)
{
	struct fi_tx_attr *tx = info->tx_attr;
	struct fi_rx_attr *rx = info->rx_attr;

	tx->caps = weft_caps_narrow(info->caps, HINT(hints, tx_attr, caps)) & WEFT_TX_CAPS;
	tx->op_flags = HINT(hints, tx_attr, op_flags);
	tx->msg_order = order;
	tx->inject_size = WEFT_INJECT_MAX;
	tx->size = weft_max(HINT(hints, tx_attr, size), WEFT_TX_SIZE_DEFAULT);
	tx->iov_limit = WEFT_IOV_MAX;
	tx->rma_iov_limit = WEFT_IOV_MAX;
	tx->tclass = HINT(hints, tx_attr, tclass);

	rx->caps = weft_caps_narrow(info->caps, HINT(hints, rx_attr, caps)) & WEFT_RX_CAPS;
	rx->op_flags = HINT(hints, rx_attr, op_flags);
	rx->msg_order = order;
	rx->total_buffered_recv = settings->unexpected_limit;
	rx->size = weft_max(HINT(hints, rx_attr, size), RX_SIZE_DEFAULT);
	rx->iov_limit = WEFT_IOV_MAX;
}

static bool copy_key(uint8_t **key, size_t *size, const uint8_t *asked, size_t asked_size)
{
	if (!asked || !asked_size)
		return true;
	*key = weft_malloc(asked_size);
	if (!*key)
		return false;
	memcpy(*key, asked, asked_size);
	*size = asked_size;
	return true;
}

static bool fill_endpoint(struct fi_ep_attr *ep, const struct fi_ep_attr *asked)
{
	ep->protocol = WEFT_PROTOCOL;
	ep->protocol_version = WEFT_WIRE_VERSION;
	ep->max_msg_size = WEFT_TRANSFER_MAX;
	ep->max_order_raw_size = SIZE_MAX;
	ep->max_order_war_size = SIZE_MAX;
	ep->max_order_waw_size = SIZE_MAX;
	ep->mem_tag_format = or_else(asked->mem_tag_format, GENERIC_TAG_FORMAT);
	ep->tx_ctx_cnt = or_else(asked->tx_ctx_cnt, 1);
	ep->rx_ctx_cnt = or_else(asked->rx_ctx_cnt, 1);
	return copy_key(&ep->auth_key, &ep->auth_key_size, asked->auth_key, asked->auth_key_size);
}

static int fill_mr_mode(uint32_t api_version, int asked)
{
	int legacy = asked & ~FI_MR_LOCAL;

	if (legacy == WEFT_MR_BASIC || legacy == WEFT_MR_SCALABLE)
		return legacy;
	/* Before 1.5 the mode was one of those two, not a set of bits. */
	if (api_version < FI_VERSION(1, 5))
		return WEFT_MR_SCALABLE;
	return asked & (FI_MR_PROV_KEY | FI_MR_ALLOCATED);
}

static void fill_domain_limits(struct fi_domain_attr *domain)
{
	domain->mr_key_size = WEFT_KEY_SIZE;
	domain->cq_data_size = WEFT_CQ_DATA_SIZE;
	domain->cq_cnt = WEFT_OBJECTS_MAX;
	domain->ep_cnt = WEFT_OBJECTS_MAX;
	domain->tx_ctx_cnt = WEFT_OBJECTS_MAX;
	domain->rx_ctx_cnt = WEFT_OBJECTS_MAX;
	domain->max_ep_tx_ctx = WEFT_CONTEXTS_MAX;
	domain->max_ep_rx_ctx = WEFT_CONTEXTS_MAX;
	domain->max_ep_stx_ctx = WEFT_OBJECTS_MAX;
	domain->max_ep_srx_ctx = WEFT_OBJECTS_MAX;
	domain->cntr_cnt = WEFT_OBJECTS_MAX;
	domain->mr_iov_limit = 1;
	domain->max_err_data = WEFT_DETAIL_MAX;
	domain->mr_cnt = WEFT_REGIONS_MAX;
}

static bool fill_domain(uint32_t api_version, struct fi_info *info,
			const struct fi_domain_attr *asked, const struct weft_settings *settings)
{
	struct fi_domain_attr *domain = info->domain_attr;

	domain->domain = asked->domain;
	domain->threading = or_else(asked->threading, FI_THREAD_SAFE);
	domain->control_progress = or_else(asked->control_progress, FI_PROGRESS_AUTO);
	domain->data_progress =
		or_else(asked->data_progress,
			settings->manual_progress ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO);
	domain->resource_mgmt = or_else(asked->resource_mgmt, FI_RM_ENABLED);
	/* Unspecified says that both work; fabtests takes a table to have only one peer. */
	domain->av_type = asked->av_type;
	domain->mr_mode = fill_mr_mode(api_version, asked->mr_mode);
	domain->caps = info->caps & WEFT_DOMAIN_CAPS;
	domain->tclass = asked->tclass;
	fill_domain_limits(domain);
	if (fi_version() >= FI_VERSION(1, 20))
		weft_domain_attr_tail(domain)->max_ep_auth_key = 1;
	if (asked->auth_key_size == FI_AV_AUTH_KEY)
		domain->auth_key_size = FI_AV_AUTH_KEY;
	return copy_key(&domain->auth_key, &domain->auth_key_size, asked->auth_key,
			asked->auth_key_size);
}

struct fi_info *weft_info_fill(uint32_t api_version, const struct fi_info *hints,
			       enum fi_ep_type type, const struct weft_settings *settings)
{
	static const struct fi_info no_hints;
	static const struct fi_ep_attr any_endpoint;
	static const struct fi_domain_attr any_domain;
	struct fi_info *info = weft_allocated(fi_allocinfo());
	uint64_t order = WEFT_MSG_ORDER;

	if (!info)
		return NULL;
	/* Order costs speed, so a consumer with hints gets only what it asks for. */
	if (hints)
		order = FI_ORDER_SAS | HINT(hints, tx_attr, msg_order) |
			HINT(hints, rx_attr, msg_order);
	else
		hints = &no_hints;

	info->ep_attr->type = type;
	info->caps = fill_caps(hints) & ~(type == FI_EP_MSG ? WEFT_RDM_CAPS : 0);
	fill_contexts(info, hints, order, settings);
	if (fi_version() >= FI_VERSION(2, 5)) {
		weft_domain_attr_tail(info->domain_attr)->max_cntr_value = UINT64_MAX;
		weft_domain_attr_tail(info->domain_attr)->max_err_cntr_value = UINT64_MAX;
	}
	info->fabric_attr->fabric = HINT(hints, fabric_attr, fabric);
	info->fabric_attr->name = weft_allocated(strdup(WEFT_FABRIC_NAME));
	if (info->fabric_attr->name &&
	    fill_endpoint(info->ep_attr, hints->ep_attr ? hints->ep_attr : &any_endpoint) &&
	    fill_domain(api_version, info, hints->domain_attr ? hints->domain_attr : &any_domain,
			settings))
		return info;
	fi_freeinfo(info);
	return NULL;
}
