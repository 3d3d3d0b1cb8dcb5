/*
 * Where receives wait for messages, and messages for receives.
 *
 * Ownership: a worker has its own, and so has a connection. A shared receive context is one too,
 * and is closed after its workers.
 * Locking: any thread may call these.
 */
#pragma once

#include <weft/base/compiler.h>
#include <weft/proto/request.h>

struct weft_rxq;
struct weft_worker;

int weft_rxq_open(struct weft_rxq **opened);
void weft_rxq_close(struct weft_rxq *rxq);

/* Before the start. */
void weft_worker_share_rxq(struct weft_worker *worker, struct weft_rxq *rxq);

int weft_rxq_post(struct weft_rxq *rxq, const struct weft_recv_request *request);
/* The same from any thread, for a trigger that fires. */
int weft_rxq_post_triggered(struct weft_rxq *rxq, const struct weft_recv_request *request);
/* Whether a receive has that context; or -FI_ENOMEM if it stays posted for want of an entry. */
int weft_rxq_cancel(struct weft_rxq *rxq, void *context);
