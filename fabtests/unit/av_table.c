/* The names behind an address vector, private and shared between processes. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <weft/base/clock.h>
#include <weft/proto/av_shared.h>
#include "unit.h"

#define PATIENT                             \
	{                                   \
		.timeout = 10 * WEFT_SECOND \
	}
#define HASTY                                    \
	{                                        \
		.timeout = 50 * WEFT_MILLISECOND \
	}

static struct weft_av_table table;
static char scope[32];

static void open_table(void)
{
	weft_av_table_init(&table);
}

static void close_table(void)
{
	weft_av_table_fini(&table);
}

static void choose_scope(void)
{
	snprintf(scope, sizeof(scope), "unit-%ld", (long)getpid());
}

TestSuite(av_table, .init = open_table, .fini = close_table, .timeout = UNIT_TIMEOUT);
TestSuite(av_shared, .init = choose_scope, .timeout = UNIT_TIMEOUT);

static struct weft_name nth_name(uint32_t number)
{
	struct weft_name name = { .magic = WEFT_NAME_MAGIC, .family = AF_INET, .port = htons(7) };

	memcpy(name.ip, &number, sizeof(number));
	return name;
}

/* FI_ADDR_NOTAVAIL if it fails. */
static fi_addr_t insert(struct weft_av_table *into, uint32_t number)
{
	struct weft_name name = nth_name(number);
	fi_addr_t index = FI_ADDR_NOTAVAIL;

	weft_av_table_insert(into, &name, &index);
	return index;
}

static fi_addr_t find(struct weft_av_table *in, uint32_t number)
{
	struct weft_name name = nth_name(number);

	return weft_av_table_find(in, &name);
}

static bool holds(struct weft_av_table *in, fi_addr_t index, uint32_t number)
{
	struct weft_name name, expected = nth_name(number);

	return !weft_av_table_get(in, index, &name) && !memcmp(&name, &expected, sizeof(name));
}

Test(av_table, refuses_indices_that_hold_nothing)
{
	const fi_addr_t wrong[] = { 0, 2, 15, 16, (UINT64_C(1) << 32) + 1, FI_ADDR_NOTAVAIL };
	struct weft_name name;

	cr_assert_eq(find(&table, 1), FI_ADDR_NOTAVAIL);
	cr_assert_eq(insert(&table, 1), 0);
	cr_assert_eq(insert(&table, 2), 1);
	cr_assert_eq(weft_av_table_remove(&table, 0), 0);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		cr_assert_eq(weft_av_table_get(&table, wrong[i], &name), -FI_EINVAL);
		cr_assert_eq(weft_av_table_remove(&table, wrong[i]), -FI_EINVAL);
	}
	cr_assert_eq(table.removals, 1);
	cr_assert_eq(table.changes, 3);
}

Test(av_table, finds_a_duplicate_after_its_twin_is_removed)
{
	cr_assert_eq(insert(&table, 5), 0);
	cr_assert_eq(insert(&table, 5), 1);
	cr_assert_eq(weft_av_table_remove(&table, 1), 0);
	cr_assert_eq(find(&table, 5), 0);
	cr_assert_eq(weft_av_table_remove(&table, 0), 0);
	cr_assert_eq(find(&table, 5), FI_ADDR_NOTAVAIL);
}

Test(av_table, agrees_with_an_array_that_fills_its_lowest_gap)
{
	uint32_t model[500] = { 0 }, last = 0;
	uint64_t seed = 20;

	for (int step = 0; step < 50000; step++) {
		size_t index = next_random(&seed) % ARRAY_SIZE(model), lowest = 0;

		while (lowest < ARRAY_SIZE(model) && model[lowest])
			lowest++;
		/* It fills and drains by turns. */
		if (lowest < ARRAY_SIZE(model) &&
		    next_random(&seed) % 8 < (step / 2000 % 2 ? 1 : 6)) {
			model[lowest] = ++last;
			cr_assert_eq(insert(&table, last), lowest);
		} else if (model[index]) {
			cr_assert(holds(&table, index, model[index]));
			cr_assert_eq(find(&table, model[index]), index);
			cr_assert_eq(weft_av_table_remove(&table, index), 0);
			cr_assert_eq(find(&table, model[index]), FI_ADDR_NOTAVAIL);
			model[index] = 0;
		}
	}
}

static void remove_copies_in_no_order(struct weft_av_table *from)
{
	const uint32_t count = 1000;

	for (int round = 0; round < 2; round++) {
		for (uint32_t i = 0; i < count << round; i++)
			cr_assert_eq(insert(from, i % 2 ? i : 0), i);
		for (uint32_t i = 0; i < count << round; i++) {
			uint32_t index = i * 7 % (count << round);

			cr_assert(holds(from, find(from, index % 2 ? index : 0),
					index % 2 ? index : 0));
			cr_assert_eq(weft_av_table_remove(from, index), 0);
		}
		cr_assert(from->has_back_links);
		for (uint32_t i = 0; i < count << round; i++)
			cr_assert_eq(find(from, i), FI_ADDR_NOTAVAIL);
	}
}

Test(av_table, removes_copies_of_a_name_by_back_links)
{
	remove_copies_in_no_order(&table);
}

Test(av_shared, removes_copies_of_a_name_by_back_links)
{
	struct weft_av_shared shared = PATIENT;

	cr_assert_eq(weft_av_shared_open(&shared, scope, "av", true), 0);
	remove_copies_in_no_order(shared.av);
	weft_av_shared_close(&shared);
}

Test(av_table, takes_any_loopback_address_for_any_other)
{
	struct weft_name sought = nth_name(htonl(INADDR_LOOPBACK + 9));

	for (uint32_t host = 0; host < 2; host++) {
		cr_assert_eq(weft_av_table_find_any(&table, &sought, 1), FI_ADDR_NOTAVAIL);
		cr_assert_eq(insert(&table, htonl(INADDR_LOOPBACK + host)), 0);
		cr_assert_eq(table.odd_loopbacks, host);
		cr_assert_eq(weft_av_table_find_any(&table, &sought, 1), 0);
		cr_assert_eq(weft_av_table_remove(&table, 0), 0);
	}
	cr_assert_eq(table.odd_loopbacks, 0);
}

/* Just past a doubling is the worst case. */
Test(av_table, keeps_a_million_names_in_96_bytes_each)
{
	const uint32_t count = (1 << 20) + 1;
	uint32_t wrong = 0;

	for (uint32_t i = 0; i < count; i++)
		wrong += insert(&table, i) != i;
	for (uint32_t i = 0; i < count; i++)
		wrong += find(&table, i) != i;
	cr_assert_eq(wrong, 0);
	cr_assert_leq(weft_av_table_footprint(&table), (size_t)96 * count);
}

static bool exists(const char *path)
{
	int fd = shm_open(path, O_RDONLY, 0);

	return fd >= 0 && !close(fd);
}

static void assert_child_succeeds(pid_t child)
{
	int status;

	cr_assert_eq(waitpid(child, &status, 0), child);
	cr_assert_eq(status, 0);
}

Test(av_shared, shows_what_another_process_inserts)
{
	struct weft_av_shared shared = PATIENT, theirs = PATIENT;
	pid_t child;

	cr_assert_eq(weft_av_shared_open(&shared, scope, "a/../b", true), 0);
	cr_assert_eq(insert(shared.av, 0), 0);
	child = fork();
	if (!child) {
		if (weft_av_shared_open(&theirs, scope, "a/../b", false))
			_exit(1);
		for (uint32_t i = 1; i < 1000; i++)
			insert(theirs.av, i);
		weft_av_table_remove(theirs.av, 7);
		weft_av_shared_close(&theirs);
		_exit(0);
	}
	assert_child_succeeds(child);

	cr_assert(holds(shared.av, 999, 999));
	cr_assert_eq(find(shared.av, 500), 500);
	cr_assert_eq(shared.av->removals, 1);
	cr_assert_eq(weft_av_table_addresses(shared.av)[6], 6);
	cr_assert_eq(weft_av_table_addresses(shared.av)[7], FI_ADDR_NOTAVAIL);
	weft_av_shared_close(&shared);
}

Test(av_shared, lasts_until_its_last_close)
{
	struct weft_av_shared first = PATIENT, second = PATIENT, other = PATIENT;

	cr_assert_eq(weft_av_shared_open(&first, scope, "av", false), -FI_ENOENT);
	cr_assert_eq(weft_av_shared_open(&first, scope, "av", true), 0);
	cr_assert_eq(weft_av_shared_open(&other, scope, "av2", false), -FI_ENOENT);
	cr_assert_eq(insert(first.av, 9), 0);
	cr_assert_eq(weft_av_shared_open(&second, scope, "av", true), 0);

	weft_av_shared_close(&first);
	cr_assert(exists(second.path));
	cr_assert(holds(second.av, 0, 9));
	weft_av_shared_close(&second);
	cr_assert_not(exists(second.path));
}

Test(av_shared, starts_empty_after_its_holder_died)
{
	struct weft_av_shared shared = PATIENT;
	pid_t child = fork();

	if (!child)
		_exit(weft_av_shared_open(&shared, scope, "av", true) || insert(shared.av, 9));
	assert_child_succeeds(child);

	cr_assert_eq(weft_av_shared_open(&shared, scope, "av", true), 0);
	cr_assert_eq(find(shared.av, 9), FI_ADDR_NOTAVAIL);
	weft_av_shared_close(&shared);
	cr_assert_not(exists(shared.path));
}

/* Every name is found where it is, and the vacancies are given out lowest first. */
static void assert_whole(struct weft_av_table *shared_table)
{
	const uint32_t used = shared_table->used;
	struct weft_name name;

	for (uint32_t i = 0; i < used; i++) {
		bool held = !weft_av_table_get(shared_table, i, &name);

		if (weft_av_table_addresses(shared_table)[i] != (held ? i : FI_ADDR_NOTAVAIL) ||
		    (held ? !holds(shared_table, i, i) || find(shared_table, i) != i :
			    insert(shared_table, i) != i))
			cr_assert_fail("entry %u of %u is wrong", i, used);
	}
}

__attribute__((noreturn)) static void churn(struct weft_av_table *shared_table, uint64_t state)
{
	for (;;) {
		uint32_t one = next_random(&state) % 16, other = 16 + next_random(&state) % 16;

		weft_av_table_remove(shared_table, other);
		weft_av_table_remove(shared_table, one);
		insert(shared_table, one);
		insert(shared_table, other);
	}
}

Test(av_shared, outlives_a_process_that_is_killed_anywhere)
{
	struct weft_av_shared shared = PATIENT;

	cr_assert_eq(weft_av_shared_open(&shared, scope, "av", true), 0);
	for (uint32_t i = 0; i < 32; i++)
		insert(shared.av, i);
	/* Only a repair counts a removal in a call that looks. */
	for (uint64_t seed = 1, repairs = 0; repairs < 30; seed++) {
		uint64_t removals = shared.av->removals;
		pid_t child = fork();

		if (!child)
			churn(shared.av, seed);
		while (shared.av->removals < removals + 100)
			usleep(100);
		cr_assert_eq(kill(child, SIGKILL), 0);
		cr_assert_eq(waitpid(child, NULL, 0), child);
		removals = shared.av->removals;
		find(shared.av, 0);
		repairs += shared.av->removals != removals;
		assert_whole(shared.av);
	}
	weft_av_shared_close(&shared);
}

Test(av_shared, answers_lookups_behind_a_process_that_is_stopped_anywhere)
{
	struct weft_av_shared shared = HASTY;
	int status, refusals = 0;
	pid_t child;

	cr_assert_eq(weft_av_shared_open(&shared, scope, "av", true), 0);
	for (uint32_t i = 0; i < 33; i++)
		insert(shared.av, i);
	child = fork();
	if (!child)
		churn(shared.av, 1);
	while (refusals < 5) {
		uint64_t removals = shared.av->removals;

		while (shared.av->removals < removals + 100)
			usleep(100);
		cr_assert_eq(kill(child, SIGSTOP), 0);
		cr_assert_eq(waitpid(child, &status, WUNTRACED), child);
		cr_expect(holds(shared.av, 32, 32));
		cr_expect_eq(find(shared.av, 32), 32);
		refusals += weft_av_table_remove(shared.av, 99) == -FI_ETIMEDOUT;
		cr_assert_eq(kill(child, SIGCONT), 0);
	}
	cr_assert_eq(kill(child, SIGKILL), 0);
	cr_assert_eq(waitpid(child, NULL, 0), child);
	weft_av_shared_close(&shared);
}

Test(av_shared, opens_and_closes_in_time_behind_a_process_that_stays_at_the_gate)
{
	struct weft_av_shared first = HASTY, second = HASTY;
	struct flock gate = { .l_type = F_WRLCK, .l_len = 1 };
	int fd;

	cr_assert_eq(weft_av_shared_open(&first, scope, "av", true), 0);
	fd = shm_open(first.path, O_RDWR, 0);
	cr_assert_eq(fcntl(fd, F_OFD_SETLK, &gate), 0);
	cr_assert_eq(weft_av_shared_open(&second, scope, "av", true), -FI_ETIMEDOUT);
	weft_av_shared_close(&first);
	close(fd);
	cr_assert_eq(weft_av_shared_open(&second, scope, "av", false), -FI_ENOENT);
	cr_assert_not(exists(first.path));
}

Test(av_shared, opens_though_somebody_has_taken_the_name_that_it_had)
{
	struct weft_av_shared first = PATIENT, second = PATIENT;
	char taken[PATH_MAX];

	cr_assert_eq(weft_av_shared_open(&first, scope, "av", true), 0);
	weft_av_shared_close(&first);
	snprintf(taken, sizeof(taken), "/dev/shm%s", first.path);
	cr_assert_eq(mkdir(taken, 0700), 0);
	cr_expect_eq(weft_av_shared_open(&first, scope, "av", true), 0);
	cr_expect_eq(weft_av_shared_open(&second, scope, "av", false), 0);
	cr_assert_eq(rmdir(taken), 0);
	cr_assert_eq(insert(first.av, 9), 0);
	cr_assert(holds(second.av, 0, 9));
	weft_av_shared_close(&first);
	weft_av_shared_close(&second);
}

enum {
	MAKERS = 4,
	MAKINGS = 50
};

static void meet(_Atomic unsigned int *arrivals, unsigned int meeting)
{
	for (++*arrivals; *arrivals < meeting * MAKERS;)
		sched_yield();
}

static int make_and_count(_Atomic unsigned int *arrivals)
{
	struct weft_av_shared shared = PATIENT;
	int wrong = 0;

	for (unsigned int round = 0; round < MAKINGS; round++) {
		meet(arrivals, 3 * round + 1);
		if (weft_av_shared_open(&shared, scope, "av", true))
			return 1;
		insert(shared.av, round);
		meet(arrivals, 3 * round + 2);
		wrong |= shared.av->used != MAKERS;
		meet(arrivals, 3 * round + 3);
		weft_av_shared_close(&shared);
	}
	return wrong;
}

Test(av_shared, is_one_though_several_processes_make_it_at_once)
{
	_Atomic unsigned int *arrivals = mmap(NULL, sizeof(*arrivals), PROT_READ | PROT_WRITE,
					      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t children[MAKERS];

	for (size_t i = 0; i < MAKERS; i++) {
		children[i] = fork();
		if (!children[i])
			_exit(make_and_count(arrivals));
	}
	for (size_t i = 0; i < MAKERS; i++)
		assert_child_succeeds(children[i]);
}
