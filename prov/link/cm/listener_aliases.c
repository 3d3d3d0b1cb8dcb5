/*
 * An endpoint that listens on all addresses, and whose name is a socket address, may be known by any of
 * them. So its first offer encloses them, and its answer to one.
 */
#include "link/host/netif.h"
#include "listener.h"

_Static_assert(WEFT_ALIASES_MAX * sizeof(struct in6_addr) <= WEFT_PRIVATE_DATA_MAX,
	       "they fit a parcel");

static void pack(struct weft_private_data *private_data, const struct weft_name *address)
{
	struct in6_addr ip = weft_name_to_ipv6(address);

	memcpy(private_data->bytes + private_data->length, &ip, sizeof(ip));
	private_data->length += sizeof(ip);
}

/* Room stays for the address of each call, and for the name's. */
int weft_aliases_list(struct weft_listener *listener, int family)
{
	struct weft_name addresses[WEFT_ALIASES_MAX - 2];
	int count = weft_host_addresses(family, addresses, ARRAY_SIZE(addresses));

	listener->wildcard = family;
	for (int i = 0; i < count; i++)
		pack(&listener->aliases, &addresses[i]);
	return count < 0 ? count : 0;
}

/* The address of this call comes first: the listener is known to reach that one. */
int weft_aliases_enclose(struct weft_handshake *handshake)
{
	const struct weft_listener *listener = handshake->set->listener;
	struct weft_private_data *private_data = &handshake->talk.private_data;
	struct weft_name source;
	int err;

	if (handshake->set->config.by_request || !listener->wildcard ||
	    weft_name_is_opaque(&listener->name))
		return 0;
	err = weft_socket_name(handshake->talk.fd, WEFT_NEAR_END, &source);
	if (err)
		return err;
	*private_data = (struct weft_private_data){ 0 };
	if (listener->wildcard == AF_INET6 || source.family == AF_INET)
		pack(private_data, &source);
	pack(private_data, &listener->name);
	memcpy(private_data->bytes + private_data->length, listener->aliases.bytes,
	       listener->aliases.length);
	private_data->length += listener->aliases.length;
	handshake->talk.enclosure = private_data;
	handshake->proposal.flags |= WEFT_STEP_ALIASES;
	return 0;
}

static bool is_here(const struct weft_name *address)
{
	return weft_shm_link.reaches(address);
}

/* Those that the step enclosed. False if there are none. */
static bool unpack(const struct weft_talk *talk, uint16_t port, struct weft_aliases *aliases)
{
	const struct weft_private_data *private_data = &talk->private_data;
	struct weft_name *addresses = aliases->addresses;
	const unsigned int flags = WEFT_STEP_ALIASES | WEFT_STEP_ENCLOSES;
	bool neighbour = false;
	size_t count = 0;

	if ((talk->step.flags & flags) != flags || weft_name_is_opaque(&talk->step.name))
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
			neighbour = is_here(&addresses[0]);
		if (!count || neighbour || !is_here(&addresses[count]))
			count++;
	}
	aliases->count = count;
	aliases->incarnation = (uint32_t)talk->step.incarnation;
	return count;
}

int weft_aliases_choose(struct weft_handshake *handshake)
{
	struct weft_name *name = &handshake->talk.step.name;
	struct weft_aliases aliases;

	if (!unpack(&handshake->talk, name->port, &aliases))
		return 0;
	return handshake->set->events->choose_alias(handshake->set, &aliases, name);
}

int weft_aliases_hear(struct weft_handshake *handshake)
{
	const struct weft_name *name = &handshake->channel->name;
	struct weft_aliases aliases;

	if (handshake->set->config.by_request || weft_name_is_opaque(name) ||
	    !unpack(&handshake->talk, handshake->talk.step.name.port, &aliases))
		return 0;
	return handshake->set->events->learn_aliases(handshake->set, &aliases, name);
}
