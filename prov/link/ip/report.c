#include <weft/base/file.h>
#include "report.h"

/* A bit for each interface whose loss has been told, so that a process tells each change once. */
static _Atomic uint64_t told;

static uint64_t bit_of(const struct weft_netif *netif)
{
	return UINT64_C(1) << netif->index % 64;
}

void weft_ip_report_loss(const struct weft_ip *ip, struct weft_channel *channel, unsigned int local)
{
	const struct weft_netif *netif = &ip->netifs->all[local];
	char text[WEFT_NAME_TEXT_MAX];

	if (channel->netifs_lost & 1U << local)
		return;
	channel->netifs_lost |= 1U << local;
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

	if (!(channel->netifs_lost & 1U << local))
		return;
	channel->netifs_lost &= ~(1U << local);
	weft_count(ip->set->stats, rails_restored);
	if (atomic_fetch_and(&told, ~bit_of(netif)) & bit_of(netif))
		weft_print_stderr("tcp uses %s again", netif->name);
}
