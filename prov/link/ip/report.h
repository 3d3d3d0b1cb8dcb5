/* Counting and telling that a channel on tcp has lost one of this host's interfaces, or has it back. */
#pragma once

#include "state.h"

/* Each does nothing unless that is a change for the channel. */
void weft_ip_report_loss(const struct weft_ip *ip, struct weft_channel *channel,
			 unsigned int local);
void weft_ip_report_return(const struct weft_ip *ip, struct weft_channel *channel,
			   unsigned int local);
