#include <stdlib.h>
#include <string.h>
#include <time.h>
#include "measure.h"
#include "session.h"

#define ROUND_SECONDS_MAX 0.1

enum {
	ROUNDS_WANTED = 5,
	ROUNDS_MIN = 3, /* even where one outlasts the time */
	ROUNDS_MAX = 2048,
	GROWTH_MAX = 16,
};

struct bench {
	struct session session;
	const struct options *options;
	size_t figures, figures_done;
};

const char *size_text(size_t size, char text[24])
{
	static const char *const units[] = { "", "K", "M", "G" };
	size_t unit = 0;

	for (; size && size % 1024 == 0 && unit < ARRAY_SIZE(units) - 1; size /= 1024)
		unit++;
	snprintf(text, 24, "%zu%s", size, units[unit]);
	return text;
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static double run_round(struct bench *bench, const struct round *round, double spent)
{
	double done = ((double)bench->figures_done + spent / bench->options->time) /
		      (double)bench->figures;

	worker_note(json_pack("{so sf}", "doing",
			      text_value("timing %s of %zu bytes, %zu at a time",
					 round->workload->plural, round->size, round->window),
			      "done", done));
	return session_lead(&bench->session, round);
}

/* The median of the rounds, in seconds for a batch. The first, and those that are too short, warm up. */
static double time_batch(struct bench *bench, struct round round)
{
	double time = bench->options->time, aim = time / ROUNDS_WANTED, spent = 0,
	       samples[ROUNDS_MAX];
	size_t count = 0;

	aim = aim < ROUND_SECONDS_MAX ? aim : ROUND_SECONDS_MAX;
	round.batches = 1;
	run_round(bench, &round, 0);
	while ((spent < time || count < ROUNDS_MIN) && count < ROUNDS_MAX) {
		double seconds = run_round(bench, &round, spent < time ? spent : time),
		       growth = aim / seconds;

		if (growth <= 2) {
			samples[count++] = seconds / (double)round.batches;
			spent += seconds;
		}
		round.batches =
			(uint64_t)((double)round.batches * (growth < GROWTH_MAX ? growth : GROWTH_MAX)) ?:
				1;
	}
	bench->figures_done++;
	qsort(samples, count, sizeof(*samples), ascending);
	return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

/* The path whose counter has grown most, or null. Takes the reference. */
static json_t *path_since(const struct bench *bench, const char *prefix, json_t *before)
{
	json_t *now = endpoint_counters(&bench->session.endpoint), *value, *path;
	const char *name, *busiest = NULL;
	long long most = 0;

	json_object_foreach(now, name, value) {
		long long grown = json_integer_value(value) - get_number(before, name);

		if (!strncmp(name, prefix, strlen(prefix)) && grown > most &&
		    strcmp(name, "atomic_loopback") != 0) {
			busiest = name + strlen(prefix);
			most = grown;
		}
	}
	path = busiest ? json_string(busiest) : json_null();
	json_decref(now);
	json_decref(before);
	return path;
}

static size_t window_for(const struct bench *bench, size_t size)
{
	size_t window = bench->options->window, fits = SESSION_SPAN / size ?: 1;

	window = window < fits ? window : fits;
	return window < bench->session.endpoint.depth ? window : bench->session.endpoint.depth;
}

static json_t *measure_row(struct bench *bench, const struct workload *workload, size_t size)
{
	const char *obstacle = workload_obstacle(workload, &bench->session.endpoint, size);
	size_t window = window_for(bench, size);
	double latency, rate;
	json_t *before;

	if (obstacle) {
		bench->figures_done += 2;
		return json_pack("{ss sI ss}", "test", workload->name, "size", (json_int_t)size,
				 "skipped", obstacle);
	}
	before = endpoint_counters(&bench->session.endpoint);
	latency = time_batch(bench, (struct round){ workload, size, .window = 1, .echo = true });
	latency /= workload->answer ? 2 : 1;
	rate = (double)window /
	       time_batch(bench, (struct round){ workload, size, .window = window });
	return json_pack("{ss sI sI sf sf sf so}", "test", workload->name, "size", (json_int_t)size,
			 "window", (json_int_t)window, "latency_us", latency * 1e6,
			 "operations_per_second", rate, "bytes_per_second", rate * (double)size,
			 "path", path_since(bench, workload->counters, before));
}

static size_t rows_of(const struct options *options, enum workload_index index)
{
	if (options->tests && !(options->tests & 1U << index))
		return 0;
	return workloads[index].one_word ? 1 : options->size_count;
}

static void lead(struct bench *bench)
{
	const struct options *options = bench->options;

	worker_note(json_pack("{ss}", "doing", "sending the first message"));
	session_lead(&bench->session, &(struct round){ &workloads[WORKLOAD_MSG], 1, 1, 1, true });
	worker_note(json_pack("{so}", "setup", session_describe(&bench->session)));

	for (enum workload_index index = 0; index < WORKLOADS; index++)
		bench->figures += 2 * rows_of(options, index);
	for (enum workload_index index = 0; index < WORKLOADS; index++) {
		for (size_t row = 0; row < rows_of(options, index); row++) {
			size_t size =
				workloads[index].one_word ? sizeof(uint64_t) : options->sizes[row];

			worker_note(json_pack("{so}", "row",
					      measure_row(bench, &workloads[index], size)));
		}
	}
}

static double cpu_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

json_t *measure(const void *plan, enum role role)
{
	const struct bench_plan *wanted = plan;
	struct bench bench = { .options = wanted->options };
	double start, cpu_start, share;
	json_t *result;

	session_open(&bench.session, &wanted->attr, role);
	start = seconds_now();
	cpu_start = cpu_seconds();
	if (role == LEADER)
		lead(&bench);
	else
		session_follow(&bench.session);
	share = (cpu_seconds() - cpu_start) / (seconds_now() - start);
	result = session_close(&bench.session);
	json_object_set_new(result, "cpu_share", json_real(share));
	return result;
}
