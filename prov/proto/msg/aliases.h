/*
 * An endpoint that listens on all of its host's addresses may be in the AV table by any of them, while
 * its connection has one name. So a receive that is directed at an alias is aimed at that name.
 *
 * Only receives heed aliases. A transmit goes to the address that was inserted, whoever claims it.
 *
 * Locking: the receive queue's.
 */
#pragma once

#include <weft/proto/rxq.h>
#include "rxq.h"

#define WEFT_ALIASED_ADDRESSES_MAX (1 << 20)

/* An endpoint whose aliases are known. */
struct weft_aliased;

/*
 * The links' events. They give -FI_ENOSPC for a new endpoint once the receive queue has that many
 * addresses.
 */
int weft_aliases_choose_name(struct weft_link_set *links, const struct weft_aliases *aliases,
			     struct weft_name *name);
int weft_aliases_learn(struct weft_link_set *links, const struct weft_aliases *aliases,
		       const struct weft_name *name);

/* Another endpoint may have taken over an address. */
void weft_aliases_peer_opened(struct weft_peer *peer);
void weft_aliases_peer_lost(struct weft_peer *peer);
void weft_aliases_ep_left(struct weft_ep_state *ep);

/* Keeps a peer's aliases for its unexpected messages, even after its loss. NULL if it has none. */
struct weft_aliased *weft_aliases_hold(const struct weft_peer *peer);
void weft_aliases_release(struct weft_rxq *rxq, struct weft_aliased *endpoint);

/* The source of the messages to come that a directed receive takes. */
uint64_t weft_aliases_aim(struct weft_rxq *rxq, const struct weft_recv_request *request);
/* And of those that have come, whose sender may be gone. */
uint64_t weft_aliases_source(struct weft_rxq *rxq, const struct weft_recv_request *request);
/* The index of a sender that is in the AV table by an alias alone, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_aliases_index(struct weft_worker *worker, const struct weft_name *name);
