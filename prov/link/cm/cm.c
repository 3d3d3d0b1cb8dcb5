/* The connection manager's entries: from the worker, from event queues and from the core. */
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "link/ip/subflows.h"
#include "accept.h"
#include "conn.h"
#include "connect.h"
#include "failover.h"
#include "port_events.h"
#include "qp_budget.h"

enum {
	/* Clients accepted in one hold of the lock. Each may cost a queue pair, which takes a millisecond. */
	ACCEPT_BATCH = 16,
	/* A path that keeps breaking before it carries anything is given up. */
	RECONNECTS_MAX = 3,
};

static bool is_own_name(const struct weft_link_set *set, const struct weft_name *name)
{
	return !memcmp(name, weft_listener_name(set->listener), sizeof(*name));
}

static struct weft_channel *connect_to(struct weft_link_set *set, const struct weft_name *name,
				       unsigned int ctx_index)
{
	struct weft_channel *channel = weft_channel_create(set, name, ctx_index);
	int err, no_socket = -1;

	if (!channel)
		return NULL;
	err = weft_channel_list(channel);
	if (!err && ctx_index == set->cm->ctx_index && is_own_name(set, name) &&
	    set->usable & WEFT_LINK_BIT(WEFT_LINK_SELF)) {
		channel->negotiation = WEFT_LINK_AGREED;
		err = weft_channel_use(channel, WEFT_LINK_SELF, WEFT_HOME_PAIR);
		if (!err)
			weft_channel_start(channel, &no_socket, &(struct weft_change){ 0 });
	} else if (!err) {
		weft_connect(channel);
	}
	if (err)
		weft_channel_fail(channel, -err, "could not make a connection");
	return channel;
}

struct weft_channel *weft_cm_connect(struct weft_link_set *set, const struct weft_name *name,
				     unsigned int ctx_index)
{
	struct weft_channel *channel = weft_channel_find(set, weft_name_id(name), ctx_index);

	if (!channel)
		return connect_to(set, name, ctx_index);
	if (channel->handshake && channel->handshake->probe_only) {
		channel->handshake->probe_only = false;
		channel->handshake->outdated = true;
	}
	return channel;
}

void weft_cm_probe(struct weft_link_set *set, const struct weft_name *name)
{
	struct weft_channel *channel;

	if (is_own_name(set, name))
		return;
	channel = connect_to(set, name, 0);
	if (channel && channel->handshake)
		channel->handshake->probe_only = true;
}

struct weft_channel *weft_cm_new_channel(struct weft_link_set *set, const struct weft_name *name)
{
	return weft_channel_create(set, name, 0);
}

static bool is_stranded(const struct weft_channel *channel)
{
	const struct weft_link_set *set = channel->set;

	return channel->opened && weft_is_verbs(channel->link) &&
	       weft_nic_has_failed(weft_rail_nic(set->config.rails, channel->local_rail)) &&
	       !weft_failover_has_way(set, set->usable);
}

static void reconnect(struct weft_channel *channel, const char *cause)
{
	char text[WEFT_NAME_TEXT_MAX];

	if (channel->handshake && !channel->handshake->migrating) {
		channel->handshake->conn_broke = true;
		return;
	}
	/* This side was ending it anyway, and has nothing left to send. */
	if (channel->set->closing || channel->fin_sent) {
		weft_channel_fail(channel, FI_ECANCELED, cause);
		return;
	}
	if (is_stranded(channel)) {
		weft_channel_fail(channel, FI_EIO, "the device has failed");
		return;
	}
	if (++channel->reconnects > RECONNECTS_MAX) {
		weft_channel_fail(channel, FI_EHOSTUNREACH, cause);
		return;
	}
	/* Its last chance is another route. */
	channel->silent |= channel->reconnects == RECONNECTS_MAX;
	weft_info(EP_CTRL, "reconnecting to %s: %s", weft_name_text(&channel->name, text), cause);
	weft_connect(channel);
}

static void accept_clients(struct weft_link_set *set)
{
	for (int i = 0; i < ACCEPT_BATCH; i++) {
		struct weft_incoming *client =
			weft_accept_queue_pop(set->listener, set->cm->ctx_index);

		if (!client)
			return;
		if (client->io.msg.kind == WEFT_CM_SUBFLOW)
			weft_subflows_accept(&set->cm->ip, client);
		else
			weft_accept_incoming(set, client);
	}
	weft_progress_tick_soon(set);
}

static void tick(struct weft_link_set *set)
{
	struct weft_channel *migrant;
	enum weft_link_kind to;

	weft_port_events_tick(set);
	weft_poller_dispatch(&set->control_fds);
	accept_clients(set);
	weft_handshakes_run_timers(set);
	migrant = weft_qp_budget_review(set, &to);
	if (migrant)
		weft_connect_to_migrate(migrant, to);
	weft_failover_tick(set, weft_connect_to_try);
	weft_cm_check_disconnects(set);
	weft_connect_start_queued(set);
	weft_ip_tick(&set->cm->ip);
}

static void step_handshakes(struct weft_link_set *set)
{
	if (!set->cm)
		return;
	weft_poller_dispatch(&set->control_fds);
	weft_connect_start_queued(set);
	/* What the handshakes began may need a pass that no descriptor will announce. */
	weft_progress_wake(set);
}

static void try_progress(struct weft_link_set *set)
{
	unsigned int polls = weft_busy_poll_note(&set->progress.busy_poll);

	store_relaxed(&set->progress.polled, true);
	if (!weft_outsider_try_enter(set->lock))
		return;
	/* Without a handshake, the control descriptors can only tell that a neighbour has ended. */
	if (set->progress.handshakes || polls % WEFT_BUSY_POLL_POLLS == 0)
		step_handshakes(set);
	weft_progress_poll_locked(set);
	weft_outsider_exit(set->lock);
}

void weft_cm_progress(struct weft_link_set *set, enum weft_cm_poll mode)
{
	if (mode == WEFT_CM_TRY) {
		try_progress(set);
	} else if (mode == WEFT_CM_FINISH) {
		weft_outsider_enter(set->lock);
		if (set->progress.handshakes)
			step_handshakes(set);
		weft_outsider_exit(set->lock);
	} else if (weft_busy_poll_leave(&set->progress.busy_poll)) {
		weft_progress_tick_soon(set);
	}
}

static unsigned int reap(struct weft_link_set *set)
{
	struct weft_channel *channel, *next;
	unsigned int reaped = 0;

	weft_list_for_each_safe(channel, next, &set->ending, node) {
		if (channel->handshake)
			weft_handshake_end(channel->handshake);
		reaped += weft_channel_try_free(channel);
	}
	return reaped;
}

static void close_cm(struct weft_link_set *set)
{
	struct weft_handshake *handshake;
	struct weft_channel *channel;
	struct weft_cm *cm = set->cm;
	unsigned int rounds = 0;

	weft_accept_queue_detach(set->listener, cm->ctx_index);
	weft_list_splice(&cm->handshakes, &cm->queued);
	while ((handshake = weft_list_first(&cm->handshakes, struct weft_handshake, node)))
		weft_handshake_end(handshake);
	weft_link_set_send_fin(set);

	while ((channel = weft_list_first(&set->channels, struct weft_channel, node)))
		weft_channel_fail(channel, FI_ECANCELED, "the endpoint was closed");
	while (!weft_list_empty(&set->ending)) {
		weft_progress_pass(set);
		weft_back_off(&rounds);
	}
	weft_cm_check_disconnects(set);
	weft_map_clear(&cm->budget.holders);
	weft_ip_close(&cm->ip);
	weft_map_clear(&cm->detours.by_id);
	free(cm);
	set->cm = NULL;
}

static void ask_for_subflows(struct weft_channel *channel)
{
	weft_subflows_ask(&channel->set->cm->ip, channel);
}

static const struct weft_cm_ops cm_ops = {
	.tick = tick,
	.reconnect = reconnect,
	.ask_for_qp = weft_qp_budget_ask,
	.ask_for_subflows = ask_for_subflows,
	.reap = reap,
	.close = close_cm,
};

int weft_cm_start(struct weft_link_set *set, struct weft_listener *listener, unsigned int ctx_index)
{
	struct weft_cm *cm = weft_calloc(1, sizeof(*cm));
	int err;

	if (!cm)
		return -FI_ENOMEM;
	cm->ctx_index = ctx_index;
	weft_list_init(&cm->handshakes);
	weft_list_init(&cm->queued);
	weft_list_init(&cm->disconnects);
	weft_list_init(&cm->detours.all);

	weft_owner_enter(set->lock);
	err = weft_ip_open(&cm->ip, set, listener) ?:
		      weft_accept_queue_attach(listener, ctx_index, set);
	if (err) {
		weft_ip_close(&cm->ip);
		free(cm);
	} else {
		set->listener = listener;
		set->cm_ops = &cm_ops;
		set->cm = cm;
		weft_progress_start(set);
	}
	weft_owner_exit(set->lock);
	return err;
}
