#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/fork.h>
#include <weft/link/listener.h>
#include "publish.h"
#include "waits.h"

/* A busy thread holds its lock nearly always. After a few tries it is asked to take the sample itself. */
#define TRIES_ALONE 2
#define TRIES_MAX 64
#define RETRY_TIME WEFT_MILLISECOND
#define STUCK_TIME WEFT_SECOND
/* A thousand times what it takes to look at one peer or operation. */
#define REST_PER_LOOK (100 * WEFT_MICROSECOND)

#define SET_TEXT(field, text) snprintf(field, sizeof(field), "%.*s", (int)sizeof(field) - 1, text)

_Static_assert((int)WEFT_STAT_COUNT <= WEFT_SNAPSHOT_COUNTERS, "a snapshot has all counters");

struct weft_publisher {
	struct weft_lock_watcher watcher;
	struct weft_mem_domain *md;
	int fd;
	char domain[WEFT_SNAPSHOT_TEXT];
	uint64_t began, last_call;
	unsigned int tries;		  /* since this snapshot began */
	struct weft_traffic_table closed; /* of workers, under the list_lock */
};

/* Under the list_lock and the worker's. */
static void take_sample(struct weft_publisher *publisher, struct weft_worker *worker, uint64_t now)
{
	struct weft_sample *sample = &worker->sample;

	sample->taken = now;
	sample->held_since = 0;
	store_relaxed(&sample->wanted, false);
	if (worker->links.closing)
		return;
	weft_link_set_traffic(&worker->links, &sample->traffic);
	if (now >= sample->waits_due)
		sample->waits_due =
			now + REST_PER_LOOK * weft_waits_find(&sample->waits, worker, now);
	else
		weft_watcher_note(&publisher->watcher);
}

void weft_snapshot_sample_as_owner(struct weft_worker *worker)
{
	struct weft_publisher *publisher = worker->md->publisher;

	if (pthread_mutex_trylock(&worker->md->list_lock))
		return;
	publisher->last_call = weft_now();
	take_sample(publisher, worker, publisher->last_call);
	/* The lock is not parked, so it would not tell of the next call. */
	weft_watcher_note(&publisher->watcher);
	pthread_mutex_unlock(&worker->md->list_lock);
}

static bool try_sample(struct weft_publisher *publisher, struct weft_worker *worker, uint64_t now)
{
	struct weft_sample *sample = &worker->sample;
	bool called = false;

	if (sample->taken >= publisher->began)
		return true;
	if (weft_watcher_try_enter(worker->links.lock, &called)) {
		take_sample(publisher, worker, now);
		weft_watcher_exit(worker->links.lock, &publisher->watcher);
		if (called)
			publisher->last_call = now;
		return true;
	}
	sample->held_since = sample->held_since ?: now;
	if (publisher->tries > TRIES_ALONE) {
		publisher->last_call = now;
		store_relaxed(&sample->wanted, true);
		weft_progress_work_unlocked(&worker->links);
	}
	return false;
}

static void add_counters(struct weft_snapshot *snapshot, const struct weft_stats *stats)
{
	snapshot->counter_count = WEFT_STAT_COUNT;
	for (size_t i = 0; i < WEFT_STAT_COUNT; i++) {
		SET_TEXT(snapshot->counters[i].name, weft_stat_name(i));
		snapshot->counters[i].value = load_relaxed(&stats->value[i]);
	}
}

/* By name, since the host's interfaces may have changed between two endpoints. */
static struct weft_traffic *netif_traffic(struct weft_traffic_table *table, const char *name)
{
	for (size_t i = 0; i < WEFT_TRAFFIC_NETIFS; i++) {
		struct weft_netif_traffic *netif = &table->netifs[i];

		if (!netif->name[0])
			SET_TEXT(netif->name, name);
		if (!strcmp(netif->name, name))
			return &netif->traffic;
	}
	return &table->of[WEFT_LINK_TCP][WEFT_HOME_RAIL];
}

static void merge_traffic(struct weft_traffic_table *total, const struct weft_traffic_table *part)
{
	for (size_t kind = 0; kind < WEFT_LINK_KINDS; kind++) {
		for (size_t rail = 0; rail < WEFT_RAILS_MAX; rail++)
			weft_traffic_merge(&total->of[kind][rail], &part->of[kind][rail]);
	}
	for (size_t i = 0; i < WEFT_TRAFFIC_NETIFS && part->netifs[i].name[0]; i++)
		weft_traffic_merge(netif_traffic(total, part->netifs[i].name),
				   &part->netifs[i].traffic);
}

static void add_link(struct weft_snapshot *snapshot, enum weft_link_kind kind, const char *rail,
		     const struct weft_traffic *traffic)
{
	struct weft_snapshot_link *link = &snapshot->links[snapshot->link_count];

	if ((!traffic->sent && !traffic->received) || snapshot->link_count == WEFT_SNAPSHOT_LINKS)
		return;
	SET_TEXT(link->name, weft_link_name(kind));
	SET_TEXT(link->rail, rail);
	link->operations = traffic->operations;
	link->sent = traffic->sent;
	link->received = traffic->received;
	snapshot->link_count++;
}

static void add_links(struct weft_snapshot *snapshot, const struct weft_publisher *publisher)
{
	const struct weft_rails *rails = &publisher->md->rails;
	struct weft_traffic_table total = publisher->closed;
	const struct weft_worker *worker;

	weft_list_for_each(worker, &publisher->md->workers, node)
		merge_traffic(&total, &worker->sample.traffic);
	for (enum weft_link_kind kind = 0; kind < WEFT_LINK_KINDS; kind++) {
		bool on_verbs = WEFT_LINK_BIT(kind) & WEFT_VERBS_LINKS;

		for (size_t rail = 0; rail < (on_verbs ? rails->count : 1); rail++)
			add_link(snapshot, kind, on_verbs ? rails->rail[rail].resource.name : "",
				 &total.of[kind][rail]);
	}
	for (size_t i = 0; i < WEFT_TRAFFIC_NETIFS; i++)
		add_link(snapshot, WEFT_LINK_TCP, total.netifs[i].name, &total.netifs[i].traffic);
}

static void add_wait(struct weft_snapshot *snapshot, const struct weft_waiting *waiting)
{
	struct weft_snapshot_wait *wait = &snapshot->waits[snapshot->wait_count++];
	char name[WEFT_NAME_TEXT_MAX];

	SET_TEXT(wait->what, waiting->what);
	SET_TEXT(wait->why, waiting->why);
	if (waiting->peer.family)
		SET_TEXT(wait->peer, weft_name_text(&waiting->peer, name));
	if (waiting->link != WEFT_LINK_KINDS)
		SET_TEXT(wait->link, weft_link_name(waiting->link));
	wait->since = waiting->since;
	wait->count = waiting->count;
	wait->index = waiting->index;
	wait->length = waiting->length;
	wait->tag = waiting->tag;
	wait->ignore = waiting->ignore;
	wait->has_tag = waiting->has_tag;
}

/* A lock that stays held comes first: whatever else is known of its worker may be over. */
static void add_waits(struct weft_snapshot *snapshot, const struct weft_mem_domain *md)
{
	struct weft_waiting stuck =
		WEFT_WAITING("call", "the endpoint's lock stays held", WEFT_NEVER);
	const struct weft_worker *worker;
	struct weft_waits waits = { 0 };

	weft_list_for_each(worker, &md->workers, node) {
		for (size_t i = 0; i < worker->sample.waits.count; i++)
			weft_waits_add(&waits, &worker->sample.waits.entries[i]);
		stuck.since = weft_min(stuck.since, worker->sample.held_since ?: WEFT_NEVER);
	}
	if (stuck.since <= snapshot->taken - STUCK_TIME)
		add_wait(snapshot, &stuck);
	for (size_t i = 0; i < waits.count && snapshot->wait_count < WEFT_SNAPSHOT_WAITS; i++)
		add_wait(snapshot, &waits.entries[i]);
}

/* The contexts of one endpoint start in a row. */
static void add_endpoints(struct weft_snapshot *snapshot, const struct weft_mem_domain *md)
{
	const struct weft_worker *worker;
	const char *last = "";

	weft_list_for_each(worker, &md->workers, node) {
		if (!worker->av || !strcmp(worker->sample.endpoint, last) ||
		    snapshot->endpoint_count == WEFT_SNAPSHOT_ENDPOINTS)
			continue;
		last = worker->sample.endpoint;
		SET_TEXT(snapshot->endpoints[snapshot->endpoint_count], last);
		snapshot->endpoint_count++;
	}
}

static void fill(struct weft_snapshot *snapshot, const struct weft_publisher *publisher,
		 uint64_t now)
{
	const struct weft_worker *worker;
	struct weft_stats stats = { 0 };

	*snapshot = (struct weft_snapshot){ .magic = WEFT_SNAPSHOT_MAGIC,
					    .version = WEFT_SNAPSHOT_VERSION,
					    .taken = now,
					    .last_call = publisher->last_call };
	SET_TEXT(snapshot->domain, publisher->domain);
	weft_stats_merge(&stats, &publisher->md->stats);
	weft_list_for_each(worker, &publisher->md->workers, node)
		weft_stats_merge(&stats, &worker->stats);
	add_counters(snapshot, &stats);
	add_links(snapshot, publisher);
	add_waits(snapshot, publisher->md);
	add_endpoints(snapshot, publisher->md);
}

/* False if it is better tried again soon. */
static bool try_fill(struct weft_snapshot *snapshot, struct weft_publisher *publisher, uint64_t now)
{
	struct weft_mem_domain *md = publisher->md;
	bool whole = true, last = ++publisher->tries == TRIES_MAX;
	struct weft_worker *worker;

	weft_list_for_each(worker, &md->workers, node)
		whole &= try_sample(publisher, worker, now);
	if (!whole && !last)
		return false;
	if (!whole)
		weft_watcher_note(&publisher->watcher);
	fill(snapshot, publisher, now);
	return true;
}

static uint64_t run(struct weft_task *task, unsigned int fired)
{
	struct weft_publisher *publisher =
		weft_container(task, struct weft_publisher, watcher.task);
	struct weft_snapshot snapshot;
	uint64_t now;
	bool filled;

	if (pthread_mutex_trylock(&publisher->md->list_lock))
		return weft_now() + RETRY_TIME;
	now = weft_now();
	if (!publisher->tries && weft_watcher_may_sleep(&publisher->watcher)) {
		pthread_mutex_unlock(&publisher->md->list_lock);
		return WEFT_NEVER;
	}
	if (!publisher->tries)
		publisher->began = now;
	filled = try_fill(&snapshot, publisher, now);
	pthread_mutex_unlock(&publisher->md->list_lock);
	if (!filled)
		return now + RETRY_TIME;

	publisher->tries = 0;
	snapshot.checksum = weft_snapshot_checksum(&snapshot);
	if (pwrite(publisher->fd, &snapshot, sizeof(snapshot), 0) < 0)
		weft_info(DOMAIN, "cannot write a snapshot for weft top: %s", strerror(errno));
	/* All of a host's ranks are then disturbed at once, which delays a collective only once. */
	return now - now % WEFT_SNAPSHOT_PERIOD + WEFT_SNAPSHOT_PERIOD;
}

void weft_snapshot_worker_started(struct weft_worker *worker)
{
	if (worker->av)
		weft_name_text(weft_listener_name(worker->links.listener), worker->sample.endpoint);
	if (worker->md->publisher)
		weft_watcher_note(&worker->md->publisher->watcher);
}

void weft_snapshot_worker_closed(struct weft_worker *worker)
{
	struct weft_publisher *publisher = worker->md->publisher;

	if (!publisher)
		return;
	merge_traffic(&publisher->closed, &worker->links.traffic);
	weft_watcher_note(&publisher->watcher);
}

void weft_snapshots_start(struct weft_mem_domain *md, const char *domain)
{
	struct weft_publisher *publisher = weft_calloc(1, sizeof(*publisher));

	if (!publisher)
		return;
	publisher->watcher.task = (struct weft_task){ .run = run, .fds = { -1, -1 } };
	publisher->md = md;
	publisher->last_call = weft_now();
	SET_TEXT(publisher->domain, domain);
	publisher->fd = weft_memfd(WEFT_SNAPSHOT_NAME);
	if (publisher->fd < 0)
		goto free_publisher;
	if (fchmod(publisher->fd, 0600) || weft_task_start(&publisher->watcher.task))
		goto close_file;
	md->publisher = publisher;
	weft_watcher_note(&publisher->watcher);
	return;

close_file:
	weft_close(publisher->fd);
free_publisher:
	free(publisher);
}

void weft_snapshots_stop(struct weft_mem_domain *md)
{
	if (!md->publisher)
		return;
	weft_task_stop(&md->publisher->watcher.task);
	weft_close(md->publisher->fd);
	free(md->publisher);
	md->publisher = NULL;
}
