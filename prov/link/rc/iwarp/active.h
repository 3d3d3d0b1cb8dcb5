/* The side that calls rdma_connect(): the handshake's client. */
#pragma once

#include "cm_id.h"

/* The id has its addresses. */
int weft_rc_active_start(struct rc_cm_id *id);
void weft_rc_active_event(struct rc_cm_id *id, enum rdma_cm_event_type type, int status,
			  uint64_t secret);
/* Takes the result of a thread that is done, or waits for that. */
void weft_rc_active_collect(struct rc_cm_id *id, bool wait);
