/*
 * Real limits. The trial of transfers runs with no room at all, then with a little more each time,
 * until it has enough. The limit is lifted when something has failed, or when weft has named it and
 * then waits.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <weft/base/service.h>
#include "rig/census.h"
#include "rig/trial.h"

#define WAIT_NS (RIG_SECOND / 10)
#define NO_STACK "ulimit -v for a stack"

struct shortage {
	int resource;
	const char *saying;
	rlim_t (*limit_for)(unsigned int room);
	unsigned int room;
	/* What the trials have met, on the board. */
	struct met {
		unsigned int limits, failures, fallbacks, stacks;
		bool refused;
	} * met;
};

static struct shortage shortage;
static struct rlimit usual;
static bool failed;

static bool was_named(void)
{
	return times_said(shortage.saying) ||
	       (shortage.resource == RLIMIT_AS && times_said(NO_STACK));
}

static void lift(void)
{
	rig_ok(setrlimit(shortage.resource, &usual));
}

static void lift_after_failure(void)
{
	failed = true;
	lift();
}

static void lift_after_waiting(void)
{
	static uint64_t since;

	if (!since && was_named())
		since = rig_now();
	if (since && rig_now() > since + WAIT_NS)
		lift();
}

static void run_short(void *unused)
{
	struct census before;

	keep_stderr();
	before = census_take();
	rig_ok(setrlimit(shortage.resource,
			 &(struct rlimit){ shortage.limit_for(shortage.room), usual.rlim_max }));
	trial_transfers();
	trial_close_all();
	lift();
	census_expect(&before, 0);
	rig_true(times_said(shortage.saying) <= 1 && times_said(NO_STACK) <= 1);
	shortage.met->stacks += times_said(NO_STACK);
	shortage.met->limits += was_named();
	shortage.met->failures += failed;
	shortage.met->fallbacks += trial.fell_to_tcp && !failed;
}

static void run_with_ever_more_room(struct rig *rig)
{
	struct met *met = shortage.met = (struct met *)rig->board;

	trial_allow_tcp();
	rig_ok(getrlimit(shortage.resource, &usual));
	trial = (struct trial){ .link = rig->link,
				.single_copy = rig->single_copy,
				.failures_left = 2,
				.refused = &met->refused,
				.struck = was_named,
				.on_failure = lift_after_failure };
	keep_stderr();
	trial_transfers();
	trial_close_all();

	trial.on_idle = lift_after_waiting;
	for (; met->limits == shortage.room; shortage.room++) {
		const char *failure = rig_try(run_short, NULL);

		rig_check(!failure, "with room %u: %s", shortage.room, failure);
	}
	printf("%s: %u trials, %u with an error, %u fell to tcp\n", shortage.saying, met->limits,
	       met->failures, met->fallbacks);
	fflush(stdout);
	rig_true(met->failures > 0);
}

static rlim_t descriptors_for(unsigned int room)
{
	int limit = 0;

	while (fcntl(limit, F_GETFD) >= 0 || room--)
		limit++;
	return (rlim_t)limit;
}

RIG_TEST(shortage, of_descriptors, ALONE, .timeout = 600)
{
	shortage = (struct shortage){ .resource = RLIMIT_NOFILE,
				      .saying = "out of file descriptors: raise ulimit -n",
				      .limit_for = descriptors_for };
	run_with_ever_more_room(rig);
	rig_true(rig->link != RIG_SHM || shortage.met->fallbacks > 0);
}

/* A sanitizer ends the process when it cannot map its own memory. */
#ifndef __SANITIZE_ADDRESS__
/* The fine steps begin where the service thread's stack fits. */
static rlim_t address_space_for(unsigned int room)
{
	const size_t spare = room ? WEFT_STACK_SIZE + 8 * KIB * room * room : 0;
	FILE *file = fopen("/proc/self/statm", "re");
	char line[128];

	rig_true(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtoul(line, NULL, 10) * getpagesize() + spare;
}

RIG_TEST(shortage, of_address_space, ALONE, .timeout = 600)
{
	shortage = (struct shortage){ .resource = RLIMIT_AS,
				      .saying = "out of memory: raise ulimit -v",
				      .limit_for = address_space_for };
	run_with_ever_more_room(rig);
	rig_true(shortage.met->stacks && shortage.met->limits > shortage.met->stacks);
}
#endif
