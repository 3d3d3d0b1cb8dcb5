/* Keeping a neighbour out of this side's memory: the owner's side of the revoke guard. */
#include <poll.h>
#include "shm.h"

/* The socket closes only when all of the neighbour's threads have ended, or at an exec. */
bool weft_shm_has_ended(const struct shm_conn *conn)
{
	struct pollfd socket = { .fd = conn->socket, .events = POLLRDHUP };

	return poll(&socket, 1, 0) == 1;
}

bool weft_shm_is_accessing(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);

	return conn->in && !conn->access_ended && atomic_load(&conn->in->revoke_guard.accessing) &&
	       !weft_shm_has_ended(conn);
}

void weft_shm_revoke(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);

	/* A client may have been told of a region over the link that it offered first. */
	if (conn->in)
		atomic_fetch_add(&conn->in->revoke_guard.revocations, 1);
}

bool weft_shm_quiesce(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);
	struct weft_link_set *set = conn->link->link.set;

	if (!conn->started)
		return true;
	atomic_fetch_or(&conn->in->revoke_guard.revocations, SHM_REVOKED_FOR_GOOD);
	/* A flag that is raised from now on is only that of an access which fails. */
	conn->access_ended = !weft_shm_is_accessing(base);
	if (conn->access_ended &&
	    (!base->copy_pending || shm_has_helped(conn) || weft_shm_has_ended(conn)))
		return true;
	weft_progress_tick_at(set, weft_now() + WEFT_MILLISECOND);
	return false;
}
