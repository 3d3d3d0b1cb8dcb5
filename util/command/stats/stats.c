/* `weft stats`: summing the lines of FI_WEFT_STATS. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include "hints.h"
#include "command/output.h"

enum {
	LINE_SIZE = 64 << 10,
	DAMAGE_SHOWN = 10,
	/* Of NULs in what may have no end. */
	HOLE_MAX = 64 << 20,
};

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct sums {
	json_t *totals, *largest;  /* by counter */
	json_t *hosts, *processes; /* sets */
	json_t *damage;
	size_t domains, damaged;
};

static bool is_counter(const char *key)
{
	return strcmp(key, "host") != 0 && strcmp(key, "pid") != 0 && strcmp(key, "domain") != 0;
}

/* NULL, or what is wrong with it, to free(). A line is summed whole or not at all. */
static char *examine(const struct sums *sums, json_t *record)
{
	const char *key;
	json_t *value;

	if (!json_is_string(json_object_get(record, "host")) ||
	    !json_is_integer(json_object_get(record, "pid")) ||
	    !json_is_string(json_object_get(record, "domain")))
		return format_text("it lacks the host, pid or domain");
	json_object_foreach(record, key, value) {
		if (!is_counter(key))
			continue;
		if (!json_is_integer(value) || json_integer_value(value) < 0)
			return format_text("'%s' is no count", key);
		if (json_integer_value(value) > LLONG_MAX - get_number(sums->totals, key))
			return format_text("the sum of '%s' would pass 2^63", key);
	}
	return NULL;
}

static void add(struct sums *sums, json_t *record)
{
	char *process = format_text("%s:%lld", get_text(record, "host"), get_number(record, "pid"));
	const char *key;
	json_t *value;

	sums->domains++;
	json_object_set_new(sums->hosts, get_text(record, "host"), json_true());
	json_object_set_new(sums->processes, process, json_true());
	json_object_foreach(record, key, value) {
		if (!is_counter(key))
			continue;
		json_object_set_new(
			sums->totals, key,
			json_integer(get_number(sums->totals, key) + json_integer_value(value)));
		if (json_integer_value(value) > get_number(get_object(sums->largest, key), "value"))
			json_object_set_new(
				sums->largest, key,
				json_pack("{sO ss}", "value", value, "process", process));
	}
	free(process);
}

/* Frees the reason. */
static void leave_out(struct sums *sums, const char *path, size_t number, char *reason)
{
	if (++sums->damaged <= DAMAGE_SHOWN) {
		complain("%s:%zu: line left out: %s", path, number, reason);
		json_array_append_new(sums->damage,
				      json_pack("{so sI so}", "file", text_value("%s", path),
						"line", (json_int_t)number, "reason",
						text_value("%s", reason)));
	}
	free(reason);
}

static void take_line(struct sums *sums, const char *path, size_t number, const char *text)
{
	json_error_t error;
	json_t *record;
	char *wrong;

	/* In any line, since files get joined. */
	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	if (!text[strspn(text, " \t\r\n")])
		return;
	record = json_loads(text, JSON_REJECT_DUPLICATES, &error);
	wrong = record ? examine(sums, record) :
			 format_text("it is not whole JSON (%s)", error.text);
	if (wrong)
		leave_out(sums, path, number, wrong);
	else
		add(sums, record);
	json_decref(record);
}

/* Reads up to and with a newline or a NUL, and returns that byte; else EOF, or the last that fits. */
static int read_line(FILE *file, char text[LINE_SIZE + 1])
{
	size_t length = 0;
	int byte = EOF;

	while (byte && byte != '\n' && length < LINE_SIZE && (byte = getc_unlocked(file)) != EOF)
		text[length++] = (char)byte;
	text[length] = '\0';
	return byte;
}

/* A host that crashes, or appends over NFS, leaves NULs in place of lines. One is read already. */
static size_t skip_hole(FILE *file, const char *path)
{
	struct stat status;
	bool ends = !fstat(fileno(file), &status) && S_ISREG(status.st_mode);
	size_t length = 1;
	int byte;

	while (!(byte = getc_unlocked(file))) {
		if (++length == HOLE_MAX && !ends)
			give_up(STATUS_UNABLE,
				"'%s' is no file of FI_WEFT_STATS: it has 64 MiB of NULs in a row",
				path);
	}
	ungetc(byte, file);
	return length;
}

static void read_file(struct sums *sums, const char *path)
{
	FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
	static char text[LINE_SIZE + 1];
	size_t number = 1, sound = sums->domains;
	int last = 0;

	if (!file)
		give_up(STATUS_UNABLE, "cannot open '%s': %s", path, strerror(errno));
	for (; last != EOF; number += last == '\n') {
		bool too_long;

		last = read_line(file, text);
		too_long = strlen(text) == LINE_SIZE;
		/* It may have no end, so it is not read on. */
		if (too_long || (number > 100 * (size_t)DAMAGE_SHOWN && sums->domains == sound))
			give_up(STATUS_UNABLE, "'%s' is no file of FI_WEFT_STATS: %s", path,
				too_long ? "a line has 64 KiB or more" :
					   "its first 1000 lines hold no counters");
		take_line(sums, path, number, text);
		if (!last)
			leave_out(
				sums, path, number,
				format_text("%zu NULs stand in its place", skip_hole(file, path)));
	}
	if (ferror(file))
		give_up(STATUS_UNABLE, "cannot read '%s': %s", path, strerror(errno));
	if (file != stdin)
		fclose(file);
}

static void show_paths(const json_t *totals)
{
	static const char *const kinds[][2] = { { "rma", "reads and writes" },
						{ "atomic", "atomics" },
						{ "rendezvous", "large messages" } };
	static const char *const paths[] = { "nic", "direct", "message" };

	show("%s", "");
	show("%-22s %15s %8s %8s %8s", "operations", "total", paths[0], paths[1], paths[2]);
	for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
		double counts[ARRAY_SIZE(paths)], all = 0;

		for (size_t path = 0; path < ARRAY_SIZE(paths); path++) {
			char *name = format_text("%s_%s", kinds[kind][0], paths[path]);

			counts[path] = get_real(totals, name);
			all += counts[path];
			free(name);
		}
		if (all)
			show("%-22s %15.0f %7.1f%% %7.1f%% %7.1f%%", kinds[kind][1], all,
			     100 * counts[0] / all, 100 * counts[1] / all, 100 * counts[2] / all);
		else
			show("%-22s %15d", kinds[kind][1], 0);
	}
}

static void show_table(const struct sums *sums, const json_t *hints)
{
	size_t processes = json_object_size(sums->processes), hosts = json_object_size(sums->hosts),
	       i;
	const char *key;
	json_t *value;

	show("%zu domain%s of %zu process%s on %zu host%s", sums->domains,
	     sums->domains == 1 ? "" : "s", processes, processes == 1 ? "" : "es", hosts,
	     hosts == 1 ? "" : "s");
	if (get_number(sums->totals, "unfinished"))
		show("%lld of them did not close: their processes were killed, or still run",
		     get_number(sums->totals, "unfinished"));
	show_paths(sums->totals);
	show("%s", "");
	show("%-22s %15s %15s  %s", "counter", "total", "largest", "in");
	json_object_foreach(sums->totals, key, value) {
		const json_t *largest = get_object(sums->largest, key);

		if (largest)
			show("%-22s %15lld %15lld  %s", key, json_integer_value(value),
			     get_number(largest, "value"), get_text(largest, "process"));
	}
	json_array_foreach(hints, i, value) {
		show("%s", "");
		show("hint: %s", get_text(value, "message"));
		show("   -> %s", get_text(value, "remedy"));
	}
}

enum status stats_main(const struct options *options)
{
	struct sums sums = {
		json_object(), json_object(), json_object(), json_object(), json_array(), 0, 0
	};
	json_t *hints, *report;

	for (int i = 0; i < options->operand_count; i++)
		read_file(&sums, options->operands[i]);
	if (sums.damaged > DAMAGE_SHOWN)
		complain("%zu more lines left out", sums.damaged - DAMAGE_SHOWN);
	if (!sums.domains)
		give_up(STATUS_UNABLE,
			"found no counters; a job that has FI_WEFT_STATS=FILE writes them there");

	hints = hints_for(sums.totals);
	show_table(&sums, hints);
	report = json_pack(
		"{sI sI sI so so so sI so}", "hosts", (json_int_t)json_object_size(sums.hosts),
		"processes", (json_int_t)json_object_size(sums.processes), "domains",
		(json_int_t)sums.domains, "totals", sums.totals, "largest", sums.largest, "hints",
		hints, "damaged_lines", (json_int_t)sums.damaged, "damage", sums.damage);
	show_json(report);
	json_decref(report);
	json_decref(sums.hosts);
	json_decref(sums.processes);
	return sums.damaged ? STATUS_PROBLEM : STATUS_FINE;
}
