#include <weft/base/iov.h>
#include <weft/base/list.h>
#include <weft/base/map.h>
#include <weft/base/pool.h>
#include "unit.h"

struct item {
	struct weft_list node;
	char letter;
	uint32_t index;
};

static struct item items[26];

static void fill_list(struct weft_list *list, const char *letters)
{
	weft_list_init(list);
	for (; *letters; letters++) {
		items[*letters - 'a'].letter = *letters;
		weft_list_add_tail(list, &items[*letters - 'a'].node);
	}
}

static void assert_list_is(struct weft_list *list, const char *letters)
{
	struct item *item;

	weft_list_for_each(item, list, node) {
		cr_assert_eq(item->letter, *letters++);
		cr_assert_eq(item->node.next->prev, &item->node);
	}
	cr_assert_eq(*letters, '\0');
}

Test(list, keeps_order_through_moves_and_splices)
{
	struct weft_list list, other;

	fill_list(&list, "abc");
	fill_list(&other, "de");
	weft_list_move_tail(&list, &items[0].node);
	weft_list_splice(&items[2].node, &other);
	weft_list_splice(&list, &other);
	assert_list_is(&list, "bdeca");
	cr_assert(weft_list_empty(&other));
	cr_assert_eq(weft_list_last(&list, struct item, node), &items[0]);
}

Test(list, pops_from_the_head_until_empty)
{
	struct weft_list list;

	fill_list(&list, "a");
	weft_list_add_head(&list, &items[1].node);
	cr_assert_eq(weft_list_pop(&list, struct item, node), &items[1]);
	cr_assert_not(weft_list_linked(&items[1].node));
	cr_assert_eq(weft_list_pop(&list, struct item, node), &items[0]);
	cr_assert_null(weft_list_pop(&list, struct item, node));
}

Test(list, lets_a_safe_walk_remove_its_entry)
{
	struct item *item, *following;
	struct weft_list list;

	fill_list(&list, "abcde");
	weft_list_for_each_safe(item, following, &list, node) {
		if ((item - items) % 2 == 0)
			weft_list_remove(&item->node);
	}
	weft_list_remove(&items[0].node);
	assert_list_is(&list, "bd");
}

static bool map_equals(const struct weft_map *map, const uint64_t *keys, void *const *model,
		       size_t count)
{
	struct weft_map_slot *slot;
	size_t present = 0, walked = 0;

	for (size_t i = 0; i < count; i++) {
		if (weft_map_get(map, keys[i]) != model[i])
			return false;
		present += model[i] != NULL;
	}
	weft_map_for_each(slot, map)
		walked++;
	return map->count == present && walked == present;
}

Test(map, agrees_with_an_array_under_random_changes)
{
	uint64_t keys[120] = { 0, UINT64_MAX }, seed = 7;
	void *model[ARRAY_SIZE(keys)] = { 0 };
	struct weft_map map = { 0 };

	for (size_t i = 2; i < ARRAY_SIZE(keys); i++)
		keys[i] = next_random(&seed);
	for (size_t step = 0; step < 10000; step++) {
		size_t i = next_random(&seed) % ARRAY_SIZE(keys);
		/* Spells of filling and of draining take turns. */
		bool put = next_random(&seed) % 4 < (step / 1000 % 2 ? 1 : 3);
		void *value = put ? &items[step % ARRAY_SIZE(items)] : NULL;
		bool right = put ? !weft_map_put(&map, keys[i], value) :
				   weft_map_remove(&map, keys[i]) == model[i];

		model[i] = value;
		/* The slot that it remembers may have been emptied, taken or moved since. */
		right &= weft_map_get_cached(&map, keys[step / 50 % ARRAY_SIZE(keys)]) ==
			 model[step / 50 % ARRAY_SIZE(keys)];
		if (!right || !map_equals(&map, keys, model, ARRAY_SIZE(keys)))
			cr_assert_fail("step %zu", step);
	}
	weft_map_clear(&map);
	cr_assert_null(weft_map_get(&map, keys[0]));
}

/* Of keys that are a stride apart: the mean number of slots that a search looks at. */
static size_t probes_for(uint64_t stride)
{
	const size_t count = 1024;
	struct weft_map map = { 0 };
	struct weft_map_slot *slot;
	size_t probes = count;

	for (size_t i = 0; i < count; i++)
		weft_map_put(&map, i * stride, items);
	cr_assert_eq(map.count, count);
	weft_map_for_each(slot, &map)
		probes += ((size_t)(slot - map.slots) - weft_map_home(&map, slot->key)) %
			  map.capacity;
	weft_map_clear(&map);
	return probes / count;
}

/* Applications choose tags, keys and contexts, mostly at even distances. */
Test(map, spreads_keys_of_any_stride)
{
	for (uint64_t stride = 1; stride <= 1000; stride++)
		cr_assert_leq(probes_for(stride), 4, "stride %lu", stride);
	for (unsigned int shift = 10; shift <= 54; shift++)
		cr_assert_leq(probes_for(UINT64_C(1) << shift), 4, "shift %u", shift);
}

Test(pool, keeps_addresses_and_indices_as_it_grows)
{
	struct item *taken[5 * WEFT_POOL_CHUNK + 1];
	struct weft_pool pool;

	weft_pool_init(&pool, sizeof(struct item), offsetof(struct item, index));
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++) {
		taken[i] = weft_pool_get(&pool);
		cr_assert_eq(taken[i]->letter, 0, "object %zu was handed out before", i);
		taken[i]->letter = 'x';
	}
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		cr_assert_eq(weft_pool_at(&pool, taken[i]->index), taken[i]);
	cr_assert_null(weft_pool_at(&pool, pool.capacity));
	weft_pool_fini(&pool);
}

Test(pool, hands_a_freed_object_out_again_with_its_contents)
{
	struct weft_pool pool;
	struct item *item;

	weft_pool_init(&pool, sizeof(struct item), WEFT_POOL_NO_INDEX);
	item = weft_pool_get(&pool);
	item->letter = 'x';
	weft_pool_put(&pool, item);
	cr_assert_eq(weft_pool_get(&pool), item);
	cr_assert_eq(item->letter, 'x');
	weft_pool_fini(&pool);
}

Test(map, of_rings_gets_smaller_around_what_is_left)
{
	static struct weft_list nodes[100000];
	struct weft_map map = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
		cr_assert_eq(weft_map_link(&map, i, &nodes[i]), 0);
	for (size_t i = 1; i < ARRAY_SIZE(nodes); i++)
		weft_map_unlink(&map, i, &nodes[i]);
	cr_assert_leq(map.capacity, 16384);
	cr_assert_eq(weft_map_get(&map, 0), nodes);
	weft_map_clear(&map);
}

Test(pool, gives_a_burst_back_around_what_is_still_in_use)
{
	const uint32_t count = 5 * WEFT_POOL_KEPT, straggler = 3 * WEFT_POOL_KEPT + 7;
	struct weft_pool pool;
	struct item *item;

	weft_pool_init(&pool, sizeof(struct item), offsetof(struct item, index));
	for (int round = 0; round < 2; round++) {
		while (pool.used < count) {
			item = weft_pool_get(&pool);
			cr_assert(item->letter != 'x' && weft_pool_at(&pool, item->index) == item);
			item->letter = 'x';
		}
		cr_assert(weft_pool_trim(&pool) && weft_pool_trim(&pool) && pool.segments == 4);
		for (uint32_t i = 0; i < count; i++) {
			item = weft_pool_at(&pool, i * 7 % count);
			item->letter = item->index == straggler ? 'x' : 0;
			if (!item->letter)
				weft_pool_put(&pool, item);
		}
		cr_assert(weft_pool_trim(&pool) && weft_pool_trim(&pool) && pool.segments == 1);
		cr_assert_null(weft_pool_at(&pool, WEFT_POOL_KEPT));
		cr_assert_eq(((struct item *)weft_pool_at(&pool, straggler))->letter, 'x');
	}
	weft_pool_put(&pool, weft_pool_at(&pool, straggler));
	cr_assert(weft_pool_trim(&pool) && !weft_pool_trim(&pool));
	cr_assert_eq(pool.capacity, WEFT_POOL_KEPT);
	weft_pool_fini(&pool);
}

Test(iov, scatters_slices_and_gathers_every_range)
{
	static const char text[] = "01234567";

	for (size_t offset = 0; offset <= 8; offset++) {
		for (size_t length = 0; offset + length <= 8; length++) {
			char first[3] = "...", second[5] = ".....", expected[] = "........",
			     copy[8];
			struct iovec iov[] = {
				{ NULL, 0 }, { first, 3 }, { NULL, 0 }, { second, 5 }
			};
			struct iovec slice[ARRAY_SIZE(iov)];
			size_t count = weft_iov_slice(slice, iov, offset, length);

			weft_iov_scatter(iov, offset, text, length);
			memcpy(expected + offset, text, length);
			cr_assert_eq(weft_iov_gather(copy, iov, ARRAY_SIZE(iov)), copy + 8);
			cr_assert_arr_eq(copy, expected, 8);
			cr_assert_eq(weft_iov_gather(copy, slice, count), copy + length);
			cr_assert_arr_eq(copy, text, length);
		}
	}
}

Test(range, is_checked_without_overflow)
{
	cr_assert(weft_within(UINT64_MAX - 1, 1, 0, UINT64_MAX));
	cr_assert(weft_within(20, 0, 10, 10));
	cr_assert_not(weft_within(15, UINT64_MAX - 4, 10, 10));
	cr_assert_not(weft_within(9, 1, 10, UINT64_MAX));
	cr_assert_not(weft_within(19, 2, 10, 10));
}
