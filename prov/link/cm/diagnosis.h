/* Telling the user why a peer could not be reached, or not by the best link. */
#pragma once

#include "handshake.h"

const char *weft_reject_cause(unsigned int reason);
void weft_host_info_get(const struct weft_link_set *set, unsigned int rail,
			struct weft_host_info *host_info);
/* These two note why that link does not work, unless an earlier link has a diagnosis. */
void weft_diagnose_error(struct weft_handshake *handshake, enum weft_link_kind kind, int err);
void weft_diagnose_path(struct weft_handshake *handshake, enum weft_link_kind kind,
			enum weft_probe_result result);
/* Says that the channel uses a slower link, if a diagnosis is the reason. */
void weft_diagnosis_report(const struct weft_handshake *handshake);
