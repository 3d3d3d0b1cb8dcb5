#include "active.h"

enum {
	FIRST_RESOLVE_MILLISECONDS = 4,
	RESOLVE_MILLISECONDS = 512,
};

/*
 * Linux misses an ARP reply that comes before it has queued the request, and looks again only at the
 * timeout. So that is short at first. The handshake's probe limits the tries.
 */
static int resolve_address(struct rc_cm_id *id)
{
	int err;

	weft_rdma_cm_enter();
	err = rdma_resolve_addr(id->id, NULL, &id->remote.any, id->resolve_milliseconds);
	weft_rdma_cm_exit();
	id->resolve_milliseconds =
		(int)weft_min(2 * id->resolve_milliseconds, RESOLVE_MILLISECONDS);
	return err ? weft_verbs_error() : 0;
}

int weft_rc_active_start(struct rc_cm_id *id)
{
	int err = weft_rc_cm_bind(id->cm, id, &id->local, id->tos, &id->id);

	if (err)
		return err;
	id->state = RC_CM_RESOLVING;
	id->tries++;
	id->resolve_milliseconds = FIRST_RESOLVE_MILLISECONDS;
	return resolve_address(id);
}

/* Soft-iWARP makes its TCP connection inside this call, and every driver may wait for iwpmd. */
static int connect_id(struct weft_resolver *thread)
{
	struct rc_cm_id *id = weft_container(thread, struct rc_cm_id, thread);
	struct rdma_conn_param params = weft_rc_cm_params(id);

	return rdma_connect(id->id, &params) ? weft_verbs_error() : 0;
}

static int start_thread(struct rc_cm_id *id)
{
	int err;

	id->thread = (struct weft_resolver){ 0 };
	err = weft_resolver_start(&id->thread, connect_id, 0);
	if (err)
		return err;
	id->has_thread = true;
	id->state = RC_CM_CONNECTING;
	return 0;
}

/* A call that fails brings no event. */
void weft_rc_active_collect(struct rc_cm_id *id, bool wait)
{
	int err;

	if (!id->has_thread || (!wait && !weft_resolver_is_done(&id->thread)))
		return;
	id->has_thread = false;
	err = weft_resolver_join(&id->thread);
	if ((err == -EADDRINUSE || err == -EADDRNOTAVAIL) && id->conn &&
	    id->conn->state == RC_JOINED && id->tries < RC_PORT_TRIES) {
		weft_rc_cm_destroy(&id->id);
		err = weft_rc_active_start(id);
	}
	if (err)
		weft_rc_cm_end(id, err);
}

static int established(struct rc_cm_id *id, uint64_t secret)
{
	id->state = RC_CM_CONNECTED;
	if (!id->conn)
		return 0;
	weft_progress_tick_soon(id->cm->link->link.set);
	return secret == id->secret ? weft_rc_cm_admit(id) : -FI_EACCES;
}

void weft_rc_active_event(struct rc_cm_id *id, enum rdma_cm_event_type type, int status,
			  uint64_t secret)
{
	bool resolving = id->state == RC_CM_RESOLVING && id->conn->state == RC_JOINED;
	int err;

	if (type == RDMA_CM_EVENT_ADDR_RESOLVED && resolving)
		err = rdma_resolve_route(id->id, RESOLVE_MILLISECONDS) ? weft_verbs_error() : 0;
	else if (type == RDMA_CM_EVENT_ADDR_ERROR && status == -ETIMEDOUT && resolving)
		err = resolve_address(id);
	else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED && resolving)
		err = start_thread(id);
	else if (type == RDMA_CM_EVENT_ESTABLISHED && id->state == RC_CM_CONNECTING)
		err = established(id, secret);
	else
		err = status < 0 ? status : -FI_ECONNABORTED;
	if (err)
		weft_rc_cm_end(id, err);
}
