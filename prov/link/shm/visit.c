/*
 * Touching a neighbour's memory. A visitor raises its flag and then looks at the owner's count of
 * revocations; the owner raises the count and then waits for the flag to fall. So one of them always
 * sees the other, and the owner needs no answer from a neighbour that is not running.
 */
#include <poll.h>
#include <weft/base/iov.h>
#include <weft/base/log.h>
#include "shm.h"

/* The kernel moves less than 2 GiB in one call. */
#define COPY_MAX (UINT64_C(1) << 30)

static bool transfer(pid_t pid, const struct iovec *local, size_t count, uint64_t address,
		     size_t length, bool write)
{
	struct iovec remote = { (void *)(uintptr_t)address, length };

	/* A short count means a hole. */
	errno = EFAULT;
	return (write ? process_vm_writev : process_vm_readv)(pid, local, count, &remote, 1, 0) ==
	       (ssize_t)length;
}

/* Ptrace rules, seccomp and PID namespaces may each forbid it, so only trying tells. */
void weft_shm_probe(struct shm_conn *conn, const struct shm_address *theirs)
{
	pid_t pid = conn->conn.pid;
	uint64_t cookie = 0;
	struct iovec local = { &cookie, sizeof(cookie) };

	conn->conn.copies = conn->link->link.hub->single_copy != WEFT_SINGLE_COPY_OFF && pid &&
			    transfer(pid, &local, 1, theirs->probe, sizeof(cookie), false) &&
			    cookie == theirs->cookie;
	if (!conn->conn.copies)
		weft_info(EP_CTRL, "no single copy with process %d: large transfers use the ring",
			  pid);
}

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
static bool has_ended(const struct shm_conn *conn)
{
	struct pollfd socket = { .fd = conn->socket, .events = POLLRDHUP };

	return poll(&socket, 1, 0) == 1;
}

bool weft_shm_copy(struct weft_conn *base, const struct iovec *local, uint64_t address,
		   size_t length, bool write)
{
	/* Its number may be another program's by now. */
	if (has_ended(shm_conn_of(base)))
		return false;
	for (size_t done = 0; done < length; done += COPY_MAX) {
		size_t part = weft_min(length - done, COPY_MAX);
		struct iovec pieces[WEFT_PIECES_MAX];

		if (!transfer(base->pid, pieces, weft_iov_slice(pieces, local, done, part),
			      address + done, part, write)) {
			/* Writing alone may be forbidden, or the neighbour's credentials have changed. */
			base->copies = errno == EFAULT;
			return false;
		}
	}
	weft_count(shm_conn_of(base)->link->link.hub->stats, single_copies);
	return true;
}

static bool is_visited(const struct shm_conn *conn)
{
	return atomic_load(&conn->in->visiting) && !has_ended(conn);
}

void weft_shm_revoke(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);
	unsigned int rounds = 0;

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
