/*
 * Rounds of traffic of every kind between the two ranks of a pair, both ways at once, in which
 * nothing may be lost, repeated or reordered. The only error allowed is FI_EIO for a fetch that ran
 * on the NIC, and that one must have been applied.
 */
#pragma once

#include "rig/peers.h"

#define EXCHANGE_OPTIONS \
	.ep.caps = DIRECTED_CAPS, .ep.order = FI_ORDER_SAS, .ep.window_size = 4 * MIB

/*
 * Every rank calls this, and rank r is paired with r ^ 1. Rank 0 calls mishap, if there is one, a
 * little after it has posted everything.
 */
void exchange(struct rig *rig, void (*mishap)(void));
/* Every rank calls this too. Whether the condition holds in all. */
bool everywhere(struct rig *rig, bool condition);

/* Rounds, until the condition holds in every rank. */
#define exchange_until(rig, condition)                                  \
	rig_wait_for("`" #condition "`", !everywhere(rig, (condition))) \
	exchange(rig, NULL)
