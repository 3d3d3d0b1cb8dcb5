#include <netinet/in.h>
#include <string.h>
#include "link/verbs/choice.h"

#define PKEY_FULL_MEMBER 0x8000

enum reach {
	REACH_LINK_LOCAL,
	REACH_IPV6,
	REACH_IPV4,
	REACHES,
};

static enum reach reach_of(const struct in6_addr *ip)
{
	static const uint8_t ipv4_link_local[] = { 169, 254 };

	if (!IN6_IS_ADDR_V4MAPPED(ip))
		return IN6_IS_ADDR_LINKLOCAL(ip) ? REACH_LINK_LOCAL : REACH_IPV6;
	if (!memcmp(&ip->s6_addr32[3], ipv4_link_local, sizeof(ipv4_link_local)))
		return REACH_LINK_LOCAL;
	return REACH_IPV4;
}

/* Higher is better, and 0 is unusable. */
static unsigned int gid_merit(const struct ibv_gid_entry *entry, const struct weft_gid_wish *wish)
{
	struct in6_addr ip;
	unsigned int rank;

	memcpy(&ip, entry->gid.raw, sizeof(ip));
	/* An address handle has eight bits for the index. */
	if (entry->port_num != wish->port || entry->gid_index > UINT8_MAX ||
	    IN6_IS_ADDR_UNSPECIFIED(&ip))
		return 0;
	if (wish->index != WEFT_UNSET)
		return entry->gid_index == (uint32_t)wish->index;
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return 1;

	rank = reach_of(&ip) + (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? REACHES : 0);
	return 1 + 2 * rank + (wish->ifindex && entry->ndev_ifindex == wish->ifindex);
}

const struct ibv_gid_entry *weft_gid_choose(const struct ibv_gid_entry *table, size_t count,
					    const struct weft_gid_wish *wish)
{
	const struct ibv_gid_entry *best = NULL;
	unsigned int best_merit = 0;

	for (size_t i = 0; i < count; i++) {
		unsigned int merit = gid_merit(&table[i], wish);

		if (merit > best_merit) {
			best = &table[i];
			best_merit = merit;
		}
	}
	return best;
}

const char *weft_gid_kind(const struct ibv_gid_entry *entry)
{
	static const char *const kinds[][REACHES] = {
		{ "RoCE v1, link-local", "RoCE v1, IPv6", "RoCE v1, IPv4" },
		{ "RoCE v2, link-local", "RoCE v2, IPv6", "RoCE v2, IPv4" },
	};
	struct in6_addr ip;

	if (entry->gid_type == IBV_GID_TYPE_IB)
		return "InfiniBand";
	memcpy(&ip, entry->gid.raw, sizeof(ip));
	return kinds[entry->gid_type == IBV_GID_TYPE_ROCE_V2][reach_of(&ip)];
}

const char *weft_gid_reason(const struct ibv_gid_entry *entry, const struct weft_gid_wish *wish)
{
	if (wish->index != WEFT_UNSET)
		return "FI_WEFT_GID_INDEX names it";
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return "it is the port's first";
	if (wish->ifindex && entry->ndev_ifindex == wish->ifindex)
		return "it is of the port's best kind, and on FI_WEFT_IFACE";
	return "it is the first of the port's best kind: v2 before v1, then IPv4, IPv6, link-local";
}

int weft_pkey_choose(const uint16_t *table, size_t count, int wanted)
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
