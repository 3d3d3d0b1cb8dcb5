#include <netinet/in.h>
#include <string.h>
#include "gid_select.h"

#define PKEY_FULL_MEMBER 0x8000

enum scope {
	SCOPE_LINK_LOCAL,
	SCOPE_IPV6,
	SCOPE_IPV4,
	SCOPES,
};

static enum scope scope_of(const struct in6_addr *ip)
{
	static const uint8_t ipv4_link_local[] = { 169, 254 };

	if (!IN6_IS_ADDR_V4MAPPED(ip))
		return IN6_IS_ADDR_LINKLOCAL(ip) ? SCOPE_LINK_LOCAL : SCOPE_IPV6;
	if (!memcmp(&ip->s6_addr32[3], ipv4_link_local, sizeof(ipv4_link_local)))
		return SCOPE_LINK_LOCAL;
	return SCOPE_IPV4;
}

/* Higher is better, and 0 is unusable. */
static unsigned int gid_score(const struct ibv_gid_entry *entry, const struct weft_gid_hints *hints)
{
	struct in6_addr ip;
	unsigned int rank;

	memcpy(&ip, entry->gid.raw, sizeof(ip));
	/* An address handle has eight bits for the index. */
	if (entry->port_num != hints->port || entry->gid_index > UINT8_MAX ||
	    IN6_IS_ADDR_UNSPECIFIED(&ip))
		return 0;
	if (hints->index != WEFT_UNSET)
		return entry->gid_index == (uint32_t)hints->index;
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return 1;

	rank = scope_of(&ip) + (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? SCOPES : 0);
	return 1 + 2 * rank + (hints->ifindex && entry->ndev_ifindex == hints->ifindex);
}

const struct ibv_gid_entry *weft_gid_select(const struct ibv_gid_entry *table, size_t count,
					    const struct weft_gid_hints *hints)
{
	const struct ibv_gid_entry *best = NULL;
	unsigned int best_score = 0;

	for (size_t i = 0; i < count; i++) {
		unsigned int score = gid_score(&table[i], hints);

		if (score > best_score) {
			best = &table[i];
			best_score = score;
		}
	}
	return best;
}

const char *weft_gid_kind(const struct ibv_gid_entry *entry)
{
	static const char *const kinds[][SCOPES] = {
		{ "RoCE v1, link-local", "RoCE v1, IPv6", "RoCE v1, IPv4" },
		{ "RoCE v2, link-local", "RoCE v2, IPv6", "RoCE v2, IPv4" },
	};
	struct in6_addr ip;

	if (entry->gid_type == IBV_GID_TYPE_IB)
		return "InfiniBand";
	memcpy(&ip, entry->gid.raw, sizeof(ip));
	return kinds[entry->gid_type == IBV_GID_TYPE_ROCE_V2][scope_of(&ip)];
}

const char *weft_gid_reason(const struct ibv_gid_entry *entry, const struct weft_gid_hints *hints)
{
	if (hints->index != WEFT_UNSET)
		return "FI_WEFT_GID_INDEX names it";
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return "it is the port's first";
	if (hints->ifindex && entry->ndev_ifindex == hints->ifindex)
		return "it is of the port's best kind, and on FI_WEFT_IFACE";
	return "it is the first of the port's best kind: v2 before v1, then IPv4, IPv6, link-local";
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
