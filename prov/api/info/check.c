#include <inttypes.h>
#include <string.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include <weft/base/tclass.h>
#include <weft/link/listener.h>
#include <weft/proto/limits.h>
#include <weft/proto/cq_ring.h>
#include "api/core/address.h"
#include "fill.h"

/* The field's own spelling names it in the log. */
#define AT_MOST(field, most) at_most(#field, field, most)
#define ONLY(field, supported, type) only(#field, field, supported, type)

static bool at_most(const char *field, uint64_t asked, uint64_t most)
{
	if (asked > most)
		weft_info(CORE, "%s is %" PRIu64 ", and weft's most is %" PRIu64, field, asked,
			  most);
	return asked <= most;
}

static bool only(const char *field, uint64_t asked, uint64_t supported, enum fi_type type)
{
	uint64_t missing = asked & ~supported;
	char text[512];

	if (missing)
		weft_info(CORE, "%s has %#" PRIx64 " (%s), which weft lacks", field, missing,
			  fi_tostr_r(text, sizeof(text), &missing, type));
	return !missing;
}

static bool require(bool condition, const char *reason)
{
	if (!condition)
		weft_info(CORE, "%s", reason);
	return condition;
}

static uint64_t known_caps(uint32_t api_version)
{
	return weft_min(api_version, fi_version()) < FI_VERSION(2, 0) ?
		       WEFT_CAPS & ~WEFT_CAPS_SINCE_2 :
		       WEFT_CAPS;
}

static bool tclass_fits(uint32_t tclass)
{
	return require(weft_tclass_is_valid(tclass),
		       "tclass is neither an FI_TC_ label nor fi_tc_dscp_set() of 0 to 63");
}

/* Consumers copy an info's whole caps into each context, so the other direction's bits pass. */
int weft_tx_attr_check(uint32_t api_version, const struct fi_tx_attr *tx_attr)
{
	bool fits =
		!tx_attr ||
		(ONLY(tx_attr->caps, known_caps(api_version), FI_TYPE_CAPS) &&
		 ONLY(tx_attr->op_flags, WEFT_TX_OP_FLAGS, FI_TYPE_OP_FLAGS) &&
		 ONLY(tx_attr->msg_order, WEFT_MSG_ORDER, FI_TYPE_MSG_ORDER) &&
		 require(!tx_attr->comp_order, "tx_attr->comp_order is set, and weft has none") &&
		 AT_MOST(tx_attr->inject_size, WEFT_INJECT_MAX) &&
		 AT_MOST(tx_attr->size, WEFT_TX_SIZE_MAX) &&
		 AT_MOST(tx_attr->iov_limit, WEFT_IOV_MAX) &&
		 AT_MOST(tx_attr->rma_iov_limit, WEFT_IOV_MAX) && tclass_fits(tx_attr->tclass));

	return fits ? 0 : -FI_EINVAL;
}

/* fi_endpoint(3) lets a provider adjust total_buffered_recv, so any value passes. */
int weft_rx_attr_check(uint32_t api_version, const struct fi_rx_attr *rx_attr)
{
	bool fits = !rx_attr || (ONLY(rx_attr->caps, known_caps(api_version), FI_TYPE_CAPS) &&
				 ONLY(rx_attr->op_flags, WEFT_RX_OP_FLAGS, FI_TYPE_OP_FLAGS) &&
				 ONLY(rx_attr->msg_order, WEFT_MSG_ORDER, FI_TYPE_MSG_ORDER) &&
				 require(!rx_attr->comp_order,
					 "rx_attr->comp_order is set, and weft has none") &&
				 AT_MOST(rx_attr->size, WEFT_RX_SIZE_MAX) &&
				 AT_MOST(rx_attr->iov_limit, WEFT_IOV_MAX));

	return fits ? 0 : -FI_EINVAL;
}

static bool endpoint_fits(const struct fi_ep_attr *ep_attr)
{
	return require(ep_attr->type == FI_EP_UNSPEC || ep_attr->type == FI_EP_RDM ||
			       ep_attr->type == FI_EP_MSG,
		       "ep_attr->type is neither FI_EP_RDM nor FI_EP_MSG, the types that weft has") &&
	       require(!ep_attr->protocol || ep_attr->protocol == FI_PROTO_WEFT,
		       "ep_attr->protocol is not weft's") &&
	       AT_MOST(ep_attr->protocol_version, WEFT_WIRE_VERSION) &&
	       AT_MOST(ep_attr->max_msg_size, WEFT_TRANSFER_MAX) &&
	       (ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT ||
		AT_MOST(ep_attr->tx_ctx_cnt, WEFT_CONTEXTS_MAX)) &&
	       (ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT ||
		AT_MOST(ep_attr->rx_ctx_cnt, WEFT_CONTEXTS_MAX)) &&
	       AT_MOST(ep_attr->auth_key_size, WEFT_KEY_MAX);
}

static bool domain_models_fit(uint32_t api_version, const struct fi_domain_attr *domain_attr)
{
	return ONLY(domain_attr->caps, known_caps(api_version), FI_TYPE_CAPS) &&
	       AT_MOST(domain_attr->threading, FI_THREAD_ENDPOINT) &&
	       AT_MOST(domain_attr->control_progress, FI_PROGRESS_CONTROL_UNIFIED) &&
	       AT_MOST(domain_attr->data_progress, FI_PROGRESS_CONTROL_UNIFIED) &&
	       AT_MOST(domain_attr->resource_mgmt, FI_RM_ENABLED) &&
	       AT_MOST(domain_attr->av_type, FI_AV_TABLE) && tclass_fits(domain_attr->tclass);
}

static bool domain_limits_fit(const struct fi_domain_attr *domain_attr)
{
	return AT_MOST(domain_attr->mr_key_size, WEFT_KEY_SIZE) &&
	       AT_MOST(domain_attr->cq_data_size, WEFT_CQ_DATA_SIZE) &&
	       AT_MOST(domain_attr->cq_cnt, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->ep_cnt, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->tx_ctx_cnt, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->rx_ctx_cnt, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->max_ep_tx_ctx, WEFT_CONTEXTS_MAX) &&
	       AT_MOST(domain_attr->max_ep_rx_ctx, WEFT_CONTEXTS_MAX) &&
	       AT_MOST(domain_attr->max_ep_stx_ctx, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->max_ep_srx_ctx, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->cntr_cnt, WEFT_OBJECTS_MAX) &&
	       AT_MOST(domain_attr->mr_iov_limit, 1) &&
	       AT_MOST(domain_attr->max_err_data, WEFT_DETAIL_MAX) &&
	       AT_MOST(domain_attr->mr_cnt, WEFT_REGIONS_MAX);
}

/* These fields exist only for a consumer of the version that added them. */
static bool domain_tail_fits(uint32_t api_version, const struct weft_domain_attr_tail *domain_attr)
{
	uint64_t version = weft_min(api_version, fi_version());

	return (version < FI_VERSION(1, 20) || AT_MOST(domain_attr->max_ep_auth_key, 1)) &&
	       (version < FI_VERSION(2, 0) || AT_MOST(domain_attr->max_group_id, 0));
}

static bool key_fits(uint32_t api_version, const struct fi_domain_attr *domain_attr)
{
	if (domain_attr->auth_key_size != FI_AV_AUTH_KEY ||
	    weft_min(api_version, fi_version()) < FI_VERSION(1, 20))
		return AT_MOST(domain_attr->auth_key_size, WEFT_KEY_MAX);
	return require(!domain_attr->auth_key, "under FI_AV_AUTH_KEY a domain has no auth_key") &&
	       require(!(domain_attr->caps & FI_DIRECTED_RECV),
		       "a region cannot be kept to one peer");
}

static bool domain_fits(uint32_t api_version, struct fi_domain_attr *attr)
{
	return domain_models_fit(api_version, attr) && domain_limits_fit(attr) &&
	       key_fits(api_version, attr) &&
	       domain_tail_fits(api_version, weft_domain_attr_tail(attr));
}

static bool fabric_fits(const struct fi_fabric_attr *attr)
{
	return require(!attr->name || !strcmp(attr->name, WEFT_FABRIC_NAME),
		       "fabric_attr->name is not " WEFT_FABRIC_NAME);
}

static bool is_one_context(size_t count)
{
	return require(count <= 1 || count == FI_SHARED_CONTEXT,
		       "an FI_EP_MSG endpoint is not scalable");
}

bool weft_info_suits_av_keys(const struct fi_info *info)
{
	const struct fi_ep_attr *attr = info->ep_attr;

	return require(
		!attr || (attr->type != FI_EP_MSG && !attr->auth_key_size),
		"under FI_AV_AUTH_KEY an endpoint is connectionless, and has no auth_key of its own");
}

bool weft_info_suits_type(const struct fi_info *info, enum fi_ep_type type)
{
	const struct fi_ep_attr *ep_attr = info ? info->ep_attr : NULL;
	uint64_t caps;

	if (ep_attr && ep_attr->type != FI_EP_UNSPEC && ep_attr->type != type)
		return false;
	if (info && info->domain_attr && info->domain_attr->auth_key_size == FI_AV_AUTH_KEY)
		return type == FI_EP_RDM && weft_info_suits_av_keys(info);
	if (!info || type != FI_EP_MSG)
		return true;
	caps = info->caps | WEFT_HINT(info, tx_attr, caps) | WEFT_HINT(info, rx_attr, caps) |
	       WEFT_HINT(info, domain_attr, caps);
	return only("caps for FI_EP_MSG", caps, ~WEFT_RDM_CAPS, FI_TYPE_CAPS) &&
	       (!ep_attr ||
		(is_one_context(ep_attr->tx_ctx_cnt) && is_one_context(ep_attr->rx_ctx_cnt)));
}

/* A fabric has version 0 if its attributes did not come from fi_getinfo. */
static bool version_fits(uint32_t api_version)
{
	static atomic_bool told;

	if (!api_version || api_version >= WEFT_API_OLDEST)
		return true;
	if (weft_log_once(&told))
		weft_print_stderr(
			"the program asks for libfabric API %u.%u, and weft needs %u.%u or later",
			FI_MAJOR(api_version), FI_MINOR(api_version), FI_MAJOR(WEFT_API_OLDEST),
			FI_MINOR(WEFT_API_OLDEST));
	return false;
}

int weft_info_check(uint32_t api_version, const struct fi_info *info)
{
	bool fits =
		!info || (ONLY(info->caps, known_caps(api_version), FI_TYPE_CAPS) &&
			  require(weft_address_size(info->addr_format),
				  "addr_format is neither unspecified nor an IP socket address") &&
			  (!info->fabric_attr || fabric_fits(info->fabric_attr)) &&
			  (!info->domain_attr || domain_fits(api_version, info->domain_attr)) &&
			  (!info->ep_attr || endpoint_fits(info->ep_attr)) &&
			  !weft_tx_attr_check(api_version, info->tx_attr) &&
			  !weft_rx_attr_check(api_version, info->rx_attr));

	return version_fits(api_version) && fits ? 0 : -FI_EINVAL;
}
