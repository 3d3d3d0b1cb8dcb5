/* Following this host's interfaces, and which of them each channel on tcp uses. */
#include "link/host/route.h"
#include "detour.h"
#include "ip.h"
#include "paths.h"
#include "race.h"
#include "report.h"
#include "subflows.h"

_Static_assert(WEFT_NETIFS_MAX <= WEFT_TRAFFIC_NETIFS, "each interface has its traffic");

static bool can_fail_over(const struct weft_ip *ip, const struct weft_channel *channel)
{
	const struct weft_host *host = weft_host_get(ip, channel);

	return host && !host->is_local && weft_host_has_ways(ip, channel);
}

/* With no other path, a socket may as well wait for its interface. */
static bool has_other_path(const struct weft_ip *ip, const struct weft_channel *channel)
{
	struct weft_ip_path found[WEFT_NETIFS_MAX];
	struct weft_ip_paths paths;

	if (!weft_host_has_ways(ip, channel))
		return false;
	weft_ip_paths_get(ip, channel, &paths);
	for (unsigned int local = 0; local < ip->netifs->count && !paths.is_local; local++) {
		if (weft_ip_paths_from(&paths, local, found))
			return true;
	}
	return false;
}

bool weft_ip_has_lost(const struct weft_ip *ip, const struct weft_channel *channel, int fd)
{
	int local = weft_ip_local_end(ip, fd);

	return local >= 0 && ip->down & 1U << local && has_other_path(ip, channel);
}

static void report_losses(struct weft_ip *ip, struct weft_channel *channel, unsigned int netifs)
{
	for (; netifs; netifs &= netifs - 1)
		weft_ip_report_loss(ip, channel, (unsigned int)__builtin_ctz(netifs));
}

static void leave(struct weft_ip *ip, unsigned int netifs)
{
	struct weft_channel *channel, *next;

	weft_list_for_each_safe(channel, next, &ip->set->channels, node) {
		if (!(channel->netifs_used & netifs) || (channel->handshake && !channel->up) ||
		    !has_other_path(ip, channel))
			continue;
		/* The loss of the only one is told when the next connection has come. */
		if (__builtin_popcount(channel->netifs_used) > 1)
			report_losses(ip, channel, channel->netifs_used & netifs);
		channel->netifs_used = 0;
		/* This is no sign of a path that keeps breaking. */
		weft_channel_path_ok(channel);
		weft_channel_broken(channel, "its interface has gone down");
	}
}

static void netifs_changed(struct weft_watch *watch, uint32_t events)
{
	struct weft_ip *ip = weft_container(watch, struct weft_ip, watch);
	unsigned int was_down = ip->down;

	weft_netif_events_drain(ip->events);
	ip->down = weft_netifs_down(ip->netifs);
	if (!(ip->down & ~was_down))
		return;
	ip->has_news = true;
	weft_progress_tick_soon(ip->set);
	leave(ip, ip->down & ~was_down);
}

/* The old interface is left for a better one, or else because it has failed. */
static void report_move(struct weft_ip *ip, struct weft_channel *channel, unsigned int to,
			bool detour)
{
	const struct weft_netif *all = ip->netifs->all;
	unsigned int from = channel->netif - 1U;
	bool better = channel->on_detour && (!detour || all[to].speed > all[from].speed);

	if (!better && (to != from || detour != channel->on_detour))
		weft_ip_report_loss(ip, channel, from);
	if (!detour || to != from)
		weft_ip_report_return(ip, channel, to);
}

static bool is_slow(const struct weft_ip *ip, const struct weft_channel *channel)
{
	const struct weft_host *host = weft_host_get(ip, channel);
	struct weft_ip_paths paths;

	weft_ip_paths_get(ip, channel, &paths);
	return host->has_detour && !weft_ip_path_is_fast(&paths, host->detour);
}

void weft_ip_connected(struct weft_ip *ip, struct weft_channel *channel,
		       const struct weft_cm_io *io)
{
	bool on_tcp = can_fail_over(ip, channel) && weft_channel_link(channel) == WEFT_LINK_TCP;
	int local = on_tcp ? weft_ip_local_end(ip, io->fd) : -1;

	if (channel->host && io->role == WEFT_CLIENT)
		weft_host_note_path(ip, channel, io);
	weft_detour_end(ip, channel);
	weft_subflows_restart(ip, channel);
	if (channel->netif && local >= 0)
		report_move(ip, channel, (unsigned int)local, io->with_proof);
	channel->netif = (uint8_t)(local + 1);
	channel->netifs_used = local >= 0 ? 1U << local : 0;
	channel->on_detour = on_tcp && io->with_proof;
	if (channel->on_detour && io->role == WEFT_CLIENT)
		weft_detour_begin(ip, channel, is_slow(ip, channel));
}

void weft_ip_forget(struct weft_ip *ip, struct weft_channel *channel)
{
	weft_detour_forget(ip, channel);
	weft_subflows_forget(ip, channel);
	weft_ip_report_forget(ip, channel);
	weft_host_forget(ip, channel);
}

void weft_ip_tick(struct weft_ip *ip)
{
	ip->has_news = false;
	weft_detours_run_timers(ip);
	weft_races_run_timers(ip);
	weft_subflows_run_timers(ip);
}

int weft_ip_open(struct weft_ip *ip, struct weft_link_set *set,
		 const struct weft_listener *listener)
{
	*ip = (struct weft_ip){ .set = set,
				.netifs = &weft_listener_identity(listener)->netifs,
				.events = -1,
				.watch.ready = netifs_changed,
				.detours_due = WEFT_NEVER,
				.plans_due = WEFT_NEVER };
	weft_list_init(&ip->races);
	for (unsigned int i = 0; i < ip->netifs->count; i++)
		memcpy(set->traffic.netifs[i].name, ip->netifs->all[i].name, IF_NAMESIZE);
	if (ip->netifs->count < 2)
		return 0;
	/* Where a sandbox forbids this, an interface that is down is only silent. */
	ip->events = weft_netif_events_open();
	if (ip->events < 0)
		return weft_is_shortage(ip->events) ? ip->events : 0;
	ip->down = weft_netifs_down(ip->netifs);
	return weft_poller_add(&set->control_fds, ip->events, EPOLLIN, &ip->watch);
}

void weft_ip_close(struct weft_ip *ip)
{
	if (ip->events >= 0) {
		weft_poller_remove(&ip->set->control_fds, ip->events, &ip->watch);
		weft_close(ip->events);
	}
	weft_map_clear(&ip->detours);
	weft_map_clear(&ip->plans);
	weft_map_clear(&ip->rests);
	weft_map_clear(&ip->hosts);
	weft_map_clear(&ip->hosts_by_number);
}
