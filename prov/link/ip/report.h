/*
 * Counting and telling that a channel on tcp has lost one of this host's interfaces, or has it back.
 * After a loss the interface rests, for the channel's first socket and for its subflows alike.
 */
#pragma once

#include "state.h"

/* Each does nothing unless that is a change for the channel. */
void weft_ip_report_loss(struct weft_ip *ip, struct weft_channel *channel, unsigned int local);
void weft_ip_report_return(const struct weft_ip *ip, struct weft_channel *channel,
			   unsigned int local);
/* Until then the channel does not go back to that interface while it has another. */
uint64_t weft_ip_rests_until(const struct weft_ip *ip, const struct weft_channel *channel,
			     unsigned int local);
void weft_ip_report_forget(struct weft_ip *ip, struct weft_channel *channel);
