/*
 * Touching a neighbour's memory. A visitor raises its flag and then looks at the owner's count of
 * revocations; the owner raises the count and then waits for the flag to fall. So one of them always
 * sees the other, and the owner needs no answer from a neighbour that is not running.
 */
#include <poll.h>
#include "shm.h"

bool weft_shm_enter(struct weft_conn *base, uint64_t withdrawals)
{
	struct shm_ring *out = shm_conn_of(base)->out;

	atomic_store(&out->visiting, true);
	if (likely(atomic_load(&out->revocations) == withdrawals))
		return true;
	weft_shm_leave(base);
	return false;
}

void weft_shm_leave(struct weft_conn *base)
{
	atomic_store_explicit(&shm_conn_of(base)->out->visiting, false, memory_order_release);
}

/* The socket closes only when all of the neighbour's threads have ended, or at an exec. */
bool weft_shm_has_ended(const struct shm_conn *conn)
{
	struct pollfd socket = { .fd = conn->socket, .events = POLLRDHUP };

	return poll(&socket, 1, 0) == 1;
}

static bool is_visited(const struct shm_conn *conn)
{
	return atomic_load(&conn->in->visiting) && !weft_shm_has_ended(conn);
}

void weft_shm_revoke(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);
	unsigned int rounds = 0;

	/* A caller may have been told of a region over the link that it offered first. */
	if (!conn->in)
		return;
	atomic_fetch_add(&conn->in->revocations, 1);
	while (is_visited(conn))
		weft_back_off(&rounds);
}

bool weft_shm_quiesce(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);
	struct weft_hub *hub = conn->link->link.hub;

	if (!conn->started)
		return true;
	atomic_fetch_or(&conn->in->revocations, SHM_REVOKED_FOR_GOOD);
	if (!is_visited(conn))
		return true;
	weft_hub_remind(hub, weft_now() + WEFT_MILLISECOND);
	return false;
}
