/* Which ports of two hosts reach each other. Both sides try the pairs in the same order. */
#include <stdlib.h>
#include <string.h>
#include "check.h"
#include "command/output.h"

#define RAILS_MAX 16
#define INDENT "%-22s"
/* Most pairs of a large host may have no path, and each of those waits for a part of this. */
#define SHORT_TIMEOUT "2s"

enum verdict {
	VERDICT_WORKS,
	VERDICT_NO_PATH,
	VERDICT_FAILS,
};

static const char *const verdicts[] = { "works", "no path", "fails" };

enum side {
	HERE,
	THERE,
};

struct table {
	const char *names[2][RAILS_MAX]; /* by side */
	size_t count[2];
	enum verdict verdict[RAILS_MAX][RAILS_MAX];
	size_t working;
	json_t *pairs;
};

json_t *own_rails(const struct check *check)
{
	const json_t *chosen = check_domain(check), *domain;
	json_t *names = json_array();
	size_t i;

	json_array_foreach(json_object_get(check->survey, "domains"), i, domain) {
		if ((!check->options->domain || domain == chosen) &&
		    has_text(json_object_get(domain, "links"), "rc"))
			json_array_append(names, json_object_get(domain, "name"));
	}
	return names;
}

static int by_name(const void *left, const void *right)
{
	return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

static void list_side(struct table *table, enum side side, const json_t *names)
{
	for (size_t i = 0; i < json_array_size(names) && i < RAILS_MAX; i++)
		table->names[side][table->count[side]++] =
			json_string_value(json_array_get(names, i)) ?: "";
	qsort(table->names[side], table->count[side], sizeof(char *), by_name);
}

/* Ports of different networks are no fault. A path that loses large packets or spoils data is. */
static enum verdict judge(const struct job *job)
{
	if (!job->error)
		return VERDICT_WORKS;
	if (job->code == FI_EHOSTUNREACH && !strstr(job->error, "only small packets"))
		return VERDICT_NO_PATH;
	return VERDICT_FAILS;
}

/* The handshake goes where the commands met, so that only the ports are on trial. */
static void try_pair(struct check *check, struct table *table, size_t here, size_t there)
{
	const char *ours = table->names[HERE][here], *theirs = table->names[THERE][there];
	struct endpoint_attr attr = { .provider = "weft",
				      .domain = ours,
				      .links = "rc",
				      .iface = check->oob->iface[0] ? check->oob->iface : NULL,
				      .caps = PROBE_CAPS,
				      .one_rail = true,
				      .timeout = SHORT_TIMEOUT };
	enum verdict verdict;
	struct job job;

	progress_show("trying %s with %s on %s", ours, theirs, check->oob->host);
	table->working += probe_link(check, &attr, false, &job);
	verdict = table->verdict[here][there] = judge(&job);
	json_array_append_new(table->pairs,
			      json_pack("{ss ss ss so}", "here", ours, "there", theirs, "result",
					verdicts[verdict], "error",
					job.error ? text_value("%s", job.error) : json_null()));
	if (verdict == VERDICT_FAILS) {
		find(check, LEVEL_FAILURE, "rails", "%s here fails with %s on %s: %s", ours, theirs,
		     check->oob->host, job.error);
		advise(check, "%s", remedy_for(check, &job, "rc"));
	}
	job_free(&job);
}

static int widest(const struct table *table, enum side side)
{
	size_t width = strlen(verdicts[VERDICT_NO_PATH]);

	for (size_t i = 0; i < table->count[side]; i++) {
		if (strlen(table->names[side][i]) > width)
			width = strlen(table->names[side][i]);
	}
	return (int)width;
}

static void show_row(const struct table *table, const char *heading, const char *const *cells)
{
	char *row = format_text(INDENT "%-*s", "", widest(table, HERE), heading);

	for (size_t i = 0; i < table->count[THERE]; i++) {
		int width = i + 1 < table->count[THERE] ? widest(table, THERE) : 0;
		char *longer = format_text("%s  %-*s", row, width, cells[i]);

		free(row);
		row = longer;
	}
	show("%s", row);
	free(row);
}

static void show_table(struct check *check, const struct table *table)
{
	json_t *finding =
		find(check, table->working ? LEVEL_OK : LEVEL_NOTE, "rails",
		     "%zu of %zu pairs of ports work; the rows are here, and the columns on %s",
		     table->working, json_array_size(table->pairs), check->oob->host);

	json_object_set(finding, "pairs", table->pairs);
	show_row(table, "", table->names[THERE]);
	for (size_t here = 0; here < table->count[HERE]; here++) {
		const char *cells[RAILS_MAX];

		for (size_t there = 0; there < table->count[THERE]; there++)
			cells[there] = verdicts[table->verdict[here][there]];
		show_row(table, table->names[HERE][here], cells);
	}
}

static bool is_stranded(const struct table *table, enum side side, size_t port)
{
	for (size_t other = 0; other < table->count[!side]; other++) {
		if ((side == HERE ? table->verdict[port][other] : table->verdict[other][port]) !=
		    VERDICT_NO_PATH)
			return false;
	}
	return true;
}

/* A host with more ports than the other may well have some that lead elsewhere. */
static void tell_of_stranded(struct check *check, const struct table *table, enum side side)
{
	const char *hosts[] = { [HERE] = own_host_name(), [THERE] = check->oob->host };

	for (size_t port = 0; port < table->count[side]; port++) {
		if (!is_stranded(table, side, port))
			continue;
		find(check, table->count[side] > table->count[!side] ? LEVEL_NOTE : LEVEL_WARNING,
		     "rails", "%s on %s reaches no port of %s, so it adds neither speed nor safety",
		     table->names[side][port], hosts[side], hosts[!side]);
		advise(check,
		       "if it should, see to its cable, switch and address; else leave it out with FI_WEFT_DEVICES");
	}
}

void check_rails(struct check *check, const json_t *ours, const json_t *theirs)
{
	struct table table = { .pairs = json_array() };
	size_t pairs, done = 0;

	list_side(&table, HERE, ours);
	list_side(&table, THERE, theirs);
	pairs = table.count[HERE] * table.count[THERE];
	/* The trial of rc has covered a lone pair. */
	for (; pairs > 1 && done < pairs && check->oob->line.fd >= 0; done++) {
		if (check->oob->listens)
			try_pair(check, &table, done % table.count[HERE], done / table.count[HERE]);
		else
			try_pair(check, &table, done / table.count[THERE],
				 done % table.count[THERE]);
	}
	if (done && check->oob->line.fd >= 0) {
		show_table(check, &table);
		tell_of_stranded(check, &table, HERE);
		tell_of_stranded(check, &table, THERE);
	}
	json_decref(table.pairs);
}
