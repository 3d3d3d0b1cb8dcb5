/* Opening and closing a link set and its links. */
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "core.h"

/* A link that a thread is opening. The last four fields are the thread's until it is done. */
struct weft_link_opening {
	const struct weft_link_ops *ops;
	struct weft_link_set *set;
	pthread_t thread;
	struct weft_link *link;
	int error;
	uint64_t ended;
	atomic_bool done;
};

static void *run_open(void *argument)
{
	struct weft_link_opening *opening = argument;

	opening->error = opening->ops->open(opening->set, &opening->link);
	opening->ended = weft_now();
	atomic_store(&opening->done, true);
	return NULL;
}

static int start_opening(struct weft_link_set *set, const struct weft_link_ops *ops)
{
	struct weft_link_opening *opening = weft_malloc(sizeof(*opening));
	int err;

	if (!opening)
		return -FI_ENOMEM;
	*opening = (struct weft_link_opening){ .ops = ops, .set = set };
	err = weft_thread_start(&opening->thread, run_open, opening);
	if (err)
		free(opening);
	else
		set->openings[ops->kind] = opening;
	return err;
}

static int end_opening(struct weft_link_opening **slot, struct weft_link **link)
{
	struct weft_link_opening *opening = *slot;
	int err;

	pthread_join(opening->thread, NULL);
	err = opening->error;
	*link = opening->link;
	*slot = NULL;
	free(opening);
	return err;
}

/* A verbs link registers megabytes, which would keep the worker's other peers waiting. */
static int open_link(struct weft_link_set *set, const struct weft_link_ops *ops,
		     struct weft_link **link)
{
	struct weft_link_opening **slot = &set->openings[ops->kind];
	bool old;
	int err;

	/* Without a thread, a pause is still better than a slower link. */
	if (!(WEFT_LINK_BIT(ops->kind) & WEFT_VERBS_LINKS) || (!*slot && start_opening(set, ops)))
		return ops->open(set, link);
	if (!atomic_load(&(*slot)->done))
		return -FI_EAGAIN;
	/* The peer that it was for may have gone, and a shortage may be over. */
	old = weft_now() > (*slot)->ended + WEFT_SECOND;
	err = end_opening(slot, link);
	return weft_is_shortage(err) && old ? -FI_EAGAIN : err;
}

/* Those that no peer has come back for. */
static void close_openings(struct weft_link_set *set)
{
	for (size_t kind = 0; kind < WEFT_LINK_KINDS; kind++) {
		const struct weft_link_ops *ops =
			set->openings[kind] ? set->openings[kind]->ops : NULL;
		struct weft_link *link;

		if (ops && !end_opening(&set->openings[kind], &link))
			ops->close(link);
	}
}

int weft_link_get(struct weft_link_set *set, const struct weft_link_ops *ops,
		  struct weft_link **link)
{
	struct weft_link **slot = set->links;
	int err;

	while (*slot && (*slot)->ops != ops)
		slot++;
	*link = *slot;
	if (*link)
		return 0;
	err = open_link(set, ops, link);
	if (err == -FI_EAGAIN)
		return err;
	if (err) {
		weft_warn(EP_CTRL, "the %s link cannot be opened: %s", weft_link_name(ops->kind),
			  fi_strerror(-err));
		if (!weft_is_shortage(err))
			set->usable &= ~WEFT_LINK_BIT(ops->kind);
		return err;
	}
	(*link)->ops = ops;
	(*link)->set = set;
	*slot = *link;
	if (ops->flush)
		set->flushing |= WEFT_LINK_BIT(ops->kind);
	return 0;
}

static unsigned int usable_links(const struct weft_link_set_attr *attr)
{
	if (!attr->nic)
		return attr->links & ~WEFT_VERBS_LINKS;
	return weft_nic_has_ud(attr->nic) ? attr->links :
					    attr->links & ~WEFT_LINK_BIT(WEFT_LINK_UD);
}

static void port_moved(struct weft_nic_watch *watch)
{
	struct weft_link_set *set = weft_container(watch, struct weft_link_set, port_watch);

	atomic_store(&set->port_moved, true);
	weft_progress_tick_soon(set);
}

int weft_link_set_open(struct weft_link_set *set, const struct weft_link_set_attr *attr)
{
	int err;

	*set = (struct weft_link_set){
		.lock = attr->lock,
		.events = attr->events,
		.stats = attr->stats,
		.usable = usable_links(attr),
		.config.nic = attr->nic,
		.config.single_copy = attr->single_copy,
		.config.timeout = attr->timeout,
		.config.max_qps = attr->max_qps,
		.port_watch.moved = port_moved,
		.progress.automatic = attr->background,
		.progress.tick_at = WEFT_NEVER,
		.progress.slow_tick_at = WEFT_NEVER,
	};
	weft_list_init(&set->channels);
	weft_list_init(&set->ending);

	err = weft_poller_open(&set->control_fds);
	if (err)
		return err;
	err = weft_poller_open(&set->data_fds);
	if (err)
		goto close_control;
	err = weft_progress_open(set);
	if (err)
		goto close_data;
	if (attr->nic)
		weft_nic_watch(attr->nic, &set->port_watch);
	return 0;

close_data:
	weft_poller_close(&set->data_fds);
close_control:
	weft_poller_close(&set->control_fds);
	return err;
}

size_t weft_link_set_traffic(struct weft_link_set *set, struct weft_traffic totals[WEFT_LINK_KINDS])
{
	size_t visited = 0;

	memcpy(totals, set->traffic, sizeof(set->traffic));
	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->ops->update_traffic)
			visited += (*link)->ops->update_traffic(*link);
		weft_traffic_merge(&totals[(*link)->ops->kind], &(*link)->traffic);
	}
	return visited;
}

bool weft_link_set_drained(struct weft_link_set *set)
{
	struct weft_channel *channel, *next;
	bool drained = true;

	weft_list_for_each_safe(channel, next, &set->channels, node) {
		if (channel->opened && !weft_conn_drained(channel->conn))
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
	weft_owner_enter(set->lock);
	set->closing = true;
	if (set->cm)
		set->cm_ops->close(set);
	weft_owner_exit(set->lock);

	if (set->config.nic)
		weft_nic_unwatch(set->config.nic, &set->port_watch);
	close_openings(set);
	weft_task_stop(&set->progress.task);
	for (struct weft_link **link = set->links; *link; link++) {
		weft_traffic_merge(&set->traffic[(*link)->ops->kind], &(*link)->traffic);
		(*link)->ops->close(*link);
	}
	weft_map_clear(&set->by_name);
	weft_map_clear(&set->by_id);
	weft_poller_close(&set->data_fds);
	weft_poller_close(&set->control_fds);
}
