#include <string.h>
#include <weft/link/link_set.h>
#include "link/host/route.h"
#include "link/verbs/port_watch.h"
#include "pairing.h"

enum {
	VERDICTS = 1 << 14,
	/* On one link in one handshake. Each may cost a time-out. */
	TRIES_MAX = 2 * WEFT_RAILS_MAX,

	/* What speaks for a pair, and against it. */
	SCORE_BASE = 1000,
	FOR_HOME = 500,
	FOR_WORKING = 8,
	FOR_NEAREST = 8,
	FOR_SAME_NAME = 2,
	FOR_STRIPES = 1,
	AGAINST_SUSPECT = 6,
};

enum verdict {
	UNKNOWN,
	WORKS,
	FAILS,
};

/*
 * Each has 32 bits of a hash of two GIDs, and then the second until which the pair counts as failing,
 * or 0 if it works. A verdict that is overwritten costs only another probe.
 */
static _Atomic uint64_t verdicts[VERDICTS];

/* What one choice looks at. */
struct choice {
	const struct weft_link_set *set;
	const struct weft_pairing *pairing;
	struct weft_cm_rails ours;
};

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = weft_hash(hash ^ ((const uint8_t *)bytes)[i]);
	return hash;
}

static struct weft_cm_rail describe(const struct weft_rails *rails, unsigned int index)
{
	const struct weft_resource *port = &rails->rail[index].resource;
	struct weft_nic *nic = weft_rail_nic(rails, index);
	struct weft_cm_rail rail = {
		.sm_lid = port->info.sm_lid,
		.name_hash = (uint16_t)hash_bytes(1, port->name, strlen(port->name)),
		.network = (uint8_t)port->info.network,
		.flags = weft_rail_stripes(rails, index) ? WEFT_CM_RAIL_STRIPES : 0,
	};

	memcpy(rail.gid, &port->info.gid, sizeof(rail.gid));
	if (nic) {
		const struct weft_nic_port now = weft_nic_port_now(nic);

		memcpy(rail.gid, now.gid.raw, sizeof(rail.gid));
		rail.flags |= weft_nic_is_down(nic) ? WEFT_CM_RAIL_DOWN : 0;
	}
	return rail;
}

void weft_pairing_describe(const struct weft_link_set *set, struct weft_cm_rails *rails)
{
	*rails = (struct weft_cm_rails){ .count = (uint8_t)set->config.rails->count };
	for (unsigned int rail = 0; rail < rails->count; rail++)
		rails->rail[rail] = describe(set->config.rails, rail);
}

void weft_pairing_learn(struct weft_pairing *pairing, const struct weft_cm_rails *theirs)
{
	pairing->knows_theirs = true;
	pairing->theirs = *theirs;
	pairing->theirs.count = (uint8_t)weft_min(theirs->count, WEFT_RAILS_MAX);
}

static uint64_t hash_of(const struct weft_cm_rail *local, const struct weft_cm_rail *remote)
{
	return hash_bytes(hash_bytes(1, local->gid, sizeof(local->gid)), remote->gid,
			  sizeof(remote->gid));
}

static enum verdict recall(uint64_t hash)
{
	uint64_t verdict = load_relaxed(&verdicts[hash % VERDICTS]);

	if (verdict >> 32 != hash >> 32)
		return UNKNOWN;
	if (!(uint32_t)verdict)
		return WORKS;
	return weft_now() / WEFT_SECOND < (uint32_t)verdict ? FAILS : UNKNOWN;
}

static void remember(const struct weft_link_set *set, uint64_t hash, bool works)
{
	uint32_t until = (uint32_t)((weft_now() + 2 * set->config.timeout) / WEFT_SECOND + 1);

	store_relaxed(&verdicts[hash % VERDICTS], hash >> 32 << 32 | (works ? 0 : until));
}

static enum verdict verdict_of(const struct choice *choice, struct weft_pair pair)
{
	return recall(hash_of(&choice->ours.rail[pair.local],
			      &choice->pairing->theirs.rail[pair.remote]));
}

static bool has_choice(const struct weft_link_set *set, const struct weft_pairing *pairing)
{
	return set->config.rails->count * pairing->theirs.count > 1;
}

void weft_pairing_note(const struct weft_link_set *set, const struct weft_pairing *pairing,
		       struct weft_pair pair, bool works)
{
	struct weft_cm_rail local;

	if (pair.local >= set->config.rails->count || !has_choice(set, pairing))
		return;
	local = describe(set->config.rails, pair.local);
	remember(set, hash_of(&local, &pairing->theirs.rail[pair.remote]), works);
}

static uint64_t hash_of_host(const struct weft_link_set *set, const struct weft_name *name)
{
	const struct in6_addr *gid = &set->config.rails->rail->resource.info.gid;

	return hash_bytes(hash_bytes(2, gid, sizeof(*gid)), name->ip, sizeof(name->ip));
}

void weft_pairing_note_host(const struct weft_link_set *set, const struct weft_pairing *pairing,
			    const struct weft_name *name)
{
	struct weft_cm_rail local = describe(set->config.rails, WEFT_HOME_RAIL);

	if (recall(hash_of(&local, &pairing->theirs.rail[WEFT_HOME_RAIL])) == FAILS)
		remember(set, hash_of_host(set, name), false);
}

bool weft_pairing_is_wary(const struct weft_link_set *set, const struct weft_name *name)
{
	return set->config.rails->count && recall(hash_of_host(set, name)) == FAILS;
}

static bool is_same_port(const struct weft_cm_rail *a, const struct weft_cm_rail *b)
{
	return !memcmp(a->gid, b->gid, sizeof(a->gid));
}

/* A peer on this host lists this side's ports too. Each of those serves only one end. */
static bool has_two_ends(const struct choice *choice, struct weft_pair pair)
{
	const struct weft_cm_rail *ours = choice->ours.rail, *theirs = choice->pairing->theirs.rail;

	return !is_same_port(&ours[pair.local], &theirs[pair.remote]) &&
	       !is_same_port(&ours[pair.local], &theirs[WEFT_HOME_RAIL]) &&
	       !is_same_port(&ours[WEFT_HOME_RAIL], &theirs[pair.remote]);
}

static bool is_taken(uint64_t pairs, unsigned int local)
{
	return (uint8_t)(pairs >> local * WEFT_RAILS_MAX) == UINT8_MAX;
}

/* On one host, a port that this side sends from is no further port for the peer to receive on. */
static bool suits_lane(const struct choice *choice, struct weft_pair pair)
{
	const struct weft_cm_rail *ours = choice->ours.rail;
	const struct weft_cm_rail *remote = &choice->pairing->theirs.rail[pair.remote];

	for (unsigned int rail = 0; rail < choice->ours.count; rail++) {
		if (is_taken(choice->pairing->taken, rail) && is_same_port(&ours[rail], remote))
			return false;
	}
	return ours[pair.local].flags & remote->flags & WEFT_CM_RAIL_STRIPES &&
	       !(choice->pairing->taken & WEFT_PAIR_BIT(pair));
}

static bool has_further(const struct weft_cm_rails *rails, const struct weft_cm_rails *other)
{
	for (size_t i = WEFT_HOME_RAIL + 1; i < weft_min(rails->count, WEFT_RAILS_MAX); i++) {
		if (rails->rail[i].flags & WEFT_CM_RAIL_STRIPES &&
		    !is_same_port(&rails->rail[i], &other->rail[WEFT_HOME_RAIL]))
			return true;
	}
	return false;
}

/* Between two ends on one port, no cable is the bound. */
bool weft_pairing_may_stripe(const struct weft_cm_rails *ours, const struct weft_cm_rails *theirs)
{
	return has_further(ours, theirs) && has_further(theirs, ours) &&
	       !is_same_port(&ours->rail[WEFT_HOME_RAIL], &theirs->rail[WEFT_HOME_RAIL]);
}

bool weft_pairing_has_free_rail(const struct weft_link_set *set, uint64_t taken)
{
	for (unsigned int rail = 0; rail < set->config.rails->count; rail++) {
		if (!is_taken(taken, rail) && weft_rail_stripes(set->config.rails, rail))
			return true;
	}
	return false;
}

static bool may_reach(const struct weft_cm_rail *local, const struct weft_cm_rail *remote)
{
	return !((local->flags | remote->flags) & WEFT_CM_RAIL_DOWN) &&
	       local->network == remote->network &&
	       (local->network != WEFT_INFINIBAND ||
		!memcmp(local->gid, remote->gid, sizeof(local->gid) / 2));
}

/* Netmasks are not known, so a longer common prefix stands for the same subnet. */
static unsigned int nearness(const struct weft_cm_rail *local, const struct weft_cm_rail *remote)
{
	size_t i = 0;

	if (!may_reach(local, remote) || is_same_port(local, remote))
		return 0;
	if (local->network == WEFT_INFINIBAND)
		return 1 + (local->sm_lid == remote->sm_lid);
	while (local->gid[i] == remote->gid[i])
		i++;
	return (unsigned int)(i * CHAR_BIT) +
	       (unsigned int)__builtin_clz(local->gid[i] ^ remote->gid[i]);
}

/* Whether neither of the two has a nearer port on the other side. */
static bool is_nearest(const struct choice *choice, struct weft_pair pair)
{
	const struct weft_cm_rails *ours = &choice->ours, *theirs = &choice->pairing->theirs;
	const struct weft_cm_rail *local = &ours->rail[pair.local];
	const struct weft_cm_rail *remote = &theirs->rail[pair.remote];
	unsigned int near = nearness(local, remote);
	bool nearest = true;

	for (unsigned int i = 0; i < ours->count; i++)
		nearest &= nearness(&ours->rail[i], remote) <= near;
	for (unsigned int i = 0; i < theirs->count; i++)
		nearest &= nearness(local, &theirs->rail[i]) <= near;
	return nearest;
}

/* How many pairs that have failed share a rail with it. Either of their ends may be at fault. */
static unsigned int suspects(const struct weft_pairing *pairing, struct weft_pair pair)
{
	return (unsigned int)__builtin_popcountll((pairing->tried | pairing->barred) &
						  weft_pairs_sharing(pair));
}

/* 0 if it is not worth a try. */
static unsigned int score(const struct choice *choice, struct weft_pair pair)
{
	const struct weft_cm_rail *local = &choice->ours.rail[pair.local];
	const struct weft_cm_rail *remote = &choice->pairing->theirs.rail[pair.remote];
	enum verdict verdict = verdict_of(choice, pair);

	if (!may_reach(local, remote) || verdict == FAILS ||
	    (choice->pairing->taken && !suits_lane(choice, pair)))
		return 0;
	if (weft_pair_equals(pair, WEFT_HOME_PAIR))
		return SCORE_BASE + FOR_HOME;
	if (!has_two_ends(choice, pair))
		return 0;
	return SCORE_BASE + (verdict == WORKS ? FOR_WORKING : 0) +
	       (is_nearest(choice, pair) ? FOR_NEAREST : 0) +
	       (local->name_hash == remote->name_hash ? FOR_SAME_NAME : 0) +
	       (local->flags & remote->flags & WEFT_CM_RAIL_STRIPES ? FOR_STRIPES : 0) -
	       AGAINST_SUSPECT * suspects(choice->pairing, pair);
}

/* Asking the kernel costs microseconds, and a probe seconds. */
static bool has_route(const struct choice *choice, struct weft_pair pair)
{
	const struct weft_port_info *port =
		&choice->set->config.rails->rail[pair.local].resource.info;
	struct in6_addr from, to;

	if (port->network == WEFT_INFINIBAND || !port->ifindex || verdict_of(choice, pair) == WORKS)
		return true;
	memcpy(&from, choice->ours.rail[pair.local].gid, sizeof(from));
	memcpy(&to, choice->pairing->theirs.rail[pair.remote].gid, sizeof(to));
	return weft_route_exists(port->ifindex, &from, &to);
}

static bool find_best(const struct choice *choice, uint64_t excluded, struct weft_pair *best)
{
	unsigned int most = 0;
	struct weft_pair pair;

	for (pair.local = 0; pair.local < choice->ours.count; pair.local++) {
		for (pair.remote = 0; pair.remote < choice->pairing->theirs.count; pair.remote++) {
			unsigned int points =
				excluded & WEFT_PAIR_BIT(pair) ? 0 : score(choice, pair);

			if (points > most && has_route(choice, pair)) {
				most = points;
				*best = pair;
			}
		}
	}
	return most;
}

bool weft_pairing_next(const struct weft_link_set *set, const struct weft_pairing *pairing,
		       struct weft_pair *pair)
{
	struct choice choice = { .set = set, .pairing = pairing };

	weft_pairing_describe(set, &choice.ours);
	return __builtin_popcountll(pairing->tried) < TRIES_MAX &&
	       find_best(&choice, pairing->tried | pairing->barred, pair);
}

bool weft_pairing_lacks_route(const struct weft_link_set *set, const struct weft_pairing *pairing,
			      struct weft_pair pair)
{
	struct choice choice = { .set = set, .pairing = pairing };
	struct weft_pair other;

	if (!has_choice(set, pairing) || pair.local >= set->config.rails->count)
		return false;
	weft_pairing_describe(set, &choice.ours);
	return !has_route(&choice, pair) && find_best(&choice, WEFT_PAIR_BIT(pair), &other);
}

bool weft_pairing_knows_better(const struct weft_link_set *set, const struct weft_pairing *pairing,
			       struct weft_pair pair)
{
	struct choice choice = { .set = set, .pairing = pairing };
	struct weft_pair other;

	if (!has_choice(set, pairing))
		return false;
	weft_pairing_describe(set, &choice.ours);
	return verdict_of(&choice, pair) == FAILS &&
	       find_best(&choice, pairing->tried | pairing->barred, &other) &&
	       verdict_of(&choice, other) == WORKS;
}
