/*
 * Which channels get rc queue pairs, when there are more peers than FI_WEFT_MAX_QPS allows. The
 * others share ud's, and a busy one takes the place of an idle one.
 */
#pragma once

#include "state.h"

#define WEFT_OWN_QP_LINK WEFT_LINK_RC
#define WEFT_SHARED_QP_LINK WEFT_LINK_UD

/* A channel is judged idle, or busy, by its traffic during this time. */
#define WEFT_QP_WATCH_TIME (200 * WEFT_MILLISECOND)

/* The cap is void where no other link could take the peers that are past it. */
bool weft_qp_budget_has_room(const struct weft_link_set *set);
/* Whether a new lane may have one. A quarter are kept for peers that have none. */
bool weft_qp_budget_has_spare(const struct weft_link_set *set);
/* Counts the channel, if that link needs a queue pair for it. -FI_EBUSY past the cap. */
int weft_qp_budget_get(struct weft_channel *channel, enum weft_link_kind kind);
/* Harmless if the channel is not counted. */
void weft_qp_budget_put(struct weft_channel *channel);

/* A busy channel wants a queue pair. */
void weft_qp_budget_ask(struct weft_channel *channel);
void weft_qp_budget_note_traffic(struct weft_channel *channel);
/* Since its traffic was last noted. */
bool weft_qp_budget_is_idle(struct weft_channel *channel);
/* For each tick: a channel that is to migrate now, and to which link; or NULL. */
struct weft_channel *weft_qp_budget_review(struct weft_link_set *set, enum weft_link_kind *to);
/* A migration has succeeded, so the next need not wait. */
void weft_qp_budget_migrated(struct weft_link_set *set);
