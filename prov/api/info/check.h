/* Whether weft has what hints, or an info that a consumer may have changed, ask for. */
#pragma once

#include <stdbool.h>
#include <rdma/fi_ext_weft.h>
#include "api/core/caps.h"

#define WEFT_FABRIC_NAME "weft"

/*
 * For fi_domain and fi_endpoint: -FI_EINVAL, with the reason in the log, if the info asks for more
 * than weft has. Any attribute pointer may be NULL, and any field 0.
 */
int weft_info_check(uint32_t api_version, const struct fi_info *info);

/* Whether one that has passed the check, or NULL, can be had as that type of endpoint. */
bool weft_info_suits_type(const struct fi_info *info, enum fi_ep_type type);

/* Whether its endpoint can take its key from an address vector, as under FI_AV_AUTH_KEY. */
bool weft_info_suits_av_keys(const struct fi_info *info);

/* No program can work under every mode, undefined ones too. Such hints only filter a listing. */
static inline bool weft_info_only_lists(const struct fi_info *hints)
{
	return !hints || hints->mode == UINT64_MAX;
}

/* The same check for the attributes of one context, which may be NULL. */
int weft_tx_attr_check(uint32_t api_version, const struct fi_tx_attr *attr);
int weft_rx_attr_check(uint32_t api_version, const struct fi_rx_attr *attr);
