#include <weft/base/alloc.h>
#include "detour.h"
#include "hosts.h"
#include "race.h"
#include "report.h"
#include "rest.h"

#define PROBE_TIME WEFT_SECOND
#define PROBE_PAUSE (500 * WEFT_MILLISECOND)
#define PROBING_MAX 64

/* It stays after the detour has ended, since the next one may have to rest for longer. */
struct detour {
	struct weft_ip *ip;
	struct weft_channel *channel;
	struct weft_race *probe; /* or NULL */
	uint64_t due;		 /* of the probe's start or end; WEFT_NEVER if there is no detour */
	struct weft_ip_rest rest;
	bool slow;
};

static void set_timer(struct detour *detour, uint64_t due)
{
	detour->due = due;
	detour->ip->detours_due = weft_min(detour->ip->detours_due, due);
	weft_progress_tick_at(detour->ip->set, due);
}

static void probe_is_over(struct detour *detour)
{
	detour->probe = NULL;
	detour->ip->detours_probing--;
	set_timer(detour, weft_now() + PROBE_PAUSE);
}

static void stop_probe(struct detour *detour)
{
	if (!detour->probe)
		return;
	weft_race_stop(detour->probe);
	probe_is_over(detour);
}

static bool is_steady(const struct weft_channel *channel)
{
	return channel->up && !channel->handshake && !channel->disconnecting &&
	       !channel->set->closing && weft_channel_link(channel) == WEFT_LINK_TCP;
}

static void probed(void *owner, struct weft_cm_io *winner)
{
	struct detour *detour = owner;
	struct weft_channel *channel = detour->channel;

	probe_is_over(detour);
	if (!winner)
		return;
	weft_host_note_path(detour->ip, channel, winner);
	weft_close(winner->fd);
	if (!is_steady(channel))
		return;
	weft_ip_rest_end(&detour->rest);
	weft_channel_path_ok(channel);
	weft_channel_broken(channel, "a better path works again");
}

static void run_timer(struct detour *detour)
{
	struct weft_ip *ip = detour->ip;

	if (detour->probe) {
		stop_probe(detour);
		return;
	}
	if (ip->detours_probing < PROBING_MAX && is_steady(detour->channel))
		detour->probe = weft_race_start(ip, detour->channel,
						detour->slow ? WEFT_RACE_FAST : WEFT_RACE_NAME,
						probed, detour);
	ip->detours_probing += !!detour->probe;
	set_timer(detour, weft_now() + (detour->probe ? PROBE_TIME : PROBE_PAUSE));
}

void weft_detours_run_timers(struct weft_ip *ip)
{
	uint64_t now = weft_now();
	struct weft_map_slot *slot;

	if (ip->detours_due <= now) {
		ip->detours_due = WEFT_NEVER;
		weft_map_for_each(slot, &ip->detours) {
			struct detour *detour = slot->value;

			if (detour->due <= now)
				run_timer(detour);
			ip->detours_due = weft_min(ip->detours_due, detour->due);
		}
	}
	weft_progress_tick_at(ip->set, ip->detours_due);
}

static struct detour *create(struct weft_ip *ip, struct weft_channel *channel)
{
	struct detour *detour = weft_malloc(sizeof(*detour));

	if (!detour || weft_map_put(&ip->detours, channel->id, detour)) {
		free(detour);
		return NULL;
	}
	*detour = (struct detour){ .ip = ip, .channel = channel };
	return detour;
}

void weft_detour_begin(struct weft_ip *ip, struct weft_channel *channel, bool slow)
{
	struct detour *detour = weft_map_get(&ip->detours, channel->id) ?: create(ip, channel);
	uint64_t due;

	if (!detour)
		return;
	detour->slow = slow;
	/* The other side may have led the last detour, so this one's rest may not have grown. */
	due = weft_ip_rest_begin(&detour->rest);
	set_timer(detour, weft_max(due, weft_ip_rests_until(ip, channel, ip->netifs->own)));
}

void weft_detour_end(struct weft_ip *ip, struct weft_channel *channel)
{
	struct detour *detour = weft_map_get(&ip->detours, channel->id);

	if (!detour)
		return;
	stop_probe(detour);
	detour->due = WEFT_NEVER;
}

void weft_detour_forget(struct weft_ip *ip, struct weft_channel *channel)
{
	weft_detour_end(ip, channel);
	free(weft_map_remove(&ip->detours, channel->id));
}
