/* What an idle peer costs. */
#include "link/ud/ud.h"
#include "proto/msg/aliases.h"
#include "proto/worker/events.h"
#include "unit.h"

enum {
	IDLE_BYTES_MAX = 512,
	/* By name, by id, by address and, with FI_SOURCE, of senders. */
	TABLES = 4,
	PEERS_MAX = 1 << 15,
};

static size_t pooled_size(size_t size)
{
	struct weft_pool pool;

	weft_pool_init(&pool, size, WEFT_POOL_NO_INDEX);
	return pool.object_size;
}

/* A table is at its emptiest just after it has grown, so every count is tried. */
Test(peer, takes_at_most_512_bytes_when_idle_on_ud)
{
	size_t own = pooled_size(sizeof(struct weft_peer)) + pooled_size(sizeof(struct ud_conn));
	struct weft_map table = { 0 };

	for (size_t count = 1; count <= PEERS_MAX; count++) {
		size_t slots;

		if (weft_map_put_dense(&table, count, &own))
			cr_assert_fail("no memory");
		slots = TABLES * table.capacity;
		if (count > 2 &&
		    own + slots * sizeof(struct weft_map_slot) / count > IDLE_BYTES_MAX)
			cr_assert_fail("%zu peers take %zu bytes each, and %zu slots", count, own,
				       slots);
	}
	weft_map_clear(&table);
}

static struct weft_worker *open_transport(void)
{
	static struct weft_mem_domain space;
	struct weft_worker *transport;

	cr_assert_eq(weft_worker_open(&space, &(struct weft_worker_attr){ 0 }, &transport), 0);
	return transport;
}

static struct weft_peer *engage_new(struct weft_worker *transport)
{
	struct weft_channel *channel = weft_worker_events.create(&transport->links);

	if (!channel)
		cr_assert_fail("no memory");
	channel->set = &transport->links;
	if (!weft_peer_activate(weft_peer_of(channel)))
		cr_assert_fail("no memory");
	return weft_peer_of(channel);
}

Test(peer, records_grow_with_the_busy_peers_alone)
{
	struct weft_worker *transport = open_transport();
	struct weft_peer *busy[PEERS_MAX / 32];
	struct weft_list operations[ARRAY_SIZE(busy)];

	for (size_t i = 0; i < PEERS_MAX; i++)
		engage_new(transport);
	cr_assert_eq(transport->active_pool.capacity, WEFT_POOL_CHUNK);

	for (size_t i = 0; i < ARRAY_SIZE(busy); i++) {
		busy[i] = engage_new(transport);
		weft_list_add_tail(&busy[i]->active->awaiting, &operations[i]);
		for (int idle = 0; idle < 31; idle++)
			engage_new(transport);
	}
	cr_assert_leq(transport->active_pool.capacity, ARRAY_SIZE(busy) * 5 / 4 + WEFT_POOL_CHUNK);
	for (size_t i = 0; i < ARRAY_SIZE(busy); i++) {
		if (busy[i]->active->awaiting.next != &operations[i])
			cr_assert_fail("peer %zu has lost its record", i);
		weft_list_remove(&operations[i]);
	}
	weft_worker_close(transport);
}

Test(peer, records_of_a_burst_are_given_back)
{
	static struct weft_list operations[3 * WEFT_POOL_KEPT];
	struct weft_worker *worker = open_transport();

	weft_owner_enter(worker->links.lock);
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		weft_list_add_tail(&engage_new(worker)->active->awaiting, &operations[i]);
	weft_worker_events.slow_tick(&worker->links);
	cr_assert_eq(worker->active_pool.segments, 2);
	for (size_t i = 1000; i < ARRAY_SIZE(operations); i++)
		weft_list_remove(&operations[i]);
	for (int tick = 0; tick < 10; tick++)
		weft_worker_events.slow_tick(&worker->links);
	cr_assert_eq(worker->active_pool.used, 1000);
	cr_assert_eq(worker->active_pool.segments, 0);
	weft_owner_exit(worker->links.lock);
	weft_worker_close(worker);
}

static int learn_aliases(struct weft_worker *transport, uint32_t host)
{
	struct weft_aliases aliases = { .count = WEFT_ALIASES_MAX };

	for (uint32_t i = 0; i < aliases.count; i++) {
		struct sockaddr_in address = { .sin_family = AF_INET,
					       .sin_port = 1,
					       .sin_addr.s_addr = htonl(10 << 24 | host << 4 | i) };

		weft_name_from_sockaddr(&aliases.addresses[i], &address);
	}
	return weft_aliases_learn(&transport->links, &aliases, aliases.addresses);
}

Test(peer, is_refused_when_its_aliases_find_no_room)
{
	struct weft_worker *transport = open_transport();
	uint32_t hosts = 0;

	while (hosts <= WEFT_ALIASED_ADDRESSES_MAX && !learn_aliases(transport, hosts))
		hosts++;
	cr_assert_eq(hosts, WEFT_ALIASED_ADDRESSES_MAX / WEFT_ALIASES_MAX);
	cr_assert_eq(learn_aliases(transport, hosts), -FI_ENOSPC);
	cr_assert_eq(learn_aliases(transport, 0), 0);
	weft_worker_close(transport);
}
