/* Whether two ports of this host are on one fabric, which only a packet can show. */
#pragma once

#include <weft/link/discovery.h>

/* True only if a trial, now or earlier in this process, has shown that they are not. Takes up to 0.15 s. */
bool weft_ports_fail_trial(const struct weft_resource *a, const struct weft_resource *b,
			   const struct weft_settings *settings);
