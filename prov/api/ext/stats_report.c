#include <inttypes.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include <weft/base/service.h>
#include "json.h"
#include "stats_file.h"
#include "stats_report.h"

/* A killed job loses at most its last pause. That is a small part of its age, within these bounds. */
#define PAUSE_MIN (500 * WEFT_MILLISECOND)
#define PAUSE_MAX (60 * WEFT_SECOND)

enum {
	PAUSES_PER_AGE = 32,
	/* A file server that a large job keeps busy is left in peace, but never for longer than that age. */
	PAUSE_PER_WRITE = 100,
	DIGITS_MAX = 20,
};

_Static_assert(WEFT_STAT_COUNT * 64 + 6 * (HOST_NAME_MAX + WEFT_RESOURCE_NAME_MAX) + 128 <=
		       WEFT_STATS_LINE_MAX,
	       "a line fits");

struct weft_report {
	struct weft_list node;
	struct weft_domain *domain;
	uint64_t opened, due;
	struct weft_stats written;
	struct weft_stats_line line;
	char host[HOST_NAME_MAX + 1];
	char path[2 * PATH_MAX]; /* it stays the same file if the program changes its directory */
};

/* The writer is no task of the service thread's, since a file system may hang. */
static struct {
	/* Orders starting and ending the writer, which never takes it. */
	pthread_mutex_t life;
	/* Guards the rest, and is held while a line is written. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct weft_list reports;
	bool alive, stopping;
	pthread_t thread;
} writer;

/* A child leaves the parent its own domains, and one of the parent's threads may have held a lock. */
static void reset(void)
{
	pthread_condattr_t attr;

	pthread_mutex_init(&writer.life, NULL);
	pthread_mutex_init(&writer.lock, NULL);
	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(&writer.changed, &attr);
	weft_list_init(&writer.reports);
	writer.alive = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
	reset();
	pthread_atfork(NULL, NULL, reset);
}

/* To free(), or NULL. Gives the width that it can grow to. */
static char *format_line(const struct weft_report *report, const struct weft_stats *stats,
			 bool last, size_t *width)
{
	size_t length = 0, room = 0;
	char *text = NULL;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return NULL;
	fputs("{\"host\":", stream);
	weft_json_string(stream, report->host);
	fprintf(stream, ",\"pid\":%ld,\"domain\":", (long)getpid());
	weft_json_string(stream, report->domain->resource.name);
	for (size_t i = 0; weft_stat_name(i); i++) {
		fprintf(stream, ",\"%s\":", weft_stat_name(i));
		room += (size_t)(DIGITS_MAX -
				 fprintf(stream, "%" PRIu64, load_relaxed(&stats->value[i])));
	}
	fputs(last ? "}" : ",\"unfinished\":1}", stream);
	if (fclose(stream)) {
		free(text);
		return NULL;
	}
	*width = length + room;
	return text;
}

/* Whoever set the variable wants the numbers, and the log is silent by default. */
static void complain(const struct weft_report *report, int err)
{
	char path[PATH_MAX];

	weft_print_stderr("FI_WEFT_STATS: cannot append to '%s': %s",
			  weft_printable(path, sizeof(path), report->domain->settings.stats_path),
			  strerror(err));
}

static bool has_changed(const struct weft_report *report, const struct weft_stats *stats)
{
	for (size_t i = 0; i < WEFT_STAT_COUNT; i++) {
		if (load_relaxed(&stats->value[i]) != load_relaxed(&report->written.value[i]))
			return true;
	}
	return !report->line.text || report->line.in_doubt;
}

static int update(struct weft_report *report)
{
	struct weft_stats stats;
	size_t width;
	char *text;
	int err;

	weft_md_stats(report->domain->md, &stats);
	if (!has_changed(report, &stats))
		return 0;
	text = format_line(report, &stats, false, &width);
	err = text ? weft_stats_line_update(&report->line, report->path, text, width) : ENOMEM;
	free(text);
	if (!err)
		report->written = stats;
	return err;
}

/* A part of a line may have been written, and more of those would help nobody. */
static bool is_final(int err)
{
	return err == ESPIPE || err == ENOSPC || err == EDQUOT || err == EFBIG;
}

static void update_if_due(struct weft_report *report)
{
	uint64_t began = weft_now(), now, age, pause;

	if (began < report->due)
		return;
	if (is_final(update(report))) {
		report->due = WEFT_NEVER;
		return;
	}
	now = weft_now();
	age = now - report->opened;
	pause = weft_max(age / PAUSES_PER_AGE, weft_min((now - began) * PAUSE_PER_WRITE, age));
	report->due = now + weft_min(weft_max(pause, PAUSE_MIN), PAUSE_MAX);
}

static void *keep_writing(void *unused)
{
	pthread_setname_np(pthread_self(), "weft-stats");
	pthread_mutex_lock(&writer.lock);
	while (!writer.stopping) {
		uint64_t next = WEFT_NEVER;
		struct weft_report *report;

		weft_list_for_each(report, &writer.reports, node) {
			update_if_due(report);
			next = weft_min(next, report->due);
		}
		pthread_cond_timedwait(&writer.changed, &writer.lock,
				       &(struct timespec){ (time_t)(next / WEFT_SECOND),
							   (long)(next % WEFT_SECOND) });
	}
	pthread_mutex_unlock(&writer.lock);
	return NULL;
}

static void set_path(struct weft_report *report, const char *path)
{
	char directory[PATH_MAX];

	if (path[0] == '/' || !realpath(".", directory) ||
	    snprintf(report->path, sizeof(report->path), "%s/%s", directory, path) >= PATH_MAX)
		snprintf(report->path, sizeof(report->path), "%s", path);
}

/* Without a writer, there is still the final line. */
int weft_stats_report_register(struct weft_domain *domain)
{
	struct weft_report *report;

	if (!domain->settings.stats_path[0])
		return 0;
	report = weft_calloc(1, sizeof(*report));
	if (!report)
		return -FI_ENOMEM;
	domain->report = report;
	report->domain = domain;
	report->opened = weft_now();
	report->due = report->opened + PAUSE_MIN;
	gethostname(report->host, sizeof(report->host) - 1);
	set_path(report, domain->settings.stats_path);

	pthread_mutex_lock(&writer.life);
	pthread_mutex_lock(&writer.lock);
	weft_list_add_tail(&writer.reports, &report->node);
	writer.stopping = false;
	pthread_cond_signal(&writer.changed);
	pthread_mutex_unlock(&writer.lock);
	if (!writer.alive)
		writer.alive = !weft_thread_start(&writer.thread, keep_writing, NULL);
	pthread_mutex_unlock(&writer.life);
	return 0;
}

static void finish(struct weft_report *report)
{
	struct weft_stats stats;
	size_t width;
	char *text;
	int err;

	weft_md_stats(report->domain->md, &stats);
	text = format_line(report, &stats, true, &width);
	err = text ? weft_stats_line_finish(&report->line, report->path, text) : ENOMEM;
	if (err)
		complain(report, err);
	weft_list_remove(&report->node);
	free(text);
	free(report->line.text);
	free(report);
}

/* NULL stands for all. */
static void finish_domain(const struct weft_domain *domain)
{
	struct weft_report *report, *next;
	bool stops;

	pthread_mutex_lock(&writer.life);
	pthread_mutex_lock(&writer.lock);
	weft_list_for_each_safe(report, next, &writer.reports, node) {
		if (!domain || report->domain == domain)
			finish(report);
	}
	stops = writer.stopping = weft_list_empty(&writer.reports);
	pthread_cond_signal(&writer.changed);
	pthread_mutex_unlock(&writer.lock);
	if (stops && writer.alive) {
		pthread_join(writer.thread, NULL);
		writer.alive = false;
	}
	pthread_mutex_unlock(&writer.life);
}

void weft_stats_report(struct weft_domain *domain)
{
	if (domain->report)
		finish_domain(domain);
}

void weft_stats_report_at_exit(void)
{
	finish_domain(NULL);
}
