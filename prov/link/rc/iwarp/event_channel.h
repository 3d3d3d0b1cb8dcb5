/*
 * An rdma_cm event channel that a forked child does not keep. Its copy would keep this process's
 * connections open after its end.
 *
 * librdmacm has a lock for the whole process, and does not free it in a child. So a call that may take
 * that lock is made between weft_rdma_cm_enter() and weft_rdma_cm_exit(), where no fork happens. Nothing
 * in there takes a lock of weft's, or enters again.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <weft/base/list.h>

struct weft_event_channel {
	struct weft_list node;
	struct rdma_event_channel *channel; /* non-blocking */
};

int weft_event_channel_open(struct weft_event_channel *events);
/* After all of its ids. */
void weft_event_channel_close(struct weft_event_channel *events);

void weft_rdma_cm_enter(void);
/* Keeps errno. */
void weft_rdma_cm_exit(void);
