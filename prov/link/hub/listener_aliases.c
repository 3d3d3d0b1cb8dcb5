/*
 * An endpoint that listens on all addresses, and whose name is a socket address, may be known by any of
 * them. So its first offer encloses them, and the listener chooses.
 */
#include <weft/base/aliases.h>
#include "link/interface.h"
#include "listening.h"

_Static_assert(WEFT_ALIASES_MAX * sizeof(struct in6_addr) <= WEFT_PARCEL_MAX, "they fit a parcel");

static void pack(struct weft_parcel *parcel, const struct weft_name *address)
{
	struct in6_addr ip = weft_name_to_ipv6(address);

	memcpy(parcel->bytes + parcel->length, &ip, sizeof(ip));
	parcel->length += sizeof(ip);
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
	const struct weft_listener *listener = handshake->hub->listener;
	struct weft_parcel *parcel = &handshake->talk.parcel;
	struct weft_name source;
	int err;

	if (!listener->wildcard || weft_name_is_opaque(&listener->name))
		return 0;
	err = weft_socket_name(handshake->talk.fd, WEFT_NEAR_END, &source);
	if (err)
		return err;
	*parcel = (struct weft_parcel){ 0 };
	if (listener->wildcard == AF_INET6 || source.family == AF_INET)
		pack(parcel, &source);
	pack(parcel, &listener->name);
	memcpy(parcel->bytes + parcel->length, listener->aliases.bytes, listener->aliases.length);
	parcel->length += listener->aliases.length;
	handshake->talk.enclosure = parcel;
	handshake->proposal.flags |= WEFT_STEP_ALIASES;
	return 0;
}

static bool is_here(const struct weft_name *address)
{
	return weft_shm_link.reaches(address);
}

void weft_aliases_choose(struct weft_handshake *handshake)
{
	const struct weft_parcel *parcel = &handshake->talk.parcel;
	struct weft_step *offer = &handshake->talk.step;
	struct weft_name addresses[WEFT_ALIASES_MAX];
	struct weft_hub *hub = handshake->hub;
	bool neighbour = false;
	size_t count = 0;

	if (!(offer->flags & WEFT_STEP_ALIASES) || weft_name_is_opaque(&offer->name))
		return;
	for (size_t i = 0; i < weft_min(parcel->length / sizeof(struct in6_addr), WEFT_ALIASES_MAX);
	     i++) {
		struct sockaddr_in6 address = { .sin6_family = AF_INET6,
						.sin6_port = offer->name.port };

		memcpy(&address.sin6_addr, parcel->bytes + i * sizeof(address.sin6_addr),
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
	if (count)
		hub->events->recognise(hub, addresses, count, &offer->name);
}
