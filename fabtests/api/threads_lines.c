/*
 * Two threads on two endpoints, or two contexts, of one domain write no cache line that the other
 * uses, which rules out a common lock. Nor do they write to a heap block that is not made of whole
 * lines. This does not hold on ud, whose endpoints share a timer.
 */
#include "rig/threads.h"
#include "rig/trace.h"

#define THREADS 2
/* More than a small cache of regions would hold. */
#define REGIONS 21
/* Every size meets every region. */
#define ROUNDS (5 * REGIONS)
/* Far enough apart for a careless choice of lock to be the same. */
#define SPACING MIB
#define TRACED                                                                       \
	.prepare = load_traced_plugin, .ep.caps = MT_CAPS, .ep.order = FI_ORDER_RAW, \
	.ep.window_size = THREADS * SPACING

struct runner {
	struct mt_thread thread;
	struct rig *rig;
	struct trace *trace;
};

static void load_traced_plugin(struct rig *rig)
{
	setenv("FI_PROVIDER_PATH", TRACED_PROVIDER_PATH, 1);
	/* The look at silent peers, eight times in each timeout, is no part of a post or a poll. */
	setenv("FI_WEFT_TIMEOUT", "24h", 1);
}

static void run_rounds(struct runner *runner, int phase)
{
	struct rig *rig = runner->rig;
	struct rig_remote window = rig->ep.peer[(rig->rank + 1) % rig->ranks];

	for (int i = 0; i < ROUNDS; i++) {
		window.key = 1 + i % REGIONS;
		mt_round(&runner->thread, &window);
	}
	rig->board[phase]++;
	rig_while(rig->board[phase] < (uint64_t)rig->ranks * THREADS)
		mt_poll(runner->thread.mt);
}

/* First uses share much: they connect, and look up addresses and regions. */
static void *run(void *argument)
{
	struct runner *runner = argument;

	run_rounds(runner, 0);
	runner->trace = trace_start();
	run_rounds(runner, 1);
	trace_stop();
	return NULL;
}

static const struct runner *trace_threads(struct rig *rig, struct mt_ep *one, struct mt_ep *other)
{
	static struct runner runners[THREADS];
	struct rig_region regions[REGIONS];
	pthread_t threads[THREADS];

	for (size_t i = 0; i < REGIONS; i++)
		rig_region_open(&regions[i], &rig->ep,
				(struct rig_region_options){ .key = 1 + i,
							     .memory = rig->ep.window.memory,
							     .size = rig->ep.window.size });
	rig_barrier(rig);
	for (size_t i = 0; i < THREADS; i++) {
		struct mt_thread *self = &runners[i].thread;

		runners[i].rig = rig;
		self->mt = i ? other : one;
		self->tag = i;
		self->sum = i * SPACING;
		self->area = i * SPACING + MT_BYTES;
		rig_ok(pthread_create(&threads[i], NULL, run, &runners[i]));
	}
	for (size_t i = 0; i < THREADS; i++) {
		rig_ok(pthread_join(threads[i], NULL));
		/* It has seen at least a whole receive buffer being filled. */
		rig_true(trace_written_lines(runners[i].trace) > MT_BYTES / 64);
	}
	rig_barrier(rig);
	for (size_t i = 0; i < REGIONS; i++)
		rig_region_close(&regions[i]);
	rig_true(rig_counter(&rig->ep, rig_peers_counter(rig->link)) > 0);
	return runners;
}

static void expect_apart(struct rig *rig, struct mt_ep eps[THREADS])
{
	const struct runner *runners = trace_threads(rig, &eps[0], &eps[1]);

	for (size_t i = 0; i < THREADS; i++) {
		const char *offence = trace_find_shared(runners[i].trace, runners[!i].trace) ?:
					      trace_find_exposed(runners[i].trace);

		rig_check(!offence, "%s", offence);
	}
	mt_close(eps, THREADS);
}

RIG_TEST_ALL(lines, two_endpoints_share_nothing_that_is_written, TRACED)
{
	struct mt_ep eps[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		mt_open_plain(&eps[i], rig, &rig->ep);
	expect_apart(rig, eps);
}

RIG_TEST_ALL(lines, two_contexts_share_nothing_that_is_written, TRACED)
{
	struct mt_ep eps[CONTEXTS];

	mt_open_contexts(eps, rig, &rig->ep);
	expect_apart(rig, eps);
}

RIG_TEST_ALL(lines, the_trace_shows_that_two_threads_on_one_context_do_share, TRACED)
{
	struct mt_ep eps[CONTEXTS];
	const struct runner *runners;

	mt_open_contexts(eps, rig, &rig->ep);
	runners = trace_threads(rig, eps, eps);
	rig_true(trace_find_shared(runners[0].trace, runners[1].trace));
	mt_close(eps, CONTEXTS);
}
