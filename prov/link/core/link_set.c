/* Opening and closing a hub and its links. */
#include <weft/base/log.h>
#include "link/cm/handshake.h"
#include "link/cm/accept_queue.h"
#include "progress.h"

static const struct weft_link_ops *const all_links[WEFT_LINK_KINDS] = {
	[WEFT_LINK_SELF] = &weft_self_link, [WEFT_LINK_SHM] = &weft_shm_link,
	[WEFT_LINK_RC] = &weft_rc_link,	    [WEFT_LINK_UD] = &weft_ud_link,
	[WEFT_LINK_TCP] = &weft_tcp_link,
};

unsigned int weft_cm_links_to(const struct weft_link_set *set, const struct weft_channel *channel)
{
	unsigned int links = 0;

	for (enum weft_link_kind kind = WEFT_LINK_SELF + 1; kind < WEFT_LINK_KINDS; kind++) {
		if (set->usable & WEFT_LINK_BIT(kind) &&
		    (!all_links[kind]->reaches || all_links[kind]->reaches(&channel->name)))
			links |= WEFT_LINK_BIT(kind);
	}
	/* What it knows of the peer's regions would mean something else to a neighbour. */
	return channel->opened ? links & ~WEFT_LINK_BIT(WEFT_LINK_SHM) : links;
}

int weft_link_get(struct weft_link_set *set, enum weft_link_kind kind, struct weft_link **link)
{
	int err;

	for (unsigned int i = 0; i < set->link_count; i++) {
		*link = set->links[i];
		if ((*link)->ops->kind == kind)
			return 0;
	}
	err = all_links[kind]->open(set, link);
	if (err) {
		weft_warn(EP_CTRL, "the %s link cannot be opened: %s", weft_link_name(kind),
			  fi_strerror(-err));
		if (!weft_is_shortage(err))
			set->usable &= ~WEFT_LINK_BIT(kind);
		return err;
	}
	(*link)->ops = all_links[kind];
	(*link)->set = set;
	set->links[set->link_count++] = *link;
	if (all_links[kind]->flush)
		set->flushing |= WEFT_LINK_BIT(kind);
	return 0;
}

int weft_link_set_open(struct weft_link_set *set, const struct weft_link_set_attr *attr)
{
	int err;

	*set = (struct weft_link_set){
		.lock = attr->lock,
		.events = attr->events,
		.stats = attr->stats,
		.usable = attr->nic ? attr->links : attr->links & ~WEFT_VERBS_LINKS,
		.config.nic = attr->nic,
		.config.single_copy = attr->single_copy,
		.config.timeout = attr->timeout,
		.config.max_qps = attr->max_qps,
		.progress.automatic = attr->background,
		.progress.tick_at = WEFT_NEVER,
		.progress.slow_tick_at = WEFT_NEVER,
	};
	weft_list_init(&set->channels);
	weft_list_init(&set->ending);
	weft_list_init(&set->handshakes);
	weft_list_init(&set->partings);
	weft_list_init(&set->queued_calls);

	err = weft_poller_open(&set->control_fds);
	if (err)
		return err;
	err = weft_poller_open(&set->data_fds);
	if (err)
		goto close_control;
	err = weft_progress_start(set);
	if (err)
		goto close_data;
	return 0;

close_data:
	weft_poller_close(&set->data_fds);
close_control:
	weft_poller_close(&set->control_fds);
	return err;
}

int weft_cm_start(struct weft_link_set *set, struct weft_listener *listener, unsigned int ctx_index)
{
	int err;

	weft_owner_enter(set->lock);
	err = weft_accept_queue_attach(listener, ctx_index, set);
	if (!err) {
		set->listener = listener;
		set->ctx_index = ctx_index;
		atomic_store(&set->started, true);
		weft_progress_tick_soon(set);
	}
	weft_owner_exit(set->lock);
	return err;
}

bool weft_link_set_drained(struct weft_link_set *set)
{
	struct weft_channel *channel, *next;
	bool drained = true;

	weft_list_for_each_safe(channel, next, &set->channels, node) {
		if (channel->opened && !channel->conn->ops->drained(channel->conn))
			drained = false;
	}
	return drained;
}

/* A hub that is closing has no connections left, and may have no links. */
void weft_link_set_revoke_zcopy(struct weft_link_set *set, const void *base, size_t length)
{
	for (unsigned int i = 0; i < set->link_count && !set->closing; i++) {
		if (set->links[i]->ops->zcopy.revoke)
			set->links[i]->ops->zcopy.revoke(set->links[i], base, length);
	}
}

void weft_link_set_send_fin(struct weft_link_set *set)
{
	uint64_t deadline = weft_now() + WEFT_FIN_TIME;
	struct weft_channel *channel, *next;
	unsigned int rounds = 0;

	weft_list_for_each_safe(channel, next, &set->channels, node) {
		if (channel->up && channel->conn->ops->send_fin)
			channel->conn->ops->send_fin(channel->conn);
	}
	while (!weft_link_set_drained(set) && weft_now() < deadline) {
		weft_progress_pass(set);
		weft_back_off(&rounds);
	}
}

void weft_link_set_close(struct weft_link_set *set)
{
	struct weft_handshake *handshake;
	struct weft_channel *channel;
	unsigned int rounds = 0;

	weft_owner_enter(set->lock);
	set->closing = true;
	if (set->listener)
		weft_accept_queue_detach(set->listener, set->ctx_index);
	weft_list_splice(&set->handshakes, &set->queued_calls);
	while ((handshake = weft_list_first(&set->handshakes, struct weft_handshake, node)))
		weft_handshake_end(handshake);
	weft_link_set_send_fin(set);

	while ((channel = weft_list_first(&set->channels, struct weft_channel, node)))
		weft_channel_fail(channel, FI_ECANCELED, "the endpoint was closed");
	while (!weft_list_empty(&set->ending)) {
		weft_progress_pass(set);
		weft_back_off(&rounds);
	}
	weft_cm_check_disconnects(set);
	weft_owner_exit(set->lock);

	weft_task_stop(&set->progress.task);
	for (unsigned int i = 0; i < set->link_count; i++)
		set->links[i]->ops->close(set->links[i]);
	weft_map_clear(&set->by_name);
	weft_map_clear(&set->by_id);
	weft_map_clear(&set->share.holders);
	weft_poller_close(&set->data_fds);
	weft_poller_close(&set->control_fds);
}
