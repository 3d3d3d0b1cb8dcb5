#include <arpa/inet.h>
#include <stdio.h>
#include "side.h"

#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define LARGE (600 << 10)

struct side sides[SIDES];
struct setup setup;

/* By key. */
static const struct {
	enum block_kind kind;
	size_t length;
	uint64_t origin, access;
} shapes[REGIONS] = {
	{ BLOCK_PRIVATE, 1000, 0, READ_WRITE },
	{ BLOCK_PRIVATE, LARGE, UINT64_C(1) << 32, READ_WRITE },
	{ BLOCK_READ_ONLY, 70000, 0, FI_REMOTE_READ },
	{ BLOCK_SHARED, LARGE, 0, READ_WRITE },
	{ BLOCK_SPARSE, 200000, 0, READ_WRITE },
	{ BLOCK_PRIVATE, 509, UINT64_MAX - 1023, FI_REMOTE_WRITE },
};

static struct weft_listener_attr listener_attr(const struct side *side)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons((uint16_t)(1 + side->index)),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct weft_listener_attr attr = { .opaque = setup.opaque,
					   .ctx_count = 2,
					   .key = setup.keys_differ && side->index ? "b" : "a",
					   .key_length = 1 };

	weft_name_from_sockaddr(&attr.bind, &address);
	return attr;
}

void side_adopt_port(struct side *side, struct weft_ep_state *state)
{
	side->state = state;
	for (enum weft_side direction = 0; direction < WEFT_SIDES; direction++)
		weft_ep_bind_cq(state, direction, &side->queue, false);
}

static void open_connectionless(struct side *side, struct weft_listener_attr attr)
{
	require(!weft_listener_open(&attr, &side->listener) &&
			!weft_worker_open(side->md, &setup.attr, &side->worker),
		"a worker opens");
	side->name = *weft_listener_name(side->listener);
	side_adopt_port(side, weft_worker_ep_state(side->worker));
}

static void open_connected(struct side *side, struct weft_listener_attr attr)
{
	struct weft_listener_attr for_reconnects = attr;

	for_reconnects.opaque = true;
	for_reconnects.ctx_count = 1;
	require(!weft_listener_open(&for_reconnects, &side->listener) &&
			!weft_worker_open_shared(side->md, NULL, &side->worker),
		"a worker opens");
	attr.ctx_count = 0;
	connections_open(side, attr);
}

void side_open(struct side *side, unsigned int index)
{
	const unsigned int verbs = WEFT_LINK_BIT(WEFT_LINK_RC) | WEFT_LINK_BIT(WEFT_LINK_UD);
	struct weft_resource resource = { .port = 1 };

	*side = (struct side){ .index = index };
	snprintf(resource.name, sizeof(resource.name), "side%u", index);
	if (setup.settings.links & verbs)
		snprintf(resource.device, sizeof(resource.device), DEVICE_NAME);
	weft_av_table_init(&side->table);
	weft_cq_ring_init(&side->queue);
	weft_triggers_init(&side->triggers);
	weft_counter_init(&side->counter, &side->triggers);
	require(!weft_md_open(&(struct weft_rail){ .resource = resource }, !!resource.device[0],
			      &setup.settings, false, &side->md),
		"a memory domain opens");
	if (setup.connected)
		open_connected(side, listener_attr(side));
	else
		open_connectionless(side, listener_attr(side));
	messages_intercept(side);
	require(!weft_worker_start(side->worker, side->listener, 0,
				   setup.connected ? NULL : &side->table),
		"a worker starts");
}

void side_introduce(struct side *side)
{
	fi_addr_t address;

	weft_av_table_remove(&side->table, 0);
	require(!weft_av_table_insert(&side->table, &other_side(side)->name, &address),
		"a name can be inserted");
}

static void close_region(struct side *side, unsigned int key)
{
	/* It stays, with its memory, while the other side may still touch that. */
	if (side->regions[key].region && weft_region_close(side->regions[key].region))
		return;
	block_free(side->regions[key].block);
	side->regions[key].region = NULL;
	side->regions[key].block = NULL;
}

void side_close(struct side *side)
{
	struct weft_worker *worker = side->worker;
	struct weft_stats stats;

	if (setup.connected)
		connections_close(side);
	side->worker = NULL;
	weft_worker_close(worker);
	world_call_returned();
	work_reap(side);
	work_abandon(side);
	for (unsigned int key = 0; key < REGIONS; key++)
		close_region(side, key);
	weft_md_stats(side->md, &stats);
	weft_stats_merge(&tally.stats, &stats);
	require(!stats.value[WEFT_STAT_unexpected_bytes], "unmatched payload is all given back");

	weft_listener_close(side->listener);
	weft_md_close(side->md);
	weft_counter_fini(&side->counter);
	weft_triggers_fini(&side->triggers);
	weft_cq_ring_fini(&side->queue);
	weft_av_table_fini(&side->table);
}

unsigned int side_progress(struct side *side)
{
	struct weft_worker *worker = side->worker;

	if (!worker)
		return 0;
	require(worker->msg.budget <= setup.settings.unexpected_limit,
		"a peer cannot overdraw the budget for unmatched payload");
	return weft_progress_poll(&worker->links);
}

struct weft_channel *side_channel(struct side *side)
{
	struct weft_channel *channel;

	if (!side->worker)
		return NULL;
	weft_list_for_each(channel, &side->worker->links.channels, node) {
		if (channel->up)
			break;
	}
	return channel;
}

uint64_t side_use_region(struct side *side, unsigned int key)
{
	struct weft_region_attr attr = { .length = shapes[key].length,
					 .origin = shapes[key].origin,
					 .access = shapes[key].access,
					 .key = key };
	struct block *block;

	if (side->regions[key].block || side->regions[key].closed)
		return attr.origin;
	side->regions[key].block = block = block_new(side->index, shapes[key].kind, attr.length);
	if (block) {
		attr.base = block->base;
		require(!weft_region_open(side->md, &attr, &side->regions[key].region),
			"a region opens");
	}
	return attr.origin;
}

void side_toggle_region(struct side *side, unsigned int key)
{
	side->regions[key].closed = side->regions[key].region;
	close_region(side, key);
	side_use_region(side, key);
}
