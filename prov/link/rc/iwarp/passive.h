/*
 * The side that calls rdma_accept(): the handshake's server. Anybody can reach the listener. A
 * request is judged as it comes, so a stranger's leaves nothing behind.
 */
#pragma once

#include "cm_id.h"

/* Keeps a listener that has that address and class, and replaces any other. */
int weft_rc_passive_listen(struct rc_cm *cm, const union weft_sockaddr *address, uint8_t tos);
/* From here on one request with the id's secret is accepted. */
int weft_rc_passive_await(struct rc_cm_id *id);
/* Takes over the request. */
void weft_rc_passive_request(struct rc_cm *cm, struct rdma_cm_id *request, uint64_t secret);
