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
#include <weft/proto/shared_directory.h>
#include "unit.h"

#define PATIENT                             \
	{                                   \
		.timeout = 10 * WEFT_SECOND \
	}
#define HASTY                                    \
	{                                        \
		.timeout = 50 * WEFT_MILLISECOND \
	}

static struct weft_directory directory;
static char scope[32];

static void open_directory(void)
{
	weft_directory_init(&directory);
}

static void close_directory(void)
{
	weft_directory_fini(&directory);
}

static void choose_scope(void)
{
	snprintf(scope, sizeof(scope), "unit-%ld", (long)getpid());
}

TestSuite(directory, .init = open_directory, .fini = close_directory, .timeout = UNIT_TIMEOUT);
TestSuite(shared_directory, .init = choose_scope, .timeout = UNIT_TIMEOUT);

static struct weft_name nth_name(uint32_t number)
{
	struct weft_name name = { .magic = WEFT_NAME_MAGIC, .family = AF_INET, .port = htons(7) };

	memcpy(name.ip, &number, sizeof(number));
	return name;
}

/* FI_ADDR_NOTAVAIL if it fails. */
static fi_addr_t insert(struct weft_directory *into, uint32_t number)
{
	struct weft_name name = nth_name(number);
	fi_addr_t index = FI_ADDR_NOTAVAIL;

	weft_directory_insert(into, &name, &index);
	return index;
}

static fi_addr_t find(struct weft_directory *in, uint32_t number)
{
	struct weft_name name = nth_name(number);

	return weft_directory_find(in, &name);
}

static bool holds(struct weft_directory *in, fi_addr_t index, uint32_t number)
{
	struct weft_name name, expected = nth_name(number);

	return !weft_directory_get(in, index, &name) && !memcmp(&name, &expected, sizeof(name));
}

Test(directory, refuses_indices_that_hold_nothing)
{
	const fi_addr_t wrong[] = { 0, 2, 15, 16, (UINT64_C(1) << 32) + 1, FI_ADDR_NOTAVAIL };
	struct weft_name name;

	cr_assert_eq(find(&directory, 1), FI_ADDR_NOTAVAIL);
	cr_assert_eq(insert(&directory, 1), 0);
	cr_assert_eq(insert(&directory, 2), 1);
	cr_assert_eq(weft_directory_remove(&directory, 0), 0);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		cr_assert_eq(weft_directory_get(&directory, wrong[i], &name), -FI_EINVAL);
		cr_assert_eq(weft_directory_remove(&directory, wrong[i]), -FI_EINVAL);
	}
	cr_assert_eq(directory.removals, 1);
	cr_assert_eq(directory.changes, 3);
}

Test(directory, finds_a_duplicate_after_its_twin_is_removed)
{
	cr_assert_eq(insert(&directory, 5), 0);
	cr_assert_eq(insert(&directory, 5), 1);
	cr_assert_eq(weft_directory_remove(&directory, 1), 0);
	cr_assert_eq(find(&directory, 5), 0);
	cr_assert_eq(weft_directory_remove(&directory, 0), 0);
	cr_assert_eq(find(&directory, 5), FI_ADDR_NOTAVAIL);
}

Test(directory, agrees_with_an_array_that_fills_its_lowest_gap)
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
			cr_assert_eq(insert(&directory, last), lowest);
		} else if (model[index]) {
			cr_assert(holds(&directory, index, model[index]));
			cr_assert_eq(find(&directory, model[index]), index);
			cr_assert_eq(weft_directory_remove(&directory, index), 0);
			cr_assert_eq(find(&directory, model[index]), FI_ADDR_NOTAVAIL);
			model[index] = 0;
		}
	}
}

/* Just past a doubling is the worst case. */
Test(directory, keeps_a_million_names_in_96_bytes_each)
{
	const uint32_t count = (1 << 20) + 1;
	uint32_t wrong = 0;

	for (uint32_t i = 0; i < count; i++)
		wrong += insert(&directory, i) != i;
	for (uint32_t i = 0; i < count; i++)
		wrong += find(&directory, i) != i;
	cr_assert_eq(wrong, 0);
	cr_assert_leq(weft_directory_footprint(&directory), (size_t)96 * count);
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

Test(shared_directory, shows_what_another_process_inserts)
{
	struct weft_shared_directory shared = PATIENT, theirs = PATIENT;
	pid_t child;

	cr_assert_eq(weft_shared_directory_open(&shared, scope, "a/../b", true), 0);
	cr_assert_eq(insert(shared.directory, 0), 0);
	child = fork();
	if (!child) {
		if (weft_shared_directory_open(&theirs, scope, "a/../b", false))
			_exit(1);
		for (uint32_t i = 1; i < 1000; i++)
			insert(theirs.directory, i);
		weft_directory_remove(theirs.directory, 7);
		weft_shared_directory_close(&theirs);
		_exit(0);
	}
	assert_child_succeeds(child);

	cr_assert(holds(shared.directory, 999, 999));
	cr_assert_eq(find(shared.directory, 500), 500);
	cr_assert_eq(shared.directory->removals, 1);
	cr_assert_eq(weft_directory_addresses(shared.directory)[6], 6);
	cr_assert_eq(weft_directory_addresses(shared.directory)[7], FI_ADDR_NOTAVAIL);
	weft_shared_directory_close(&shared);
}

Test(shared_directory, lasts_until_its_last_close)
{
	struct weft_shared_directory first = PATIENT, second = PATIENT, other = PATIENT;

	cr_assert_eq(weft_shared_directory_open(&first, scope, "av", false), -FI_ENOENT);
	cr_assert_eq(weft_shared_directory_open(&first, scope, "av", true), 0);
	cr_assert_eq(weft_shared_directory_open(&other, scope, "av2", false), -FI_ENOENT);
	cr_assert_eq(insert(first.directory, 9), 0);
	cr_assert_eq(weft_shared_directory_open(&second, scope, "av", true), 0);

	weft_shared_directory_close(&first);
	cr_assert(exists(second.path));
	cr_assert(holds(second.directory, 0, 9));
	weft_shared_directory_close(&second);
	cr_assert_not(exists(second.path));
}

Test(shared_directory, starts_empty_after_its_holder_died)
{
	struct weft_shared_directory shared = PATIENT;
	pid_t child = fork();

	if (!child)
		_exit(weft_shared_directory_open(&shared, scope, "av", true) ||
		      insert(shared.directory, 9));
	assert_child_succeeds(child);

	cr_assert_eq(weft_shared_directory_open(&shared, scope, "av", true), 0);
	cr_assert_eq(find(shared.directory, 9), FI_ADDR_NOTAVAIL);
	weft_shared_directory_close(&shared);
	cr_assert_not(exists(shared.path));
}

/* Every name is found where it is, and the vacancies are given out lowest first. */
static void assert_whole(struct weft_directory *table)
{
	const uint32_t used = table->used;
	struct weft_name name;

	for (uint32_t i = 0; i < used; i++) {
		bool held = !weft_directory_get(table, i, &name);

		if (weft_directory_addresses(table)[i] != (held ? i : FI_ADDR_NOTAVAIL) ||
		    (held ? !holds(table, i, i) || find(table, i) != i : insert(table, i) != i))
			cr_assert_fail("entry %u of %u is wrong", i, used);
	}
}

__attribute__((noreturn)) static void churn(struct weft_directory *table, uint64_t state)
{
	for (;;) {
		uint32_t one = next_random(&state) % 16, other = 16 + next_random(&state) % 16;

		weft_directory_remove(table, other);
		weft_directory_remove(table, one);
		insert(table, one);
		insert(table, other);
	}
}

Test(shared_directory, outlives_a_process_that_is_killed_anywhere)
{
	struct weft_shared_directory shared = PATIENT;

	cr_assert_eq(weft_shared_directory_open(&shared, scope, "av", true), 0);
	for (uint32_t i = 0; i < 32; i++)
		insert(shared.directory, i);
	/* Only a repair counts a removal in a call that looks. */
	for (uint64_t seed = 1, repairs = 0; repairs < 30; seed++) {
		uint64_t removals = shared.directory->removals;
		pid_t child = fork();

		if (!child)
			churn(shared.directory, seed);
		while (shared.directory->removals < removals + 100)
			usleep(100);
		cr_assert_eq(kill(child, SIGKILL), 0);
		cr_assert_eq(waitpid(child, NULL, 0), child);
		removals = shared.directory->removals;
		find(shared.directory, 0);
		repairs += shared.directory->removals != removals;
		assert_whole(shared.directory);
	}
	weft_shared_directory_close(&shared);
}

Test(shared_directory, answers_lookups_behind_a_process_that_is_stopped_anywhere)
{
	struct weft_shared_directory shared = HASTY;
	int status, refusals = 0;
	pid_t child;

	cr_assert_eq(weft_shared_directory_open(&shared, scope, "av", true), 0);
	for (uint32_t i = 0; i < 33; i++)
		insert(shared.directory, i);
	child = fork();
	if (!child)
		churn(shared.directory, 1);
	while (refusals < 5) {
		uint64_t removals = shared.directory->removals;

		while (shared.directory->removals < removals + 100)
			usleep(100);
		cr_assert_eq(kill(child, SIGSTOP), 0);
		cr_assert_eq(waitpid(child, &status, WUNTRACED), child);
		cr_expect(holds(shared.directory, 32, 32));
		cr_expect_eq(find(shared.directory, 32), 32);
		refusals += weft_directory_remove(shared.directory, 99) == -FI_ETIMEDOUT;
		cr_assert_eq(kill(child, SIGCONT), 0);
	}
	cr_assert_eq(kill(child, SIGKILL), 0);
	cr_assert_eq(waitpid(child, NULL, 0), child);
	weft_shared_directory_close(&shared);
}

Test(shared_directory, opens_and_closes_in_time_behind_a_process_that_stays_at_the_gate)
{
	struct weft_shared_directory first = HASTY, second = HASTY;
	struct flock gate = { .l_type = F_WRLCK, .l_len = 1 };
	int fd;

	cr_assert_eq(weft_shared_directory_open(&first, scope, "av", true), 0);
	fd = shm_open(first.path, O_RDWR, 0);
	cr_assert_eq(fcntl(fd, F_OFD_SETLK, &gate), 0);
	cr_assert_eq(weft_shared_directory_open(&second, scope, "av", true), -FI_ETIMEDOUT);
	weft_shared_directory_close(&first);
	close(fd);
	cr_assert_eq(weft_shared_directory_open(&second, scope, "av", false), -FI_ENOENT);
	cr_assert_not(exists(first.path));
}

Test(shared_directory, opens_though_somebody_has_taken_the_name_that_it_had)
{
	struct weft_shared_directory first = PATIENT, second = PATIENT;
	char taken[PATH_MAX];

	cr_assert_eq(weft_shared_directory_open(&first, scope, "av", true), 0);
	weft_shared_directory_close(&first);
	snprintf(taken, sizeof(taken), "/dev/shm%s", first.path);
	cr_assert_eq(mkdir(taken, 0700), 0);
	cr_expect_eq(weft_shared_directory_open(&first, scope, "av", true), 0);
	cr_expect_eq(weft_shared_directory_open(&second, scope, "av", false), 0);
	cr_assert_eq(rmdir(taken), 0);
	cr_assert_eq(insert(first.directory, 9), 0);
	cr_assert(holds(second.directory, 0, 9));
	weft_shared_directory_close(&first);
	weft_shared_directory_close(&second);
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
	struct weft_shared_directory shared = PATIENT;
	int wrong = 0;

	for (unsigned int round = 0; round < MAKINGS; round++) {
		meet(arrivals, 3 * round + 1);
		if (weft_shared_directory_open(&shared, scope, "av", true))
			return 1;
		insert(shared.directory, round);
		meet(arrivals, 3 * round + 2);
		wrong |= shared.directory->used != MAKERS;
		meet(arrivals, 3 * round + 3);
		weft_shared_directory_close(&shared);
	}
	return wrong;
}

Test(shared_directory, is_one_though_several_processes_make_it_at_once)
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
