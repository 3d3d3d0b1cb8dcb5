#include <weft/base/limits.h>
#include "link/host/route.h"
#include "dial.h"

static int greet(struct weft_dial *dial)
{
	struct weft_link_set *set = dial->set;
	int fd = dial->io.fd, err = 0;

	if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &(socklen_t){ sizeof(err) }))
		return weft_errno();
	if (err)
		return -err;
	weft_cm_socket_tune(fd, set->config.timeout);
	dial->connected = true;
	return weft_poller_change(&set->control_fds, fd, EPOLLIN, &dial->watch) ?:
		       weft_cm_io_start(&dial->io, weft_listener_secret(set->listener), dial->token,
					0);
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_dial *dial = weft_container(watch, struct weft_dial, watch);
	int err = dial->connected ? 0 : greet(dial);

	if (!err && !dial->io.got_hello)
		err = weft_cm_io_recv_hello(&dial->io);
	if (!err)
		err = weft_cm_io_recv_proof(&dial->io);
	if (err != -FI_EAGAIN)
		dial->done(dial, err);
}

static bool has_route(const struct weft_ip_paths *paths, struct weft_ip_path path)
{
	const struct weft_netif *netif = &paths->ip->netifs->all[path.local];
	struct in6_addr from = weft_name_to_ipv6(&netif->address);

	return weft_ip_path_is_on_link(paths, path) ||
	       weft_route_exists(netif->index, &from, &paths->ways.all[path.remote].ip);
}

/* Rules for source routing go by the address. Where there are none, only the device decides. */
static int call_from(int fd, const struct weft_netif *netif)
{
	static const int on = 1;
	union weft_sockaddr address;

	weft_netif_bind(netif, fd);
	setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
	return bind(fd, &address.any, weft_name_to_sockaddr(&netif->address, &address));
}

int weft_dial_start(struct weft_dial *dial, const struct weft_ip_paths *paths,
		    const struct weft_ip_path *path, const struct weft_name *name)
{
	struct weft_name to =
		path ? weft_name_from_ipv6(&paths->ways.all[path->remote].ip, paths->ways.port) :
		       *name;
	union weft_sockaddr address;
	socklen_t length = weft_name_to_sockaddr(&to, &address);
	int fd, err;

	if (path && !has_route(paths, *path))
		return -FI_ENETUNREACH;
	fd = weft_socket(to.family);
	if (fd < 0)
		return -errno;
	dial->watch.ready = socket_ready;
	dial->set = paths->ip->set;
	dial->token = paths->ways.token;
	dial->connected = false;
	dial->io = (struct weft_cm_io){ .fd = fd, .role = WEFT_CLIENT, .with_proof = true };
	if ((path && call_from(fd, &paths->ip->netifs->all[path->local])) ||
	    (connect(fd, &address.any, length) && errno != EINPROGRESS && errno != EINTR))
		err = weft_errno();
	else
		err = weft_poller_add(&dial->set->control_fds, fd, EPOLLOUT, &dial->watch);
	if (err)
		weft_close(fd);
	return err;
}

int weft_dial_take(struct weft_dial *dial)
{
	int fd = dial->io.fd;

	weft_poller_remove(&dial->set->control_fds, fd, &dial->watch);
	dial->io.fd = -1;
	return fd;
}

void weft_dial_stop(struct weft_dial *dial)
{
	if (dial->io.fd >= 0)
		weft_close(weft_dial_take(dial));
}
