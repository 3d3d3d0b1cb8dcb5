/* `weft bench`: agreeing on the plan, and showing what the workers measure. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include "measure.h"
#include "command/output.h"
#include "command/plugin.h"
#include "command/job.h"
#include "workload.h"

#define COLUMNS "%-12s %10s %12s %12s %10s"
#define BAR "####################"
#define CPU_SHARE_ENOUGH 0.8

struct table {
	json_t *report, *rows;
	size_t measured;
};

static void show_heading(struct table *table, json_t *setup)
{
	const char *link = get_text(setup, "link");

	json_object_set_new(table->report, "provider",
			    text_value("%s", get_text(setup, "provider")));
	json_object_set_new(table->report, "domain", text_value("%s", get_text(setup, "domain")));
	json_object_set_new(table->report, "link", *link ? json_string(link) : json_null());
	show("provider %s, domain %s%s%s, from %s to %s", get_text(setup, "provider"),
	     get_text(setup, "domain"), *link ? ", link " : "", link,
	     get_text(table->report, "from"), get_text(table->report, "to"));
	show("%s", "");
	show(COLUMNS "%s", "test", "bytes", "latency/us", "ops/s", "MB/s", *link ? "  path" : "");
}

static void show_row(struct table *table, json_t *row)
{
	const char *path = get_text(row, "path");
	char size[24];

	if (json_array_size(table->rows) == WORKLOADS * SIZES_MAX)
		return;
	json_array_append(table->rows, row);
	size_text((size_t)get_number(row, "size"), size);
	if (*get_text(row, "skipped")) {
		show("%-12s %10s   skipped: %s", get_text(row, "test"), size,
		     get_text(row, "skipped"));
		return;
	}
	table->measured++;
	show("%-12s %10s %12.3f %12.0f %10.1f%s%s", get_text(row, "test"), size,
	     get_real(row, "latency_us"), get_real(row, "operations_per_second"),
	     get_real(row, "bytes_per_second") / 1e6, *path ? "  " : "", path);
}

static void watch(void *context, json_t *note)
{
	const int width = (int)strlen(BAR);
	double done = get_real(note, "done");

	if (get_object(note, "setup"))
		show_heading(context, get_object(note, "setup"));
	else if (get_object(note, "row"))
		show_row(context, get_object(note, "row"));
	else if (json_object_get(note, "done") && done >= 0 && done <= 1)
		progress_show("[%-*.*s] %3.0f%%  %s", width, (int)(done * width), BAR, done * 100,
			      get_text(note, "doing"));
}

static uint64_t caps_of(const struct options *options)
{
	uint64_t caps = 0;

	for (enum workload_index index = 0; index < WORKLOADS; index++) {
		if (!options->tests || options->tests & 1U << index)
			caps |= workloads[index].caps;
	}
	return caps;
}

/* Returns what holds the texts of a listener's endpoint attributes. */
static json_t *agree(struct oob *oob, const struct options *options, struct endpoint_attr *attr)
{
	json_t *theirs;

	oob_open(oob, options, "bench");
	theirs = oob_swap(oob,
			  json_pack("{so so sI}", "provider", text_value("%s", attr->provider),
				    "links", text_value("%s", attr->links ?: ""), "caps",
				    (json_int_t)attr->caps),
			  options->timeout);
	attr->iface = *oob->iface ? oob->iface : NULL;
	if (oob->listens) {
		attr->provider = get_text(theirs, "provider");
		attr->links = *get_text(theirs, "links") ? get_text(theirs, "links") : NULL;
		attr->caps &= (uint64_t)get_number(theirs, "caps");
	}
	return theirs;
}

/* The provider says only that the two sides share no link. */
static void explain_lack_of_links(struct job *job, const struct endpoint_attr *attr)
{
	const json_t *domains, *domain, *links;
	json_t *survey;
	char *error;

	if (attr->links)
		setenv("FI_WEFT_LINKS", attr->links, true);
	survey = plugin_survey(job->timeout, &error);
	domains = json_object_get(survey, "domains");
	domain = attr->domain ? find_named(domains, attr->domain) : json_array_get(domains, 0);
	links = json_object_get(domain, "links");
	if (domain && json_array_size(links) == has_text(links, "self")) {
		free(job->error);
		job->error = format_text(
			"%s leaves this host no link to another process; rc and ud need a verbs port, which `weft info` would list",
			attr->links ? "--link" : "FI_WEFT_LINKS");
		job->code = FI_ENODATA;
	}
	json_decref(survey);
	free(error);
}

static void show_cpu_share(struct table *table, const struct job *job)
{
	double leader = get_real(job->results[LEADER], "cpu_share"),
	       follower = get_real(job->results[FOLLOWER], "cpu_share");
	double share = leader < follower ? leader : follower;

	json_object_set_new(table->report, "cpu_share", json_real(share));
	if (share < CPU_SHARE_ENOUGH)
		show("A process had only %.0f%% of a CPU, so these figures are too slow: give each of the two an idle one.",
		     100 * share);
}

static enum status conclude(struct table *table, const struct job *job)
{
	const char *error = job->error		    ?:
				    table->measured ? NULL :
						      "none of these tests could be run";

	json_object_set_new(table->report, "error", error ? text_value("%s", error) : json_null());
	if (!error) {
		show("%s", "");
		show("The data of every round was checked.");
		show_cpu_share(table, job);
		return STATUS_FINE;
	}
	complain("%s", error);
	if (job->code == FI_ETIMEDOUT || job->code == FI_EHOSTUNREACH)
		complain(
			"`weft check` examines the links, and with --listen the path between two hosts");
	return !job->error || job->code == FI_ENODATA ? STATUS_UNABLE : STATUS_PROBLEM;
}

enum status bench_main(const struct options *options)
{
	struct bench_plan plan = { { options->provider, options->domain, options->links, "lo",
				     .caps = caps_of(options) },
				   options };
	struct table table = { .rows = json_array() };
	struct job job = { .body = measure,
			   .plan = &plan,
			   .timeout = options->timeout,
			   .watch = watch,
			   .context = &table };
	const char *hosts[] = { own_host_name(), own_host_name() };
	struct oob oob = { .line.fd = -1 };
	json_t *theirs = NULL;
	enum status status;

	if (is_across(options)) {
		theirs = agree(&oob, options, &plan.attr);
		job.oob = &oob;
		hosts[oob.listens ? LEADER : FOLLOWER] = oob.host;
	}
	table.report = json_pack("{so so sn sn sn sn so}", "from", text_value("%s", hosts[LEADER]),
				 "to", text_value("%s", hosts[FOLLOWER]), "provider", "domain",
				 "link", "cpu_share", "results", table.rows);
	if (!job_run(&job) && job.code == FI_EHOSTUNREACH &&
	    !strcasecmp(plan.attr.provider, "weft"))
		explain_lack_of_links(&job, &plan.attr);
	status = conclude(&table, &job);
	show_json(table.report);

	job_free(&job);
	line_close(&oob.line);
	json_decref(table.report);
	json_decref(theirs);
	return status;
}
