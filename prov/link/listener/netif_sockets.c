/*
 * A listener's further sockets, one for each interface, on a port that they share. Each answers on
 * the interface on which it was called. So it works where interfaces share a subnet, whichever of
 * them the routes prefer, and whichever has answered the caller's ARP request.
 */
#include <weft/base/log.h>
#include <weft/base/random.h>
#include "listener_impl.h"

/* A port that is free on one interface may be taken on the next. */
#define PORT_TRIES 8

static int listen_on(const struct weft_netif *netif, uint16_t *port)
{
	static const int on = 1;
	struct weft_name name = netif->address;
	union weft_sockaddr address;
	int err, fd = weft_socket(name.family);

	if (fd < 0)
		return -errno;
	if (weft_netif_bind(netif, fd))
		memset(name.ip, 0, sizeof(name.ip));
	name.port = *port;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (name.family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
	err = bind(fd, &address.any, weft_name_to_sockaddr(&name, &address)) ||
			      listen(fd, INT_MAX) ?
		      -errno :
		      weft_socket_port(fd, port);
	if (!err)
		return fd;
	weft_close(fd);
	return err;
}

static void tell(struct weft_cm_netifs *ways, const struct weft_netif *netif)
{
	ways->all[ways->count++] =
		(struct weft_cm_netif){ weft_name_to_ipv6(&netif->address), netif->speed };
}

/*
 * Whether another port may do. Where sockets cannot be bound to devices, an address that two
 * interfaces share is in use on every port.
 */
static bool port_is_taken(const struct weft_netifs *netifs, unsigned int place, int err)
{
	struct in6_addr ip = weft_name_to_ipv6(&netifs->all[place].address);

	return err == -EADDRINUSE && weft_netifs_find(netifs, &ip) == (int)place;
}

/* An interface that cannot be listened on is left out: its address may be gone, or forbidden. */
static int listen_on_all(struct weft_listener *listener)
{
	struct weft_identity *id = &listener->id;

	for (unsigned int i = 0; i < id->netifs.count; i++) {
		int fd = listen_on(&id->netifs.all[i], &id->ways.port);

		if (weft_is_shortage(fd) || port_is_taken(&id->netifs, i, fd))
			return fd;
		if (fd < 0)
			continue;
		listener->sockets[listener->socket_count++].fd = fd;
		tell(&id->ways, &id->netifs.all[i]);
	}
	return 0;
}

void weft_netif_sockets_close(struct weft_listener *listener)
{
	while (listener->socket_count > 1)
		weft_close(listener->sockets[--listener->socket_count].fd);
	listener->id.ways.count = 0;
	listener->id.ways.port = 0;
}

static int find_port(struct weft_listener *listener)
{
	int err = listen_on_all(listener);

	for (int tries = 1; err == -EADDRINUSE && tries < PORT_TRIES; tries++) {
		weft_netif_sockets_close(listener);
		err = listen_on_all(listener);
	}
	if (err)
		weft_warn(EP_CTRL, "cannot listen on the host's interfaces: %s", fi_strerror(-err));
	return err;
}

/*
 * A name has room for few. The last place goes to the slowest of the likeliest, which is the
 * management network where there is one, and the least likely to fail together with the others.
 */
static void add_to_name(struct weft_name *name, const struct weft_netifs *netifs)
{
	unsigned int count = 0, doubts = 0;

	for (const struct weft_netif *netif = netifs->all; netif < netifs->all + netifs->count;
	     netif++) {
		if (netif->address.family != AF_INET || weft_name_has_ip(&netif->address, name))
			continue;
		if (count < WEFT_NAME_OTHERS) {
			name->others[count++] = netif->address.ipv4;
			doubts = netif->doubts;
		} else if (netif->doubts == doubts) {
			name->others[count - 1] = netif->address.ipv4;
		}
	}
}

int weft_netif_sockets_open(struct weft_listener *listener, const struct weft_listener_attr *attr)
{
	struct weft_identity *id = &listener->id;
	struct weft_name *name = &listener->name;
	int err = weft_netifs_list(name, &id->netifs);

	if (err || !id->netifs.count)
		return err;
	id->ways.token = name->token;
	err = name->token ? 0 : weft_random_id(&id->ways.token);
	if (err)
		return err;
	/* The name's socket serves a host with one interface. */
	if (id->netifs.count == 1) {
		id->ways.port = name->port;
		tell(&id->ways, id->netifs.all);
		return 0;
	}
	id->ways.port = attr->other_port;
	err = find_port(listener);
	if (err || !attr->opaque || !id->ways.port)
		return err;
	name->other_port = id->ways.port;
	if (name->family == AF_INET)
		add_to_name(name, &id->netifs);
	return 0;
}
