#include <string.h>
#include <weft/base/alloc.h>
#include <weft/link/listener.h>
#include <weft/proto/limits.h>
#include <weft/proto/cq_ring.h>
#include "fill.h"

/* 64 fields of one bit: any mask will do. */
#define GENERIC_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)
/* Consumers size their own queues by this, so it is far below what an endpoint can take. */
#define RX_SIZE_DEFAULT 4096

static void fill_contexts(struct fi_info *info, const struct fi_info *hints, uint64_t order,
			  const struct weft_settings *settings)
{
	struct fi_tx_attr *tx = info->tx_attr;
	struct fi_rx_attr *rx = info->rx_attr;

	tx->caps = weft_caps_narrow(info->caps, WEFT_HINT(hints, tx_attr, caps)) & WEFT_TX_CAPS;
	tx->op_flags = WEFT_HINT(hints, tx_attr, op_flags);
	tx->msg_order = order;
	tx->inject_size = WEFT_INJECT_MAX;
	tx->size = weft_max(WEFT_HINT(hints, tx_attr, size), WEFT_TX_SIZE_DEFAULT);
	tx->iov_limit = WEFT_IOV_MAX;
	tx->rma_iov_limit = WEFT_IOV_MAX;
	tx->tclass = WEFT_HINT(hints, tx_attr, tclass);

	rx->caps = weft_caps_narrow(info->caps, WEFT_HINT(hints, rx_attr, caps)) & WEFT_RX_CAPS;
	rx->op_flags = WEFT_HINT(hints, rx_attr, op_flags);
	rx->msg_order = order;
	rx->total_buffered_recv = settings->unexpected_limit;
	rx->size = weft_max(WEFT_HINT(hints, rx_attr, size), RX_SIZE_DEFAULT);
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
	ep->protocol = FI_PROTO_WEFT;
	ep->protocol_version = WEFT_WIRE_VERSION;
	ep->max_msg_size = WEFT_TRANSFER_MAX;
	ep->max_order_raw_size = SIZE_MAX;
	ep->max_order_war_size = SIZE_MAX;
	ep->max_order_waw_size = SIZE_MAX;
	ep->mem_tag_format = asked->mem_tag_format ?: GENERIC_TAG_FORMAT;
	ep->tx_ctx_cnt = asked->tx_ctx_cnt ?: 1;
	ep->rx_ctx_cnt = asked->rx_ctx_cnt ?: 1;
	return copy_key(&ep->auth_key, &ep->auth_key_size, asked->auth_key, asked->auth_key_size);
}

static int fill_mr_mode(int asked)
{
	int legacy = asked & ~FI_MR_LOCAL;

	if (legacy == WEFT_MR_BASIC || legacy == WEFT_MR_SCALABLE)
		return legacy;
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

static bool fill_domain(struct fi_info *info, const struct fi_domain_attr *asked,
			const struct weft_settings *settings)
{
	struct fi_domain_attr *domain = info->domain_attr;

	domain->domain = asked->domain;
	domain->threading = asked->threading ?: FI_THREAD_SAFE;
	domain->control_progress = asked->control_progress ?: FI_PROGRESS_AUTO;
	domain->data_progress =
		asked->data_progress ?:
			(settings->manual_progress ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO);
	domain->resource_mgmt = asked->resource_mgmt ?: FI_RM_ENABLED;
	/* Unspecified says that both work; fabtests takes a table to have only one peer. */
	domain->av_type = asked->av_type;
	domain->mr_mode = fill_mr_mode(asked->mr_mode);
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

struct fi_info *weft_info_fill(const struct fi_info *hints, enum fi_ep_type type,
			       const struct weft_settings *settings)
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
		order = FI_ORDER_SAS | WEFT_HINT(hints, tx_attr, msg_order) |
			WEFT_HINT(hints, rx_attr, msg_order);
	else
		hints = &no_hints;

	info->ep_attr->type = type;
	info->caps = weft_caps_for_hints(hints) & ~(type == FI_EP_MSG ? WEFT_RDM_CAPS : 0);
	fill_contexts(info, hints, order, settings);
	if (fi_version() >= FI_VERSION(2, 5)) {
		weft_domain_attr_tail(info->domain_attr)->max_cntr_value = UINT64_MAX;
		weft_domain_attr_tail(info->domain_attr)->max_err_cntr_value = UINT64_MAX;
	}
	info->fabric_attr->fabric = WEFT_HINT(hints, fabric_attr, fabric);
	info->fabric_attr->name = weft_allocated(strdup(WEFT_FABRIC_NAME));
	if (info->fabric_attr->name &&
	    fill_endpoint(info->ep_attr, hints->ep_attr ? hints->ep_attr : &any_endpoint) &&
	    fill_domain(info, hints->domain_attr ? hints->domain_attr : &any_domain, settings))
		return info;
	fi_freeinfo(info);
	return NULL;
}
