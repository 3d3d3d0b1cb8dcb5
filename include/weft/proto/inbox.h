/*
 * Where receives wait for messages, and messages for receives.
 *
 * Ownership: a transport has its own, and so has a connection. A shared receive context is one too,
 * and is closed after its transports.
 * Locking: any thread may call these.
 */
#pragma once

#include <weft/base/compiler.h>
#include <weft/proto/request.h>

struct weft_inbox;
struct weft_transport;

int weft_inbox_open(struct weft_inbox **opened);
void weft_inbox_close(struct weft_inbox *inbox);

/* Before the start. */
void weft_transport_share_inbox(struct weft_transport *transport, struct weft_inbox *inbox);

int weft_inbox_post(struct weft_inbox *inbox, const struct weft_receive_request *request);
size_t weft_inbox_room(struct weft_inbox *inbox);
/* Whether a receive has that context; or -FI_ENOMEM if it stays posted for want of an entry. */
int weft_inbox_cancel(struct weft_inbox *inbox, void *context);
