/* The objects that the rig does not open for a test: counters, further queues and endpoints. */
#pragma once

#include "endpoint.h"

struct rig;

/* A scalable endpoint with up to two contexts of each kind. */
struct rig_sep {
	struct fid_ep *fid, *tx[2], *rx[2];
	char name[RIG_NAME_MAX];
};

/* In ep's domain, enabled, and bound to ep's AV and CQ. */
void rig_sep_open(struct rig_sep *sep, const struct rig_ep *ep, int tx_count, int rx_count);
/* Passes over what the test has closed and set to NULL. */
void rig_sep_close(struct rig_sep *sep);

struct fid_cntr *cntr_open(const struct rig_ep *ep, enum fi_wait_obj wait);
struct fid_cq *cq_open(const struct rig_ep *ep);
/* Binds a new endpoint of ep's domain to ep's AV and the CQ, and leaves fi_enable to the caller. */
struct fid_ep *endpoint_open(const struct rig_ep *ep, struct fid_cq *cq);

/*
 * Waits until the counter has reached the value, which it must not pass. An operation's entry comes
 * before its count, so a test that has the entry must still wait.
 */
void cntr_reach(uint64_t (*read)(struct fid_cntr *), struct fid_cntr *cntr, uint64_t value);
/* The next entry must be the success of the operation with this context. */
struct fi_cq_tagged_entry cq_take(struct fid_cq *cq, const void *context);

#define cntr_await(...) RIG_HERE(cntr_reach(fi_cntr_read, __VA_ARGS__))
#define cntr_await_errors(...) RIG_HERE(cntr_reach(fi_cntr_readerr, __VA_ARGS__))
#define cq_done(...) RIG_HERE(cq_take(__VA_ARGS__))

/* Every rank calls this, and gets the name that rank `from` passed, inserted into the AV. */
fi_addr_t exchange_name(struct rig *rig, struct fid_av *av, struct fid_ep *own, int from);
/*
 * Every rank calls this. It checks that the link under test was used, and closes the endpoint and
 * its window, so that what was bound to them can be closed too.
 */
void release_bindings(struct rig *rig);
