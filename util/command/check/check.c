/* `weft check`: the order of its parts, its findings and its verdict. */
#include <stdlib.h>
#include "check.h"
#include "command/output.h"

#define COLUMNS "%-8s %-12s "

static const char *const level_names[LEVELS] = { "ok", "note", "warning", "failure" };

json_t *find(struct check *check, enum level level, const char *topic, const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);
	json_t *finding = json_pack("{ss ss so sn}", "level", level_names[level], "topic", topic,
				    "message", text_value("%s", text), "remedy");

	show(COLUMNS "%s", level_names[level], topic, text);
	json_array_append_new(check->findings, finding);
	check->counts[level]++;
	free(text);
	return finding;
}

void advise(struct check *check, const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);

	show(COLUMNS "-> %s", "", "", text);
	json_object_set_new(json_array_get(check->findings, json_array_size(check->findings) - 1),
			    "remedy", text_value("%s", text));
	free(text);
}

json_t *check_domain(const struct check *check)
{
	const json_t *domains = json_object_get(check->survey, "domains");
	const char *name = check->options->domain;
	json_t *domain = name ? find_named(domains, name) : json_array_get(domains, 0);

	if (!domain)
		give_up(STATUS_UNABLE, "there is no domain '%s'; `weft info` lists them",
			name ?: "");
	return domain;
}

static enum status conclude(const struct check *check)
{
	size_t failures = check->counts[LEVEL_FAILURE], warnings = check->counts[LEVEL_WARNING];
	json_t *report =
		json_pack("{so so sb sI sI sO}", "host", text_value("%s", own_host_name()), "peer",
			  check->oob ? text_value("%s", check->oob->host) : json_null(), "healthy",
			  !failures, "failures", (json_int_t)failures, "warnings",
			  (json_int_t)warnings, "findings", check->findings);

	show("%s", "");
	show("%s is %s: %zu failure%s, %zu warning%s.", check->oob ? "The path" : "This host",
	     failures ? "not healthy" : "healthy", failures, failures == 1 ? "" : "s", warnings,
	     warnings == 1 ? "" : "s");
	show_json(report);
	json_decref(report);
	return failures || (warnings && check->options->strict) ? STATUS_PROBLEM : STATUS_FINE;
}

enum status check_main(const struct options *options)
{
	struct check check = { .options = options, .findings = json_array() };
	struct oob oob = { .line.fd = -1 };
	enum status status;

	if (check_host(&check)) {
		/* The file is for the user's jobs. */
		unsetenv("FI_WEFT_STATS");
		unsetenv("FI_HOOK");
		if (is_across(options)) {
			oob_open(&oob, options, "check");
			check.oob = &oob;
			check_path(&check);
		} else {
			check_local_links(&check);
			check_mpi(&check);
		}
	}
	status = conclude(&check);
	line_close(&oob.line);
	json_decref(check.findings);
	json_decref(check.survey);
	return status;
}
