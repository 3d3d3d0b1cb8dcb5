/*
 * The side that calls rdma_accept(): the handshake's server. Anybody can reach the listener. A
 * request is judged as it comes, so a stranger's leaves nothing behind.
 */
#pragma once

#include "cm_id.h"

/* Makes the id a user of the listener, which is at its local address. Gives the port. */
int weft_rc_passive_listen(struct rc_cm_id *id, uint16_t *port);
/* From here on one request with the id's secret is accepted. */
int weft_rc_passive_await(struct rc_cm_id *id);
/* Undoes those two. Harmless for any id. */
void weft_rc_passive_leave(struct rc_cm_id *id);
/* Takes over the request. */
void weft_rc_passive_request(struct rc_cm *cm, struct rdma_cm_id *request, uint64_t secret);
