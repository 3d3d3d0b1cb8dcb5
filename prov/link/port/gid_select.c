#include <netinet/in.h>
#include <string.h>
#include "gid_select.h"

#define PKEY_FULL_MEMBER 0x8000

enum weft_gid_scope weft_gid_scope(const union ibv_gid *gid)
{
	static const uint8_t ipv4_link_local[] = { 169, 254 };
	struct in6_addr ip;

	memcpy(&ip, gid->raw, sizeof(ip));
	if (!IN6_IS_ADDR_V4MAPPED(&ip))
		return IN6_IS_ADDR_LINKLOCAL(&ip) ? WEFT_GID_LINK_LOCAL : WEFT_GID_IPV6;
	if (!memcmp(&ip.s6_addr32[3], ipv4_link_local, sizeof(ipv4_link_local)))
		return WEFT_GID_LINK_LOCAL;
	return WEFT_GID_IPV4;
}

/* An address handle has eight bits for the index. */
static bool is_usable(const struct ibv_gid_entry *entry, uint32_t port)
{
	return entry->port_num == port && entry->gid_index <= UINT8_MAX &&
	       (entry->gid.global.subnet_prefix || entry->gid.global.interface_id);
}

/* Higher is better, and 0 is unusable. */
static unsigned int first_score(const struct ibv_gid_entry *entry, const void *argument)
{
	const struct weft_gid_hints *hints = argument;
	unsigned int scope = weft_gid_scope(&entry->gid);
	bool named = entry->ndev_ifindex == hints->ifindex;

	if (!is_usable(entry, hints->port))
		return 0;
	if (hints->index != WEFT_UNSET)
		return entry->gid_index == (uint32_t)hints->index;
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return 1;
	if (!entry->ndev_ifindex)
		return 0;
	return 1 + ((unsigned int)(entry->gid_type == IBV_GID_TYPE_ROCE_V2) << 4 |
		    (unsigned int)(scope != WEFT_GID_LINK_LOCAL) << 3 | (unsigned int)named << 2 |
		    scope);
}

/* Another interface may be on another network, so only the very same address is followed there. */
static unsigned int later_score(const struct ibv_gid_entry *entry, const void *argument)
{
	const struct ibv_gid_entry *former = argument;
	bool same_interface = entry->ndev_ifindex == former->ndev_ifindex;

	if (!is_usable(entry, former->port_num) || entry->gid_type != former->gid_type ||
	    !entry->ndev_ifindex != !former->ndev_ifindex)
		return 0;
	if (!memcmp(entry->gid.raw, former->gid.raw, sizeof(entry->gid.raw)))
		return 3 + same_interface;
	/* A subnet manager may change the prefix. */
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return entry->gid_index == former->gid_index;
	if (!same_interface || !entry->ndev_ifindex)
		return 0;
	return 1 + (weft_gid_scope(&entry->gid) == weft_gid_scope(&former->gid));
}

static const struct ibv_gid_entry *
best_of(const struct ibv_gid_entry *table, size_t count,
	unsigned int (*score_of)(const struct ibv_gid_entry *, const void *), const void *argument)
{
	const struct ibv_gid_entry *best = NULL;
	unsigned int best_score = 0;

	for (size_t i = 0; i < count; i++) {
		unsigned int score = score_of(&table[i], argument);

		if (score > best_score) {
			best = &table[i];
			best_score = score;
		}
	}
	return best;
}

const struct ibv_gid_entry *weft_gid_select(const struct ibv_gid_entry *table, size_t count,
					    const struct weft_gid_hints *hints)
{
	return best_of(table, count, first_score, hints);
}

const struct ibv_gid_entry *weft_gid_find_again(const struct ibv_gid_entry *table, size_t count,
						const struct ibv_gid_entry *former)
{
	return best_of(table, count, later_score, former);
}

const char *weft_gid_kind(const struct ibv_gid_entry *entry)
{
	static const char *const kinds[][WEFT_GID_SCOPES] = {
		{ "RoCE v1, link-local", "RoCE v1, IPv6", "RoCE v1, IPv4" },
		{ "RoCE v2, link-local", "RoCE v2, IPv6", "RoCE v2, IPv4" },
	};

	if (entry->gid_type == IBV_GID_TYPE_IB)
		return "InfiniBand";
	return kinds[entry->gid_type == IBV_GID_TYPE_ROCE_V2][weft_gid_scope(&entry->gid)];
}

const char *weft_gid_reason(const struct ibv_gid_entry *entry, const struct weft_gid_hints *hints)
{
	if (hints->index != WEFT_UNSET)
		return "FI_WEFT_GID_INDEX names it";
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return "it is the port's first";
	if (hints->ifindex && entry->ndev_ifindex == hints->ifindex)
		return "it is the best on FI_WEFT_IFACE";
	return "it is the first of the port's best kind in this network namespace: v2 before v1, then IPv4, IPv6, link-local";
}

int weft_pkey_select(const uint16_t *table, size_t count, int wanted)
{
	int limited = -1;

	for (size_t i = 0; i < count; i++) {
		int base = table[i] & WEFT_PKEY_BASE_MASK;

		if (!base || (wanted != WEFT_UNSET && base != (wanted & WEFT_PKEY_BASE_MASK)))
			continue;
		/* Two limited members cannot talk to each other. */
		if (table[i] & PKEY_FULL_MEMBER)
			return (int)i;
		if (limited < 0)
			limited = (int)i;
	}
	return limited;
}
