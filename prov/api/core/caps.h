/* The capabilities, flags and orders that weft has, and what those that are asked for imply. */
#pragma once

#include "compat.h"

#define WEFT_CLASS_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define WEFT_MSG_MODIFIERS (FI_SEND | FI_RECV)
#define WEFT_REMOTE_MODIFIERS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define WEFT_RMA_MODIFIERS (FI_READ | FI_WRITE | WEFT_REMOTE_MODIFIERS)
#define WEFT_MODIFIERS (WEFT_MSG_MODIFIERS | WEFT_RMA_MODIFIERS)
/* Before 2.0 these bits meant other things. */
#define WEFT_CAPS_SINCE_2 (FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV)
#define WEFT_DIRECTED_CAPS (FI_DIRECTED_RECV | WEFT_CAPS_SINCE_2)

#define WEFT_TX_CAPS \
	(WEFT_CLASS_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_NAMED_RX_CTX | FI_TRIGGER | FI_FENCE)
#define WEFT_RX_CAPS                                                                              \
	(WEFT_CLASS_CAPS | FI_RECV | WEFT_REMOTE_MODIFIERS | WEFT_DIRECTED_CAPS | FI_MULTI_RECV | \
	 FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER)
#define WEFT_DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_AV_USER_ID)
#define WEFT_CAPS (WEFT_TX_CAPS | WEFT_RX_CAPS | WEFT_DOMAIN_CAPS)
/* FI_SOURCE_ERR and FI_EXACT_DIRECTED_RECV make errors of what works without them. */
#define WEFT_DEFAULT_CAPS (WEFT_CAPS & ~(FI_SOURCE_ERR | WEFT_CAPS_SINCE_2))
/* These concern addresses, which a connected endpoint does not use. */
#define WEFT_RDM_CAPS                                                                      \
	(FI_NAMED_RX_CTX | WEFT_DIRECTED_CAPS | FI_SOURCE | FI_SOURCE_ERR | FI_SHARED_AV | \
	 FI_AV_USER_ID)

#define WEFT_TX_OP_FLAGS                                                         \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define WEFT_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

#define WEFT_MSG_ORDER                                                                        \
	(WEFT_ORDER_STRICT | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |         \
	 FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)

/* A field of hints, or 0 when its structure is missing. */
#define WEFT_HINT(hints, attr, field) ((hints)->attr ? (hints)->attr->field : 0)

/* What fi_getinfo answers these hints with. No class of operation means all, and so does no modifier. */
uint64_t weft_caps_for_hints(const struct fi_info *hints);
/* The caps, with only the classes and modifiers that a context asks for. 0 asks for all. */
uint64_t weft_caps_narrow(uint64_t caps, uint64_t asked);
/* The caps of an endpoint that is opened with this info, before its contexts narrow them. */
uint64_t weft_caps_of_endpoint(const struct fi_info *info);
