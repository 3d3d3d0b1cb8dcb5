/* Opening and closing a link set and its links. */
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "core.h"
#include "dormancy.h"

/* A link that a thread is opening. The last four fields are the thread's until it is done. */
struct weft_link_opening {
	struct weft_list node;
	const struct weft_link_ops *ops;
	unsigned int rail;
	struct weft_link_set *set;
	pthread_t thread;
	struct weft_link *link;
	int error;
	uint64_t ended;
	atomic_bool done;
};

static int open_on_rail(struct weft_link_set *set, const struct weft_link_ops *ops,
			unsigned int rail, struct weft_link **link)
{
	struct weft_nic *nic;

	return weft_rail_open(set->config.rails, rail, &nic) ?: ops->open(set, nic, link);
}

static void *run_open(void *argument)
{
	struct weft_link_opening *opening = argument;

	opening->error = open_on_rail(opening->set, opening->ops, opening->rail, &opening->link);
	opening->ended = weft_now();
	atomic_store(&opening->done, true);
	return NULL;
}

/* Starts it if need be. NULL without a thread. */
static struct weft_link_opening *get_opening(struct weft_link_set *set,
					     const struct weft_link_ops *ops, unsigned int rail)
{
	struct weft_link_opening *opening;

	weft_list_for_each(opening, &set->openings, node) {
		if (opening->ops == ops && opening->rail == rail)
			return opening;
	}
	opening = weft_malloc(sizeof(*opening));
	if (!opening)
		return NULL;
	*opening = (struct weft_link_opening){ .ops = ops, .rail = rail, .set = set };
	if (weft_thread_start(&opening->thread, run_open, opening)) {
		free(opening);
		return NULL;
	}
	weft_list_add_tail(&set->openings, &opening->node);
	return opening;
}

static int end_opening(struct weft_link_opening *opening, struct weft_link **link)
{
	int err;

	pthread_join(opening->thread, NULL);
	err = opening->error;
	*link = opening->link;
	weft_list_remove(&opening->node);
	free(opening);
	return err;
}

/* A verbs link registers megabytes, which would keep the worker's other peers waiting. */
static int open_verbs_link(struct weft_link_set *set, const struct weft_link_ops *ops,
			   unsigned int rail, struct weft_link **link)
{
	struct weft_link_opening *opening = get_opening(set, ops, rail);
	bool old;
	int err;

	/* Without a thread, a pause is still better than a slower link. */
	if (!opening)
		return open_on_rail(set, ops, rail, link);
	if (!atomic_load(&opening->done))
		return -FI_EAGAIN;
	/* The peer that it was for may have gone, a shortage may be over, and a port be back. */
	old = weft_now() > opening->ended + WEFT_SECOND;
	err = end_opening(opening, link);
	return (weft_is_shortage(err) || err == -FI_ENODEV) && old ? -FI_EAGAIN : err;
}

/* Those that no peer has come back for. */
static void close_openings(struct weft_link_set *set)
{
	struct weft_link_opening *opening, *next;

	weft_list_for_each_safe(opening, next, &set->openings, node) {
		const struct weft_link_ops *ops = opening->ops;
		struct weft_link *link;

		if (!end_opening(opening, &link))
			ops->close(link);
	}
}

static void port_changed(struct weft_nic_watch *watch, bool moved)
{
	struct weft_set_rail *rail = weft_container(watch, struct weft_set_rail, watch);
	unsigned int bit = 1U << (rail - rail->set->rails);

	atomic_fetch_or(moved ? &rail->set->ports_moved : &rail->set->ports_changed, bit);
	weft_progress_tick_soon(rail->set);
}

static void watch_port(struct weft_link_set *set, unsigned int index)
{
	struct weft_set_rail *rail = &set->rails[index];

	if (rail->set)
		return;
	rail->set = set;
	rail->watch.changed = port_changed;
	weft_nic_watch(weft_rail_nic(set->config.rails, index), &rail->watch);
}

/* A port that is down may come back, and the others may stand in for a device that has failed. */
static void note_failure(struct weft_link_set *set, enum weft_link_kind kind, unsigned int rail,
			 int err)
{
	weft_warn(EP_CTRL, "the %s link cannot be opened: %s", weft_link_name(kind),
		  fi_strerror(-err));
	if (weft_is_shortage(err) || (err == -FI_ENODEV && set->config.rails->count > 1))
		return;
	if (rail == WEFT_HOME_RAIL)
		set->usable &= ~WEFT_LINK_BIT(kind);
	set->rails[rail].lacks |= WEFT_LINK_BIT(kind);
}

int weft_link_get(struct weft_link_set *set, const struct weft_link_ops *ops, unsigned int rail,
		  struct weft_link **link)
{
	bool verbs = WEFT_LINK_BIT(ops->kind) & WEFT_VERBS_LINKS;
	struct weft_link **slot = set->links;
	int err;

	while (*slot && ((*slot)->ops != ops || (*slot)->rail != rail))
		slot++;
	*link = *slot;
	if (*link)
		return 0;
	if (rail >= (verbs ? set->config.rails->count : 1) ||
	    set->rails[rail].lacks & WEFT_LINK_BIT(ops->kind))
		return -FI_EOPNOTSUPP;
	err = verbs ? open_verbs_link(set, ops, rail, link) : ops->open(set, NULL, link);
	if (err && err != -FI_EAGAIN)
		note_failure(set, ops->kind, rail, err);
	if (err)
		return err;
	(*link)->ops = ops;
	(*link)->set = set;
	(*link)->nic = verbs ? weft_rail_nic(set->config.rails, rail) : NULL;
	(*link)->rail = rail;
	(*link)->bit = 1U << (slot - set->links);
	*slot = *link;
	weft_dormancy_add(set, *link);
	if (ops->flush)
		set->flushing |= (*link)->bit;
	if (verbs)
		watch_port(set, rail);
	return 0;
}

static unsigned int usable_links(const struct weft_link_set_attr *attr)
{
	const struct weft_nic *nic = weft_rail_nic(attr->rails, WEFT_HOME_RAIL);

	if (!nic)
		return attr->links & ~WEFT_VERBS_LINKS;
	return weft_nic_has_ud(nic) ? attr->links : attr->links & ~WEFT_LINK_BIT(WEFT_LINK_UD);
}

int weft_link_set_open(struct weft_link_set *set, const struct weft_link_set_attr *attr)
{
	int err;

	*set = (struct weft_link_set){
		.lock = attr->lock,
		.events = attr->events,
		.stats = attr->stats,
		.usable = usable_links(attr),
		.config.rails = attr->rails,
		.config.single_copy = attr->single_copy,
		.config.timeout = attr->timeout,
		.config.max_qps = attr->max_qps,
		.progress.automatic = attr->background,
		.progress.tick_at = WEFT_NEVER,
		.progress.slow_tick_at = WEFT_NEVER,
	};
	weft_list_init(&set->channels);
	weft_list_init(&set->ending);
	weft_list_init(&set->openings);
	weft_list_init(&set->replaying);

	err = weft_poller_open(&set->control_fds);
	if (err)
		return err;
	err = weft_poller_open(&set->data_fds);
	if (err)
		goto close_control;
	err = weft_progress_open(set);
	if (err)
		goto close_data;
	/* The loopback uses it even without a link. */
	if (weft_rail_nic(attr->rails, WEFT_HOME_RAIL))
		watch_port(set, WEFT_HOME_RAIL);
	return 0;

close_data:
	weft_poller_close(&set->data_fds);
close_control:
	weft_poller_close(&set->control_fds);
	return err;
}

void weft_link_set_traffic(struct weft_link_set *set, struct weft_traffic_table *totals)
{
	*totals = set->traffic;
	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->ops->update_traffic)
			(*link)->ops->update_traffic(*link);
		weft_traffic_merge(&totals->of[(*link)->ops->kind][(*link)->rail],
				   &(*link)->traffic);
	}
}

bool weft_link_set_drained(struct weft_link_set *set)
{
	struct weft_channel *channel, *next;
	bool drained = true;

	weft_list_for_each_safe(channel, next, &set->channels, node) {
		/* A move is over soon, and then the last ACK and the FIN can leave. */
		if (channel->opened && (!weft_channel_drained(channel) || channel->moving))
			drained = false;
	}
	return drained;
}

/* A link set that is closing has no connections left, and may have closed its links. */
void weft_link_set_revoke_zcopy(struct weft_link_set *set, const void *base, size_t length)
{
	for (struct weft_link **link = set->links; !set->closing && *link; link++) {
		if ((*link)->ops->caps & WEFT_CAP_ZCOPY)
			(*link)->ops->zcopy.revoke(*link, base, length);
	}
}

void weft_link_set_send_fin(struct weft_link_set *set)
{
	uint64_t deadline = weft_now() + WEFT_FIN_TIME;
	struct weft_channel *channel, *next;
	unsigned int rounds = 0;

	weft_progress_rouse_rails(set);
	weft_list_for_each_safe(channel, next, &set->channels, node) {
		if (!channel->up)
			continue;
		/* The peer hangs up in answer, and acknowledges nothing more. That is no failure. */
		channel->fin_sent = true;
		if (channel->conn->ops->send_fin)
			channel->conn->ops->send_fin(channel->conn);
	}
	while (!weft_link_set_drained(set) && weft_now() < deadline) {
		weft_progress_pass(set);
		weft_back_off(&rounds);
	}
}

void weft_link_set_close(struct weft_link_set *set)
{
	weft_owner_enter(set->lock);
	set->closing = true;
	weft_progress_rouse_rails(set);
	if (set->cm)
		set->cm_ops->close(set);
	weft_owner_exit(set->lock);

	for (unsigned int rail = 0; rail < WEFT_RAILS_MAX; rail++) {
		if (set->rails[rail].set)
			weft_nic_unwatch(weft_rail_nic(set->config.rails, rail),
					 &set->rails[rail].watch);
	}
	close_openings(set);
	weft_task_stop(&set->progress.task);
	for (struct weft_link **link = set->links; *link; link++) {
		weft_traffic_merge(&set->traffic.of[(*link)->ops->kind][(*link)->rail],
				   &(*link)->traffic);
		(*link)->ops->close(*link);
	}
	weft_map_clear(&set->by_name);
	weft_map_clear(&set->by_id);
	weft_map_clear(&set->replays);
	weft_poller_close(&set->data_fds);
	weft_poller_close(&set->control_fds);
}
