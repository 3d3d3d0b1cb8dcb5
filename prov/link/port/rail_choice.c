/* Which of a host's ports a domain takes as its further rails, and what for. */
#include <string.h>
#include <weft/link/rails.h>

static bool is_same_card(const struct weft_resource *a, const struct weft_resource *b)
{
	const struct fi_pci_attr *one = &a->info.bus.attr.pci, *other = &b->info.bus.attr.pci;

	if (a->info.bus.bus_type != FI_BUS_PCI || b->info.bus.bus_type != FI_BUS_PCI)
		return !strcmp(a->device, b->device);
	return one->domain_id == other->domain_id && one->bus_id == other->bus_id &&
	       one->device_id == other->device_id;
}

/* Nodes of one socket are at most a fifth farther than a node is from itself; sockets, twice as far. */
static bool is_farther(const struct weft_resource *port, const struct weft_resource *own)
{
	return own->numa_distance > 0 && port->numa_distance > own->numa_distance * 3 / 2;
}

/* NULL if it should carry pieces of large transfers. */
static const char *why_only_spare(const struct weft_resource *port, const struct weft_resource *own)
{
	if (port->info.speed < own->info.speed / 2)
		return "it has less than half the speed of the domain's port";
	if (is_farther(port, own))
		return "it is farther from this CPU than the domain's port";
	if (port->info.link_local && !own->info.link_local)
		return "it has only a link-local GID";
	return NULL;
}

/* Lower is better. Two ports of one card share its bus, and fail together. */
static unsigned int rank(const struct weft_resource *port, const struct weft_rail *rails,
			 unsigned int count)
{
	unsigned int siblings = 0;

	if (port->obstacle.reason)
		return UINT_MAX;
	for (unsigned int i = 0; i < count; i++) {
		if (!strcmp(port->name, rails[i].resource.name))
			return UINT_MAX;
		siblings += is_same_card(port, &rails[i].resource);
	}
	return siblings + (why_only_spare(port, &rails->resource) ? WEFT_RAILS_MAX : 0);
}

/* Among equals, the ports after the domain's own come first, so that a host's ranks spread. */
static const struct weft_resource *next_port(const struct weft_resource *resources, size_t count,
					     size_t own, const struct weft_rail *rails,
					     unsigned int chosen)
{
	const struct weft_resource *best = NULL;
	unsigned int best_rank = UINT_MAX;

	for (size_t i = 1; i < count; i++) {
		const struct weft_resource *port =
			&resources[resources[own].place ? i - (i <= own) : (own + i) % count];
		unsigned int port_rank = rank(port, rails, chosen);

		if (port_rank < best_rank) {
			best = port;
			best_rank = port_rank;
		}
	}
	return best;
}

unsigned int weft_rails_choose(const struct weft_resource *resources, size_t count, size_t own,
			       struct weft_rail rails[WEFT_RAILS_MAX])
{
	const struct weft_resource *port;
	unsigned int chosen = 1;

	if (!resources[own].device[0])
		return 0;
	rails[WEFT_HOME_RAIL] = (struct weft_rail){ .resource = resources[own],
						    .stripes = true,
						    .reason = "it is the domain's own port" };
	while (chosen < WEFT_RAILS_MAX &&
	       (port = next_port(resources, count, own, rails, chosen))) {
		const char *spare = why_only_spare(port, &resources[own]);

		rails[chosen++] = (struct weft_rail){
			.resource = *port,
			.stripes = !spare,
			.reason = spare ?: "it is about as fast and as near as the domain's port",
		};
	}
	return chosen;
}
