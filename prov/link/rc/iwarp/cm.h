/*
 * Connecting queue pairs on iWARP, which only rdma_cm can do.
 *
 * In the handshake each side's address holds a secret for this queue pair alone, and the server's a
 * port. The client connects there during its probe, and each shows the other's secret in the private
 * data. MPA wants the active side to send first, and that is the probe.
 */
#pragma once

#include "link/rc/rc.h"

/* These do nothing on another kind of device. */
int weft_rc_cm_open(struct rc_link *link);
void weft_rc_cm_close(struct rc_link *link);
void weft_rc_cm_tick(struct rc_link *link);

/* For a prepared queue pair. Completes the address that the peer gets. */
int weft_rc_cm_prepare(struct rc_conn *conn, bool passive, struct weft_qp_address *ours);
/* It does not wait. A later failure breaks the queue pair. */
int weft_rc_cm_join(struct rc_conn *conn, const struct weft_qp_address *theirs);
/* The active side calls this until it is so. */
bool weft_rc_cm_is_connected(struct rc_conn *conn);
/* Of a queue pair in the error state: whether nothing more can arrive. */
bool weft_rc_cm_is_over(struct rc_conn *conn);
/* Before a queue pair is destroyed. False if the driver still connects it: it is then destroyed here. */
bool weft_rc_cm_release(struct rc_conn *conn);
