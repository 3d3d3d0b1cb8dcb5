/* What the registration cache keeps, for how long, and what it takes to be worth a pin. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <weft/base/clock.h>
#include <weft/base/limits.h>
#include <weft/proto/pin_cache_info.h>
#include "pin_nic.h"
#include "proto/mem/cache/cache.h"

#define SIZE PAGES_BUFFER
#define PAGE ((size_t)getpagesize())
#define LARGE ((size_t)256 << 20)

TestSuite(cache, .init = open_cache, .fini = close_cache, .timeout = UNIT_TIMEOUT);
TestSuite(worth, .init = open_cache, .fini = close_cache, .timeout = UNIT_TIMEOUT);

static void limit_to(size_t limit)
{
	close_cache();
	open_cache_of(&md, 1, limit);
	stand_in.hollow = true;
}

Test(cache, serves_any_part_of_a_buffer_from_one_pin)
{
	char *buffer = pages_map() - SIZE;
	size_t pins;

	cr_assert_not(use(buffer + 100, SIZE - 200));
	pins = stand_in.pins;
	cr_assert(use(buffer, SIZE) && use(buffer + PAGE + 8, PAGE));
	cr_assert_not(is_cached(buffer - 1, SIZE) || is_cached(buffer + 1, SIZE));
	cr_assert_eq(stand_in.pins, pins);
}

Test(cache, keeps_buffers_that_overlap_and_drops_those_within_a_new_one)
{
	char *buffer = pages_map() - 2 * SIZE;

	cr_assert_not(use(buffer, SIZE) || use(buffer + SIZE / 2, SIZE));
	cr_assert(use(buffer, SIZE) && use(buffer + SIZE / 2, SIZE));
	cr_assert_not(use(buffer, 2 * SIZE));
	cr_assert(use(buffer + SIZE / 2, SIZE));
	await(stand_in.alive == 1);
}

Test(cache, pins_again_for_a_right_that_it_lacks)
{
	const unsigned int further = 1 << 10;
	char *buffer = pages_map();

	use_until_hit(buffer, SIZE);
	cr_assert_null(weft_pin_cache_find(&md, 0, buffer, SIZE, further));
	weft_pin_cache_put(weft_pin_cache_add(&md, 0, buffer, SIZE, further));
	cr_assert(use(buffer, SIZE));
	await(stand_in.alive == 1);
}

Test(cache, gives_a_window_that_leaks_no_byte_beyond_its_message)
{
	char *buffer = pages_map();

	md.has_windows[0] = md.windows_leak[0] = true;
	for (size_t margin = 0; margin < 3; margin++) {
		size_t length = SIZE - 2 * margin;
		struct weft_cached_pin *pin;

		cr_assert_null(weft_pin_cache_find(&md, 0, buffer + margin, length, WEFT_PIN_BIND));
		pin = weft_pin_cache_add(&md, 0, buffer + margin, length, WEFT_PIN_BIND);
		cr_assert(pin->pin.base == buffer + margin && pin->pin.length == length);
		weft_pin_cache_put(pin);
		cr_assert(is_cached(buffer + PAGE, PAGE));
		cr_assert_eq(is_cached(buffer, SIZE), !margin);
		pin = weft_pin_cache_find(&md, 0, buffer + margin, length, WEFT_PIN_BIND);
		cr_assert(pin);
		weft_pin_cache_put(pin);
	}
}

Test(cache, takes_its_entries_from_a_pool_that_grows_only_with_those_in_use)
{
	struct weft_cached_pin *held[WEFT_POOL_CHUNK + 1];
	char *buffer = pages_map();

	limit_to(0);
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		held[i] = weft_pin_cache_add(&md, 0, buffer + i, SIZE / 2, 0);
	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		cr_assert_eq(held[i]->pin.base, buffer + i);
		weft_pin_cache_put(held[i]);
	}
	cr_assert_eq(md.pin_caches[0]->pool.capacity, 2 * WEFT_POOL_CHUNK);
	await(!md.pin_caches[0]->alive);
	for (int i = 0; i < 1000; i++)
		weft_pin_cache_put(weft_pin_cache_add(&md, 0, buffer, SIZE, 0));
	cr_assert_eq(md.pin_caches[0]->pool.capacity, 2 * WEFT_POOL_CHUNK);
}

Test(cache, is_shared_by_the_domains_of_one_nic_until_the_last_closes)
{
	struct weft_mem_domain same = { 0 }, other = { 0 };
	char *buffer = pages_map();

	open_cache_of(&same, 1, 4 * SIZE);
	open_cache_of(&other, 2, 4 * SIZE);
	weft_pin_cache_put(weft_pin_cache_add(&other, 0, buffer, SIZE, 0));
	cr_assert_not(is_cached(buffer, SIZE));
	weft_pin_cache_put(weft_pin_cache_add(&same, 0, buffer, SIZE, 0));
	weft_pin_cache_close(same.pin_caches[0]);
	cr_assert_eq(stand_in.alive, 2);
	weft_pin_cache_close(other.pin_caches[0]);
	cr_assert_eq(stand_in.alive, 1);
	cr_assert(use(buffer, SIZE));
}

Test(cache, gives_back_what_is_unmapped_once_it_is_not_in_use)
{
	char *idle = pages_map(), *busy = pages_map();
	struct weft_cached_pin *pin = weft_pin_cache_add(&md, 0, busy, SIZE, 0);

	use_until_hit(idle, SIZE);
	cr_assert_eq(stand_in.alive, 2);
	pages_unmap(busy);
	pages_unmap(idle);
	await(stand_in.alive == 1);
	cr_assert(pin->pin.handle);
	weft_pin_cache_put(pin);
	await(!stand_in.alive);
}

static bool is_watched(void)
{
	FILE *file = fopen("/proc/self/smaps", "re");
	bool found = false;
	char line[512];

	while (fgets(line, sizeof(line), file))
		found |= strstr(line, "VmFlags") && strstr(line, " uw") && !strstr(line, " ms");
	fclose(file);
	return found;
}

/* The event wakes the service thread, which then sees the clock. */
static void pass_time(char *buffer)
{
	stand_in.skew += 2 * WEFT_SECOND;
	pages_drop(buffer - SIZE);
}

Test(cache, gives_back_idle_pins_and_then_ends_its_watch)
{
	char *idle = pages_map(), *busy = pages_map();
	struct weft_cached_pin *pin = weft_pin_cache_add(&md, 0, busy, SIZE, 0);

	use_until_hit(idle, SIZE);
	await((pass_time(busy), stand_in.alive == 1));
	cr_assert(is_cached(busy, SIZE) && is_watched());
	weft_pin_cache_put(pin);
	await((pass_time(busy), !stand_in.alive && !is_watched()));
	use_until_hit(busy, SIZE);
	pages_drop(busy);
	cr_assert_not(use(busy, SIZE));
}

Test(cache, stays_within_its_bytes_and_keeps_what_is_used)
{
	char *buffers = map_private(32 * SIZE);

	limit_to(4 * SIZE);
	use(buffers, SIZE);
	for (size_t i = 1; i < 32; i++) {
		cr_assert(use(buffers, SIZE));
		weft_pin_cache_put(weft_pin_cache_add(&md, 0, buffers + i * SIZE, SIZE, 0));
		cr_assert_leq(stand_in.bytes, 4 * SIZE);
	}
	cr_assert(is_cached(buffers + 31 * SIZE, SIZE) && !is_cached(buffers + SIZE, SIZE));
	cr_assert_not(use(buffers, 5 * SIZE) || use(buffers, 5 * SIZE));
	cr_assert(is_cached(buffers, SIZE));
}

Test(cache, takes_half_of_the_memlock_limit)
{
	char *buffers = map_private(8 * SIZE);

	stand_in.hollow = true;
	cr_assert_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * SIZE, 4 * SIZE }), 0);
	for (size_t i = 0; i < 8; i++)
		use(buffers + i * SIZE, SIZE);
	cr_assert_eq(stand_in.bytes, 2 * SIZE);
}

Test(cache, stays_within_its_entries)
{
	const size_t most = 16384, more = most + 16;
	char *buffers = map_private(more * PAGE);

	stand_in.hollow = stand_in.locks_freely = true;
	/* No entry gets idle, however slow the host. */
	stand_in.frozen = true;
	for (size_t i = 0; i < more; i++)
		weft_pin_cache_put(weft_pin_cache_add(&md, 0, buffers + i * PAGE, PAGE, 0));
	await(stand_in.alive <= most);
	for (size_t i = more - most; i < more; i += 61)
		cr_assert(is_cached(buffers + i * PAGE, PAGE));
}

Test(cache, gives_way_when_something_else_cannot_be_pinned)
{
	char *idle = pages_map(), *busy = pages_map();
	struct weft_cached_pin *pin = weft_pin_cache_add(&md, 0, busy, SIZE, 0);

	use_until_hit(idle, SIZE);
	cr_assert(weft_reclaim());
	cr_assert(stand_in.alive == 1 && pin->pin.handle);
	cr_assert_not(weft_reclaim());
	weft_pin_cache_put(pin);
}

static void expect_no_cache(void)
{
	char *buffer = pages_map();

	for (int i = 0; i < 3; i++)
		cr_assert_not(use(buffer, SIZE));
	for (int i = 0; i < 300; i++)
		cr_assert_not(weft_pin_cache_is_worth(&md, 0, buffer, PAGE, 0, true));
	await(!stand_in.alive);
}

Test(cache, is_off_without_room)
{
	limit_to(0);
	expect_no_cache();
}

Test(cache, is_off_and_says_so_where_userfaultfd_is_forbidden)
{
	const struct weft_settings settings = { .pin_cache = SIZE };
	struct weft_pin_cache_info info;

	weft_pin_cache_query(&settings, &info);
	cr_assert(!info.obstacle && info.limit == SIZE);
	stand_in.forbids_userfaultfd = true;
	weft_pin_cache_query(&settings, &info);
	cr_assert(strstr(info.obstacle, "forbidden"));
	expect_no_cache();
}

Test(cache, pins_nothing_where_that_hides_memory_from_children)
{
	char *buffer = map_private(LARGE);

	limit_to(0);
	stand_in.hides_from_forks = true;
	cr_assert_null(weft_pin_cache_add(&md, 0, buffer, SIZE, 0));
	cr_assert_not(weft_pin_cache_is_worth(&md, 0, buffer, LARGE, 0, true));
}

Test(worth, a_buffer_is_pinned_when_it_comes_back)
{
	char *buffer = pages_map();

	cr_assert_not(offer(buffer, SIZE));
	cr_assert_eq(stand_in.pins, 0);
	cr_assert_not(offer(buffer, SIZE));
	cr_assert(offer(buffer, SIZE));
}

static size_t pins_of_fresh_buffers(uint64_t pin_time, size_t count)
{
	char *buffer = map_private(LARGE);

	limit_to(0);
	/* The first add makes a pin of its own. */
	use(buffer, PAGE);
	stand_in.frozen = true;
	stand_in.pin_time = pin_time;
	stand_in.pins = 0;
	for (size_t i = 0; i < count; i++)
		offer(buffer, LARGE);
	return stand_in.pins;
}

/* A copy of this size is taken to need 24 ms. */
Test(worth, a_fresh_buffer_is_pinned_where_that_beats_copying)
{
	cr_assert_eq(pins_of_fresh_buffers(WEFT_MILLISECOND, 20), 20);
	cr_assert_eq(pins_of_fresh_buffers(50 * WEFT_MILLISECOND, 20), 2);
}

/* The wire is taken to need 11 ms. */
Test(worth, a_pin_that_the_wire_waits_for_has_to_make_up_for_that)
{
	cr_assert_eq(pins_of_fresh_buffers(20 * WEFT_MILLISECOND, 4), 4);
	cr_assert_not(weft_pin_cache_is_worth_once(&md, 0, LARGE, false));
	cr_assert_eq(pins_of_fresh_buffers(10 * WEFT_MILLISECOND, 4), 4);
	cr_assert(weft_pin_cache_is_worth_once(&md, 0, LARGE, false));
}

Test(worth, pins_of_fresh_buffers_are_kept_only_while_some_come_back)
{
	char *buffers = map_private(16 * SIZE), *last = buffers + 14 * SIZE;

	stand_in.hollow = true;
	for (char *next = buffers; next <= last; next += SIZE)
		use(next, SIZE);
	cr_assert_not(is_cached(last, SIZE) || use(last, SIZE));
	cr_assert(use(last, SIZE) && use(buffers, SIZE));
	cr_assert(!use(last + SIZE, SIZE) && use(last + SIZE, SIZE));
}

Test(worth, a_trial_counts_for_the_length_that_was_asked_for)
{
	char *buffers = map_private(32 * SIZE);

	stand_in.hollow = true;
	stand_in.pin_time = WEFT_MILLISECOND;
	offer(buffers, 4 * SIZE - 1);
	offer(buffers + 8 * SIZE, 4 * SIZE - 1);
	cr_assert_not(weft_pin_cache_is_worth(&md, 0, buffers + 16 * SIZE, 4 * SIZE - 1, 0, true));
}

Test(worth, a_device_that_seemed_slow_is_tried_again)
{
	char *buffer = map_private(LARGE);

	cr_assert_eq(pins_of_fresh_buffers(50 * WEFT_MILLISECOND, 2), 2);
	stand_in.pin_time = 0;
	await((offer(buffer, LARGE), stand_in.pins > 2));
	cr_assert(weft_pin_cache_is_worth(&md, 0, buffer, LARGE, 0, true));
}

Test(worth, an_address_that_is_always_mapped_anew_counts_as_fresh_until_that_stops)
{
	char *buffer = pages_map();

	stand_in.pin_time = WEFT_MILLISECOND;
	for (int i = 0; i < 200; i++) {
		pages_replace(buffer, SIZE);
		cr_assert_not(offer(buffer, SIZE));
	}
	cr_assert_leq(stand_in.pins, 20);
	for (int i = 0; i < 16; i++)
		offer(buffer, SIZE);
	cr_assert(offer(buffer, SIZE));
	pages_replace(buffer, SIZE);
	cr_assert_not(offer(buffer, SIZE));
	cr_assert(offer(buffer, SIZE));
}
