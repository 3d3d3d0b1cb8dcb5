#include "link/host/netif.h"
#include "link/listener/accept_queue.h"
#include "aliases.h"

_Static_assert(WEFT_ALIASES_MAX * sizeof(struct in6_addr) <= WEFT_PRIVATE_DATA_MAX,
	       "they fit the private data");

static void pack(struct weft_private_data *private_data, const struct weft_name *address)
{
	struct in6_addr ip = weft_name_to_ipv6(address);

	memcpy(private_data->bytes + private_data->length, &ip, sizeof(ip));
	private_data->length += sizeof(ip);
}

/* This socket's address comes first, because the other side is known to reach that one. */
int weft_cm_aliases_attach(struct weft_handshake *handshake)
{
	const struct weft_listener *listener = handshake->set->listener;
	const struct weft_identity *id = weft_listener_identity(listener);
	const struct weft_name *name = weft_listener_name(listener);
	struct weft_private_data *data = &handshake->io.private_data;
	struct weft_name source;
	int err;

	if (handshake->set->config.by_request || handshake->channel->is_lane || !id->alias_family ||
	    weft_name_is_opaque(name))
		return 0;
	err = weft_socket_name(handshake->io.fd, WEFT_LOCAL_END, &source);
	if (err)
		return err;
	*data = (struct weft_private_data){ 0 };
	if (id->alias_family == AF_INET6 || source.family == AF_INET)
		pack(data, &source);
	pack(data, name);
	for (int i = 0; i < id->alias_count; i++)
		pack(data, &id->aliases[i]);
	handshake->io.send_data = data;
	handshake->proposal.flags |= WEFT_CM_ALIASES;
	return 0;
}

/* The aliases that came with the last message. False if there are none. */
static bool unpack(const struct weft_cm_io *io, uint16_t port, struct weft_aliases *aliases)
{
	const struct weft_private_data *private_data = &io->private_data;
	struct weft_name *addresses = aliases->addresses;
	const unsigned int flags = WEFT_CM_ALIASES | WEFT_CM_HAS_DATA;
	bool neighbour = false;
	size_t count = 0;

	if ((io->msg.flags & flags) != flags || weft_name_is_opaque(&io->msg.name))
		return false;
	for (size_t i = 0;
	     i < weft_min(private_data->length / sizeof(struct in6_addr), WEFT_ALIASES_MAX); i++) {
		struct sockaddr_in6 address = { .sin6_family = AF_INET6, .sin6_port = port };

		memcpy(&address.sin6_addr, private_data->bytes + i * sizeof(address.sin6_addr),
		       sizeof(address.sin6_addr));
		weft_name_from_sockaddr(&addresses[count], &address);
		if (!weft_name_is_valid(&addresses[count]))
			continue;
		/* From another host, an address that this one has too would lead back here. */
		if (!count)
			neighbour = weft_address_is_local(&addresses[0]);
		if (!count || neighbour || !weft_address_is_local(&addresses[count]))
			count++;
	}
	aliases->count = count;
	aliases->incarnation = (uint32_t)io->msg.incarnation;
	return count;
}

int weft_cm_aliases_choose(struct weft_handshake *handshake)
{
	struct weft_name *name = &handshake->io.msg.name;
	struct weft_aliases aliases;

	if (!unpack(&handshake->io, name->port, &aliases))
		return 0;
	return handshake->set->events->choose_alias(handshake->set, &aliases, name);
}

int weft_cm_aliases_learn(struct weft_handshake *handshake)
{
	const struct weft_name *name = &handshake->channel->name;
	struct weft_aliases aliases;

	if (handshake->set->config.by_request || weft_name_is_opaque(name) ||
	    !unpack(&handshake->io, handshake->io.msg.name.port, &aliases))
		return 0;
	return handshake->set->events->learn_aliases(handshake->set, &aliases, name);
}
