/*
 * On RoCE, connecting a queue pair waits up to a second for the remote port's MAC address, and the
 * hub's lock would keep every other peer waiting too. So a short-lived thread does it. Nothing else
 * touches the queue pair until that thread has been joined.
 */
#include <weft/base/alloc.h>
#include "rc.h"

/* Enough for a port that the kernel knows, which then costs no further round of the handshake. */
#define FIRST_WAIT_TIME WEFT_MILLISECOND

struct rc_connector {
	pthread_t thread;
	struct weft_nic *nic;
	struct ibv_qp *qp;
	struct weft_qp_address local, remote;
	uint64_t retry_time, deadline;
	atomic_bool abandoned;
	int error; /* the thread's, until it is done */
	atomic_bool done;
};

static void *run(void *argument)
{
	struct rc_connector *connector = argument;

	/* The kernel gives up on a neighbour after a second, so one lost request is enough. */
	do
		connector->error = weft_qp_connect(connector->nic, connector->qp, &connector->local,
						   &connector->remote, connector->retry_time);
	while (connector->error == -FI_ETIMEDOUT && weft_now() < connector->deadline &&
	       !atomic_load(&connector->abandoned));
	atomic_store(&connector->done, true);
	return NULL;
}

static int start(struct rc_conn *conn, const struct weft_qp_address *to)
{
	struct rc_connector *connector = weft_malloc(sizeof(*connector));
	struct rc_link *link = conn->link;
	uint64_t now = weft_now();
	unsigned int rounds = 0;
	int err;

	if (!connector)
		return -FI_ENOMEM;
	*connector = (struct rc_connector){
		.nic = link->nic,
		.qp = conn->qp,
		.local = conn->address,
		.remote = *to,
		.retry_time = weft_rc_retry_time(link),
		.deadline = now + weft_link_timeout(link->link.set) / 2,
	};
	err = weft_thread_start(&connector->thread, run, connector);
	if (err) {
		free(connector);
		return err;
	}
	conn->connector = connector;
	while (!atomic_load(&connector->done) && weft_now() < now + FIRST_WAIT_TIME)
		weft_back_off(&rounds);
	return 0;
}

static int collect(struct rc_conn *conn)
{
	struct rc_connector *connector = conn->connector;
	int err;

	if (!atomic_load(&connector->done))
		return -FI_EAGAIN;
	pthread_join(connector->thread, NULL);
	err = connector->error;
	free(connector);
	conn->connector = NULL;
	return err;
}

int weft_rc_connect(struct rc_conn *conn, const struct weft_qp_address *to)
{
	struct rc_link *link = conn->link;
	int err;

	if (conn->connector)
		return collect(conn);
	if (!link->nic->port.ethernet || !memcmp(to->gid, conn->address.gid, sizeof(to->gid)))
		return weft_qp_connect(link->nic, conn->qp, &conn->address, to,
				       weft_rc_retry_time(link));
	err = start(conn, to);
	return err ? err : collect(conn);
}

bool weft_rc_stop_connecting(struct rc_conn *conn)
{
	if (!conn->connector)
		return true;
	atomic_store(&conn->connector->abandoned, true);
	if (collect(conn) != -FI_EAGAIN)
		return true;
	weft_progress_tick_at(conn->link->link.set, weft_now() + WEFT_MILLISECOND);
	return false;
}
