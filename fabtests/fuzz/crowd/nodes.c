#include <stdio.h>
#include "link/verbs/slab.h"
#include "crowd.h"

#define TIMEOUT (3600 * WEFT_SECOND)

struct node nodes[NODES_MAX];

static size_t node_count;
static struct node *current;
static struct weft_nic *nic;

void node_enter(struct node *node)
{
	current = node;
}

WRAP(weft_memlock_limit);
uint64_t __wrap_weft_memlock_limit(void)
{
	return current && current->attr.memlock ? current->attr.memlock : WEFT_NO_MEMLOCK_LIMIT;
}

WRAP(weft_slab_open);
int __wrap_weft_slab_open(struct weft_nic *device, size_t size, struct weft_pin *pin)
{
	require(world_is_in_thread(), "no slab is registered under a worker's lock");
	if (current && size > weft_memlock_limit() - current->attr.taken)
		return -FI_ENOMEM;
	if (current)
		current->attr.taken += size;
	return __real_weft_slab_open(device, size, pin);
}

WRAP(weft_slab_close);
void __wrap_weft_slab_close(struct weft_pin *pin)
{
	if (current && pin->handle)
		current->attr.taken -= pin->length;
	__real_weft_slab_close(pin);
}

static struct weft_rail rail;
static struct weft_rails rails = { .count = 1, .rail = &rail };

void crowd_open(void)
{
	struct weft_resource resource = { .port = 1, .device = DEVICE_NAME };
	struct weft_settings settings;

	tamper_reset();
	world_reset();
	device_reset();
	read_settings(&settings);
	require(!weft_nic_get(&resource, &settings, &nic), "the device opens");
	rail.nic = nic;
	node_count = 0;
	while_delivering = NULL;
}

/* A link reads these facts only while it opens, so each node can seem to have its own device. */
struct node *node_open(struct node_attr attr)
{
	struct node *node = &nodes[node_count++];
	struct weft_link_set_attr set_attr = { .lock = &node->lock,
					       .events = &end_events,
					       .stats = &node->stats,
					       .rails = &rails,
					       .links = WEFT_VERBS_LINKS,
					       .timeout = TIMEOUT,
					       .max_qps = 1024 };
	struct weft_link *link;

	*node = (struct node){ .attr = attr };
	weft_list_init(&node->busy);
	nic->attr.max_srq_wr = attr.max_srq_wr ? (int)attr.max_srq_wr : 1 << 15;
	nic->quirks = attr.own_queues ? WEFT_QUIRK_NO_SRQ : 0;
	node_enter(node);
	require(!weft_link_set_open(&node->set, &set_attr) &&
			!weft_link_get(&node->set, &weft_rc_link, WEFT_HOME_RAIL, &link),
		"a link opens");
	node->set.cm_ops = &end_cm_ops;
	node->link = rc_link_of(link);
	weft_progress_set_backlog(&node->set, true);
	return node;
}

unsigned int node_run(struct node *node)
{
	struct mock_cq *cq = (struct mock_cq *)node->link->cq.cq;
	struct weft_progress *progress = &node->set.progress;
	const struct rc_link_rx *rx = &node->link->rx;
	struct node *former = current;
	unsigned int work;

	if (node->mode == STOPPED || node->running)
		return 0;
	if (cq->solicited || load_relaxed(&progress->tick_at) <= weft_now())
		atomic_store(&progress->tick_wanted, true);
	if (node->mode == ASLEEP && !atomic_load(&progress->tick_wanted))
		return 0;
	cq->solicited = false;
	node->running = true;
	node_enter(node);
	work = weft_progress_poll_locked(&node->set);
	node_enter(former);
	node->running = false;
	require(rx->slack + rx->floors + rx->answers + rx->extra <= rx->count,
		"no receive is promised twice");
	return work;
}

void crowd_turn(void)
{
	static uint64_t pause;
	unsigned int work = 0;

	/* This reads the device's events. */
	world_serve();
	mock_work();
	for (size_t i = 0; i < node_count; i++)
		work += node_run(&nodes[i]);
	for (size_t i = 0; i < PAIRS_MAX; i++)
		work += pair_step(&pairs[i]);
	pause = work ? 10 * WEFT_MICROSECOND : weft_min(2 * pause + 1, 20 * WEFT_MILLISECOND);
	world_wait(pause);
}

static bool are_all_unused(void)
{
	for (size_t i = 0; i < PAIRS_MAX; i++) {
		if (pairs[i].step != UNUSED)
			return false;
	}
	return true;
}

static void node_close(struct node *node)
{
	const struct rc_link_rx *rx = &node->link->rx;

	require(!rx->floors && !rx->answers && !rx->extra && !rx->expired &&
			(rx->srq || rx->free.count == rx->count),
		"every receive is given back");
	weft_stats_merge(&tally.stats, &node->stats);
	node_enter(node);
	weft_link_set_close(&node->set);
}

void crowd_close(void)
{
	while_delivering = NULL;
	for (size_t i = 0; i < node_count; i++)
		nodes[i].mode = POLLING;
	for (struct pair *pair = pairs; pair < pairs + PAIRS_MAX; pair++) {
		for (int i = 0; i < 2 && pair->step != UNUSED; i++)
			weft_channel_fail(&pair->ends[i].channel, FI_ECANCELED, "the run is over");
	}
	require(crowd_await(are_all_unused(), 10 * WEFT_SECOND), "every connection ends");
	for (size_t i = 0; i < node_count; i++)
		node_close(&nodes[i]);
	node_enter(NULL);
	weft_nic_put(nic);
}
