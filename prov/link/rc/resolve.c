/*
 * On RoCE, connecting a queue pair waits up to a second for the remote port's MAC address, and the
 * hub's lock would keep every other peer waiting too. So an address handle is made first, on another
 * thread. It is never sent with: it leaves the address in the kernel's neighbour table.
 */
#include "rc.h"

/* The kernel may lose a neighbour again, so a handle vouches for it only this long. */
#define ROUTE_TIME WEFT_SECOND

void weft_rc_open_routes(struct rc_link *link)
{
	weft_verbs_routes_open(&link->routes, link->nic, NULL,
			       weft_hub_patience(link->link.hub) / 2, ROUTE_TIME);
}

void weft_rc_stop_resolving(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;

	if (!conn->route)
		return;
	weft_verbs_route_put(&link->routes, &conn->route);
	weft_rc_expire_routes(link, weft_now());
}

int weft_rc_resolve(struct rc_conn *conn, const struct weft_qp_address *to)
{
	struct rc_link *link = conn->link;
	int err;

	if (!link->nic->port.ethernet || !memcmp(to->gid, conn->address.gid, sizeof(to->gid)))
		return 0;
	err = weft_verbs_route_get(&link->routes, to, &conn->route);
	if (err != -FI_EAGAIN)
		weft_verbs_route_put(&link->routes, &conn->route);
	weft_rc_expire_routes(link, weft_now());
	/* Any other failure is a shortage, which a queue pair may not share, or comes again at once. */
	return err == -FI_EAGAIN || err == -FI_ETIMEDOUT ? err : 0;
}

void weft_rc_expire_routes(struct rc_link *link, uint64_t now)
{
	if (link->routes_expire && link->routes_expire <= now) {
		weft_verbs_routes_sweep(&link->routes, 0);
		link->routes_expire = 0;
	}
	if (weft_list_empty(&link->routes.unused))
		return;
	if (!link->routes_expire)
		link->routes_expire = now + ROUTE_TIME;
	weft_hub_remind(link->link.hub, link->routes_expire);
}
