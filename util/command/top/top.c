/* `weft top`: once, or again and again on a terminal. */
#include <limits.h>
#include <stdlib.h>
#include <time.h>
#include "command/output.h"
#include "report.h"
#include "tables.h"

static pid_t *parse_pids(const struct options *options)
{
	pid_t *pids = allocate(((size_t)options->operand_count + 1) * sizeof(*pids));

	for (int i = 0; i < options->operand_count; i++) {
		const char *text = options->operands[i];
		long pid = text[strspn(text, "0123456789")] ? 0 : strtol(text, NULL, 10);

		if (pid <= 0 || pid > INT_MAX)
			give_up(STATUS_USAGE, "'%s' is no process id", text);
		pids[i] = (pid_t)pid;
	}
	return pids;
}

static void insist_on(const struct scan *scan, pid_t pid)
{
	for (size_t i = 0; i < scan->count; i++) {
		if (scan->domains[i].pid == pid)
			return;
	}
	give_up(STATUS_UNABLE, "%d is no process of this user that has a domain of weft open",
		(int)pid);
}

static void pause_for(double seconds)
{
	struct timespec left = { (time_t)seconds,
				 (long)((seconds - (double)(time_t)seconds) * 1e9) };

	while (nanosleep(&left, &left))
		;
}

static void show_report(const json_t *report)
{
	size_t rows = screen_rows();
	json_t *lines = top_tables(report, rows ?: SIZE_MAX);

	if (rows)
		screen_show(lines);
	for (size_t i = 0; !rows && i < json_array_size(lines); i++)
		show("%s", json_string_value(json_array_get(lines, i)));
	show_json(report);
	json_decref(lines);
}

enum status top_main(const struct options *options)
{
	size_t count = (size_t)options->operand_count;
	pid_t *pids = parse_pids(options);
	struct scan before = scan_processes(pids, count);
	enum status status;
	bool first = true;

	for (size_t i = 0; i < count; i++)
		insist_on(&before, pids[i]);
	do {
		struct scan now;
		json_t *report;

		/* Rates take two looks. */
		if (before.count || !first)
			pause_for(options->interval);
		first = false;
		now = scan_processes(pids, count);
		report = top_report(&before, &now);
		show_report(report);
		status = json_array_size(json_object_get(report, "unreadable")) ? STATUS_PROBLEM :
										  STATUS_FINE;
		json_decref(report);
		free(before.domains);
		before = now;
	} while (screen_rows());
	free(before.domains);
	free(pids);
	return status;
}
