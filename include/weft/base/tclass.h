/* libfabric's traffic classes, as the code points that IP networks know. */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/compiler.h>

#define WEFT_DSCP_MAX 63
/* In an IP header's traffic class, the DSCP sits above the two bits of ECN. */
#define WEFT_ECN_BITS 2

static inline bool weft_tclass_is_dscp(uint32_t tclass)
{
	return tclass >= FI_TC_DSCP && tclass <= FI_TC_DSCP + WEFT_DSCP_MAX;
}

/* The labels get the service classes of RFC 4594. Negative for one that asks for the default. */
static inline int weft_tclass_dscp(uint32_t tclass)
{
	switch (tclass) {
	case FI_TC_SCAVENGER:
		return 8;
	case FI_TC_BULK_DATA:
		return 10;
	case FI_TC_LOW_LATENCY:
		return 18;
	case FI_TC_DEDICATED_ACCESS:
		return 46;
	case FI_TC_NETWORK_CTRL:
		return 48;
	default:
		return weft_tclass_is_dscp(tclass) ? fi_tc_dscp_get(tclass) : -1;
	}
}

static inline bool weft_tclass_is_valid(uint32_t tclass)
{
	return tclass == FI_TC_UNSPEC || tclass == FI_TC_BEST_EFFORT ||
	       weft_tclass_dscp(tclass) >= 0;
}
