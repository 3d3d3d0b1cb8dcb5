/* A listener's socket and name. */
#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "link/host/netif.h"
#include "listener_impl.h"

const struct weft_name *weft_listener_name(const struct weft_listener *listener)
{
	return &listener->name;
}

const struct weft_secret *weft_listener_secret(const struct weft_listener *listener)
{
	return &listener->secret;
}

const struct weft_identity *weft_listener_identity(const struct weft_listener *listener)
{
	return &listener->id;
}

static int cannot(const char *verb, const struct weft_name *address)
{
	char text[WEFT_NAME_TEXT_MAX];
	int err = errno;

	weft_warn(EP_CTRL, "cannot %s %s: %s", verb, weft_name_text(address, text),
		  fi_strerror(err));
	return -err;
}

static int open_bound(struct weft_name *name, const char *verb)
{
	static const int on = 1, off;
	union weft_sockaddr address;
	socklen_t length = weft_name_to_sockaddr(name, &address);
	int err, fd = weft_socket(name->family);

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (name->family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	if (!bind(fd, &address.any, length) && !weft_socket_port(fd, &name->port))
		return fd;
	err = cannot(verb, name);
	weft_close(fd);
	return err;
}

int weft_address_reserve(struct weft_name *address)
{
	return open_bound(address, "call from");
}

static int open_socket(struct weft_listener *listener, const struct weft_listener_attr *attr)
{
	struct weft_identity *id = &listener->id;
	struct weft_name bound = attr->bind;
	int fd = open_bound(&bound, "listen on");

	if (fd < 0)
		return fd;
	listener->sockets[listener->socket_count++].fd = fd;
	listener->name = weft_name_is_wildcard(&bound) ? attr->advertise : bound;
	listener->name.port = bound.port;
	if (!weft_name_is_wildcard(&bound) || attr->opaque || !attr->ctx_count)
		return 0;
	id->alias_family = bound.family;
	id->alias_count = weft_host_addresses(bound.family, id->aliases, ARRAY_SIZE(id->aliases));
	return id->alias_count < 0 ? id->alias_count : 0;
}

static int choose_identity(struct weft_listener *listener, bool opaque)
{
	int err = weft_random_id(&listener->id.incarnation);

	listener->name.incarnation = opaque ? listener->id.incarnation : 0;
	listener->name.token = 0;
	return err || !opaque ? err : weft_random_id(&listener->name.token);
}

/* Its own incarnation stays, so that peers tell it from the one that had the name before. */
void weft_listener_assume(struct weft_listener *listener, const struct weft_name *name)
{
	if (!weft_name_has_address(&listener->name, name))
		return;
	weft_lock(&listener->socket_lock);
	listener->name = *name;
	if (listener->id.ways.token && name->token)
		listener->id.ways.token = name->token;
	weft_unlock(&listener->socket_lock);
}

static int create(const struct weft_listener_attr *attr, struct weft_listener **created)
{
	struct weft_listener *listener;
	int err;

	if (attr->key_length > WEFT_KEY_MAX || attr->ctx_count > WEFT_CONTEXTS_MAX)
		return -FI_EINVAL;
	listener =
		weft_calloc(1, sizeof(*listener) + attr->ctx_count * sizeof(listener->queues[0]));
	if (!listener)
		return -FI_ENOMEM;
	listener->secret.length = attr->key_length;
	if (attr->key_length)
		memcpy(listener->secret.bytes, attr->key, attr->key_length);
	listener->id.ctx_count = attr->ctx_count;
	listener->unconfined = attr->unconfined;
	for (unsigned int i = 0; i < attr->ctx_count; i++)
		weft_list_init(&listener->queues[i].clients);

	err = open_socket(listener, attr) ?: choose_identity(listener, attr->opaque);
	if (!err && attr->unconfined && attr->ctx_count)
		err = weft_netif_sockets_open(listener, attr);
	if (err)
		weft_listener_close(listener);
	else
		*created = listener;
	return err;
}

static int open_backlog(struct weft_listener *listener)
{
	return listen(listener->sockets->fd, INT_MAX) ? cannot("listen on", &listener->name) : 0;
}

int weft_listener_listen(struct weft_listener *listener, unsigned int links)
{
	int err = open_backlog(listener);

	atomic_fetch_or(&listener->links, links);
	if (!err)
		err = weft_auth_start(listener);
	listener->listening = !err;
	return err;
}

int weft_listener_set_secret(struct weft_listener *listener, const struct weft_secret *secret)
{
	listener->secret = *secret;
	return weft_listener_listen(listener, 0);
}

int weft_listener_open(const struct weft_listener_attr *attr, struct weft_listener **opened)
{
	struct weft_listener *listener;
	int err = attr->ctx_count ? create(attr, &listener) : -FI_EINVAL;

	if (err)
		return err;
	err = attr->key_later ? open_backlog(listener) : weft_listener_listen(listener, 0);
	if (err)
		weft_listener_close(listener);
	else
		*opened = listener;
	return err;
}

int weft_listener_open_passive(const struct weft_listener_attr *attr,
			       struct weft_conn_handler *conn_handler,
			       struct weft_listener **opened)
{
	int err = create(attr, opened);

	if (!err)
		(*opened)->conn_handler = conn_handler;
	return err;
}

void weft_listener_close(struct weft_listener *listener)
{
	if (listener->listening)
		weft_auth_stop(listener);
	for (unsigned int i = 0; i < listener->id.ctx_count; i++)
		weft_accept_queue_detach(listener, i);
	weft_netif_sockets_close(listener);
	if (listener->socket_count)
		weft_close(listener->sockets->fd);
	explicit_bzero(&listener->secret, sizeof(listener->secret));
	free(listener);
}
