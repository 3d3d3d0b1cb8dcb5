#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include "report.h"
#include "rest.h"

/* A bit for each interface whose loss has been told, so that a process tells each change once. */
static _Atomic uint64_t told;

static uint64_t bit_of(const struct weft_netif *netif)
{
	return UINT64_C(1) << netif->index % 64;
}

/* One for each interface, or NULL. An interface is lost from the start of its rest until its use. */
static struct weft_ip_rest *get_rests(struct weft_ip *ip, const struct weft_channel *channel)
{
	struct weft_ip_rest *rests = weft_map_get(&ip->rests, channel->id);

	if (rests)
		return rests;
	rests = weft_calloc(ip->netifs->count, sizeof(*rests));
	if (rests && !weft_map_put(&ip->rests, channel->id, rests))
		return rests;
	free(rests);
	return NULL;
}

uint64_t weft_ip_rests_until(const struct weft_ip *ip, const struct weft_channel *channel,
			     unsigned int local)
{
	const struct weft_ip_rest *rests = weft_map_get(&ip->rests, channel->id);

	return rests ? rests[local].until : 0;
}

void weft_ip_report_forget(struct weft_ip *ip, struct weft_channel *channel)
{
	free(weft_map_remove(&ip->rests, channel->id));
}

void weft_ip_report_loss(struct weft_ip *ip, struct weft_channel *channel, unsigned int local)
{
	const struct weft_netif *netif = &ip->netifs->all[local];
	struct weft_ip_rest *rests = get_rests(ip, channel);
	char text[WEFT_NAME_TEXT_MAX];

	if (rests && rests[local].until)
		return;
	if (rests)
		weft_ip_rest_begin(&rests[local]);
	weft_count(ip->set->stats, failovers);
	if (atomic_fetch_or(&told, bit_of(netif)) & bit_of(netif))
		return;
	if (ip->down & 1U << local)
		weft_print_stderr("%s is down; tcp goes on over another interface", netif->name);
	else
		weft_print_stderr("tcp from %s to %s has failed, and goes on over another path",
				  netif->name, weft_name_text(&channel->name, text));
}

void weft_ip_report_return(const struct weft_ip *ip, struct weft_channel *channel,
			   unsigned int local)
{
	const struct weft_netif *netif = &ip->netifs->all[local];
	struct weft_ip_rest *rests = weft_map_get(&ip->rests, channel->id);

	if (!rests || !rests[local].until)
		return;
	weft_ip_rest_end(&rests[local]);
	weft_count(ip->set->stats, rails_restored);
	if (atomic_fetch_and(&told, ~bit_of(netif)) & bit_of(netif))
		weft_print_stderr("tcp uses %s again", netif->name);
}
