/* The ud link: a flow for each peer, all over one datagram queue pair. */
#pragma once

#include <weft/base/pool.h>
#include "link/core/link_impl.h"
#include "link/verbs/ah_cache.h"
#include "flow.h"
#include "qp.h"

/* How soon to look again at an address handle that has no user, but may still be in use. */
#define UD_SWEEP_TIME (10 * WEFT_MILLISECOND)

struct ud_address {
	struct weft_qp_address qp;
	struct ud_flow_address flow;
};

_Static_assert(sizeof(struct ud_address) == 56, "addresses are on the wire");

struct ud_conn {
	struct weft_conn conn;
	struct ud_link *link; /* NULL while it is in the pool */
	struct ud_flow flow;  /* its slot is the one in the pool */
};

_Static_assert(sizeof(struct ud_conn) <= 128, "this is the link's share of an idle peer");

struct ud_link {
	struct weft_link link;
	struct ud_engine engine;
	struct ud_qp qp;
	struct weft_ah_cache ah_cache;
	struct weft_pool conns;

	uint64_t slack; /* how late the service thread may be for a timer */
	uint64_t next_reset;
	bool device_lost;
	bool moved; /* some connection may be stale */
	struct weft_qp_handler handler;
	atomic_bool has_event;
};

static inline struct ud_link *ud_link_of(struct weft_link *link)
{
	return weft_container(link, struct ud_link, link);
}

static inline struct ud_conn *ud_conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct ud_conn, conn);
}

/* The engine, ready for a call. */
static inline struct ud_engine *ud_engine_now(struct ud_link *link)
{
	link->engine.now = weft_now();
	return &link->engine;
}
