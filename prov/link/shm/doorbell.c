/* Getting the attention of a neighbour that is not polling this side's ring. */
#include <sys/socket.h>
#include <rdma/fi_errno.h>
#include <weft/base/limits.h>
#include "shm.h"

/* About what a wake-up would cost this side. */
#define URGENT_SPIN_TIME (3 * WEFT_MICROSECOND)

static void wake(struct shm_conn *conn)
{
	static const char byte;

	/* A socket that is full is readable already, and one that has ended is noticed elsewhere. */
	if (send(conn->socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 &&
	    weft_is_shortage(weft_errno()))
		weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory to wake the peer");
	weft_count(conn->link->link.set->stats, wakeups);
}

static void press_doorbell(struct shm_conn *conn)
{
	struct shm_doorbell *doorbell = conn->doorbell;
	uint32_t word = conn->their_bell / 64;

	atomic_fetch_or(&doorbell->words[word], UINT64_C(1) << conn->their_bell % 64);
	atomic_fetch_or(&doorbell->summary, UINT64_C(1) << word);
}

void weft_shm_hint(struct shm_conn *conn)
{
	if (atomic_load(&conn->out->cold))
		press_doorbell(conn);
}

void weft_shm_ring_doorbell(struct shm_conn *conn)
{
	uint64_t sleeps;

	press_doorbell(conn);
	sleeps = atomic_load(&conn->doorbell->sleeps);
	if (sleeps != conn->woken_for) {
		conn->woken_for = sleeps;
		wake(conn);
	}
}

/*
 * Only a reader that is not polling needs its service thread, which would take a poller's CPU. A
 * thread that has yet to reach the message that it was last woken for reads on to this one.
 */
void weft_shm_notify_urgent(struct shm_conn *conn)
{
	uint64_t deadline = weft_now() + URGENT_SPIN_TIME;

	if ((int32_t)(atomic_load(&conn->out->urgent_seen) - conn->urgent_awaited) < 0)
		return;
	conn->urgent_awaited = conn->slots_written;
	while (weft_now() < deadline) {
		if (atomic_load(&conn->out->urgent_seen) == conn->urgent_awaited)
			return;
	}
	wake(conn);
}
