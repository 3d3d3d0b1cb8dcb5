/* Testing a new connection's path: first with an empty packet, then with full ones both ways. */
#pragma once

#include "link/rc/rc.h"

enum weft_probe_result weft_rc_probe(struct weft_conn *base);
/* One of a probe's requests has succeeded. */
void weft_rc_probe_done(struct rc_conn *conn);
