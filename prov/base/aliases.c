#include <weft/base/aliases.h>
#include <weft/base/alloc.h>

/* Past this many addresses, all are forgotten. */
#define ADDRESSES_MAX (1 << 20)

struct endpoint {
	struct weft_name name;
	size_t count; /* of its addresses; the map points here from each */
	uint64_t ids[];
};

/* An endpoint on all addresses has the whole of 127/8. */
static uint64_t id_of(const struct weft_name *address)
{
	struct weft_name usual = *address;

	if (weft_name_is_ipv4_loopback(address))
		memcpy(usual.ip, &(uint32_t){ htonl(INADDR_LOOPBACK) }, sizeof(uint32_t));
	return weft_name_id(&usual);
}

const struct weft_name *weft_aliases_resolve(const struct weft_aliases *aliases,
					     const struct weft_name *address)
{
	const struct endpoint *endpoint = aliases->by_id.count && !weft_name_is_opaque(address) ?
						  weft_map_get(&aliases->by_id, id_of(address)) :
						  NULL;

	return endpoint ? &endpoint->name : address;
}

/* An address that two endpoints claim, such as that of every host's docker0, stays with the first. */
void weft_aliases_add(struct weft_aliases *aliases, const struct weft_name *name,
		      const struct weft_name *addresses, size_t count)
{
	struct endpoint *endpoint = weft_malloc(sizeof(*endpoint) + count * sizeof(uint64_t));

	if (!endpoint)
		return;
	if (aliases->by_id.count > ADDRESSES_MAX)
		weft_aliases_clear(aliases);
	*endpoint = (struct endpoint){ .name = *name };
	for (size_t i = 0; i < count; i++) {
		uint64_t id = id_of(&addresses[i]);

		if (!weft_map_get(&aliases->by_id, id) &&
		    !weft_map_put(&aliases->by_id, id, endpoint))
			endpoint->ids[endpoint->count++] = id;
	}
	if (!endpoint->count)
		free(endpoint);
}

void weft_aliases_remove(struct weft_aliases *aliases, const struct weft_name *address)
{
	struct endpoint *endpoint = weft_map_get(&aliases->by_id, id_of(address));

	for (size_t i = 0; endpoint && i < endpoint->count; i++)
		weft_map_remove(&aliases->by_id, endpoint->ids[i]);
	free(endpoint);
}

void weft_aliases_clear(struct weft_aliases *aliases)
{
	struct weft_map_slot *slot;

	weft_map_for_each(slot, &aliases->by_id) {
		struct endpoint *endpoint = slot->value;

		if (!--endpoint->count)
			free(endpoint);
	}
	weft_map_clear(&aliases->by_id);
}
