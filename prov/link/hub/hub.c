/* Opening and closing a hub and its links. */
#include <weft/base/log.h>
#include "handshake.h"
#include "lanes.h"
#include "progress.h"

static const struct weft_link_ops *const all_links[WEFT_LINK_KINDS] = {
	[WEFT_LINK_SELF] = &weft_self_link, [WEFT_LINK_SHM] = &weft_shm_link,
	[WEFT_LINK_RC] = &weft_rc_link,	    [WEFT_LINK_UD] = &weft_ud_link,
	[WEFT_LINK_TCP] = &weft_tcp_link,
};

unsigned int weft_hub_links_to(const struct weft_hub *hub, const struct weft_channel *channel)
{
	unsigned int links = 0;

	for (enum weft_link_kind kind = WEFT_LINK_SELF + 1; kind < WEFT_LINK_KINDS; kind++) {
		if (hub->usable & WEFT_LINK_BIT(kind) &&
		    (!all_links[kind]->reaches || all_links[kind]->reaches(&channel->name)))
			links |= WEFT_LINK_BIT(kind);
	}
	/* What it knows of the peer's regions would mean something else to a neighbour. */
	return channel->opened ? links & ~WEFT_LINK_BIT(WEFT_LINK_SHM) : links;
}

int weft_hub_link(struct weft_hub *hub, enum weft_link_kind kind, struct weft_link **link)
{
	int err;

	for (unsigned int i = 0; i < hub->link_count; i++) {
		*link = hub->links[i];
		if ((*link)->ops->kind == kind)
			return 0;
	}
	err = all_links[kind]->open(hub, link);
	if (err) {
		weft_warn(EP_CTRL, "the %s link cannot be opened: %s", weft_link_name(kind),
			  fi_strerror(-err));
		if (!weft_is_shortage(err))
			hub->usable &= ~WEFT_LINK_BIT(kind);
		return err;
	}
	(*link)->ops = all_links[kind];
	(*link)->hub = hub;
	hub->links[hub->link_count++] = *link;
	if (all_links[kind]->flush)
		hub->flushing |= WEFT_LINK_BIT(kind);
	return 0;
}

int weft_hub_open(struct weft_hub *hub, const struct weft_hub_attr *attr)
{
	int err;

	*hub = (struct weft_hub){
		.lock = attr->lock,
		.events = attr->events,
		.stats = attr->stats,
		.usable = attr->nic ? attr->links : attr->links & ~WEFT_VERBS_LINKS,
		.nic = attr->nic,
		.single_copy = attr->single_copy,
		.timeout = attr->timeout,
		.max_qps = attr->max_qps,
		.background = attr->background,
		.reminder = WEFT_NEVER,
		.review_at = WEFT_NEVER,
	};
	weft_list_init(&hub->channels);
	weft_list_init(&hub->ending);
	weft_list_init(&hub->handshakes);
	weft_list_init(&hub->partings);
	weft_list_init(&hub->queued_calls);

	err = weft_poller_open(&hub->control);
	if (err)
		return err;
	err = weft_poller_open(&hub->data);
	if (err)
		goto close_control;
	err = weft_progress_start(hub);
	if (err)
		goto close_data;
	return 0;

close_data:
	weft_poller_close(&hub->data);
close_control:
	weft_poller_close(&hub->control);
	return err;
}

int weft_hub_start(struct weft_hub *hub, struct weft_listener *listener, unsigned int lane)
{
	int err;

	weft_lock(hub->lock);
	err = weft_lane_attach(listener, lane, hub);
	if (!err) {
		hub->listener = listener;
		hub->lane = lane;
		atomic_store(&hub->started, true);
		weft_hub_alert(hub);
	}
	weft_unlock(hub->lock);
	return err;
}

bool weft_hub_drained(struct weft_hub *hub)
{
	struct weft_channel *channel, *next;
	bool drained = true;

	weft_list_for_each_safe(channel, next, &hub->channels, node) {
		if (channel->opened && !channel->conn->ops->drained(channel->conn))
			drained = false;
	}
	return drained;
}

/* A hub that is closing has no connections left, and may have no links. */
void weft_hub_reclaim(struct weft_hub *hub, const void *base, size_t length)
{
	for (unsigned int i = 0; i < hub->link_count && !hub->closing; i++) {
		if (hub->links[i]->ops->give_back)
			hub->links[i]->ops->give_back(hub->links[i], base, length);
	}
}

void weft_hub_say_farewell(struct weft_hub *hub)
{
	uint64_t deadline = weft_now() + WEFT_FAREWELL_TIME;
	struct weft_channel *channel, *next;
	unsigned int rounds = 0;

	weft_list_for_each_safe(channel, next, &hub->channels, node) {
		if (channel->up && channel->conn->ops->farewell)
			channel->conn->ops->farewell(channel->conn);
	}
	while (!weft_hub_drained(hub) && weft_now() < deadline) {
		weft_hub_pass(hub);
		weft_back_off(&rounds);
	}
}

void weft_hub_close(struct weft_hub *hub)
{
	struct weft_handshake *handshake;
	struct weft_channel *channel;
	unsigned int rounds = 0;

	weft_lock(hub->lock);
	hub->closing = true;
	if (hub->listener)
		weft_lane_detach(hub->listener, hub->lane);
	weft_list_splice(&hub->handshakes, &hub->queued_calls);
	while ((handshake = weft_list_first(&hub->handshakes, struct weft_handshake, node)))
		weft_handshake_end(handshake);
	weft_hub_say_farewell(hub);

	while ((channel = weft_list_first(&hub->channels, struct weft_channel, node)))
		weft_channel_fail(channel, FI_ECANCELED, "the endpoint was closed");
	while (!weft_list_empty(&hub->ending)) {
		weft_hub_pass(hub);
		weft_back_off(&rounds);
	}
	weft_hub_review_partings(hub);
	weft_unlock(hub->lock);

	weft_task_stop(&hub->task);
	for (unsigned int i = 0; i < hub->link_count; i++)
		hub->links[i]->ops->close(hub->links[i]);
	weft_map_clear(&hub->by_name);
	weft_map_clear(&hub->by_id);
	weft_map_clear(&hub->share.holders);
	weft_poller_close(&hub->data);
	weft_poller_close(&hub->control);
}
