#include <weft/base/alloc.h>
#include "link/verbs/qp.h"
#include "link/verbs/resolver.h"
#include "connector.h"
#include "link/rc/keepalive.h"

/* Enough for a port that the kernel knows, which then costs no further round of the handshake. */
#define FIRST_WAIT_TIME WEFT_MILLISECOND

struct rc_connector {
	struct weft_resolver resolver;
	struct weft_nic *nic;
	struct ibv_qp *qp;
	struct weft_qp_address local, remote;
	uint64_t retry_time;
	uint32_t tclass;
};

static int connect_qp(struct weft_resolver *resolver)
{
	struct rc_connector *connector = weft_container(resolver, struct rc_connector, resolver);

	return weft_qp_to_rts(connector->nic, connector->qp, &connector->local, &connector->remote,
			      connector->retry_time, connector->tclass);
}

static int start(struct rc_conn *conn, const struct weft_qp_address *to)
{
	struct rc_connector *connector = weft_malloc(sizeof(*connector));
	const struct weft_channel *channel = conn->conn.channel;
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
		.tclass = link->link.set->tclass,
	};
	/* Only first contact has the time for more than one try, and may not come round again. */
	err = weft_resolver_start(
		&connector->resolver, connect_qp,
		channel->opened || channel->trial ? 0 : weft_link_timeout(link->link.set) / 2);
	if (err) {
		free(connector);
		return err;
	}
	conn->connector = connector;
	while (!weft_resolver_is_done(&connector->resolver) && weft_now() < now + FIRST_WAIT_TIME)
		weft_back_off(&rounds);
	return 0;
}

static int collect(struct rc_conn *conn)
{
	struct rc_connector *connector = conn->connector;
	int err;

	if (!weft_resolver_is_done(&connector->resolver))
		return -FI_EAGAIN;
	err = weft_resolver_join(&connector->resolver);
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
		return weft_qp_to_rts(link->nic, conn->qp, &conn->address, to,
				      weft_rc_retry_time(link), link->link.set->tclass);
	err = start(conn, to);
	return err ? err : collect(conn);
}

bool weft_rc_stop_connecting(struct rc_conn *conn)
{
	if (!conn->connector)
		return true;
	weft_resolver_cancel(&conn->connector->resolver);
	if (collect(conn) != -FI_EAGAIN)
		return true;
	weft_progress_tick_at(conn->link->link.set, weft_now() + WEFT_MILLISECOND);
	return false;
}
