#include <stdlib.h>
#include <string.h>
#include "command/command.h"
#include "tables.h"

#define LINK_HEADING "%-5s %-10s %11s %11s %11s"
#define LINK_ROW "%-5s %-10s %11.0f %11.1f %11.1f"
#define DOMAIN_ROW "%7s %5s %-15s %-10s %-13s"
#define WAIT_ROW "%7s %7s %-14s %5s  %-33s %s"
#define SHORT 24

static const char *const rates[] = { "operations_per_second", "sent_per_second",
				     "received_per_second" };

PRINTF(2) static void add_line(json_t *lines, const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);
	size_t length = strlen(text);

	while (length && text[length - 1] == ' ')
		text[--length] = '\0';
	json_array_append_new(lines, text_value("%s", text));
	free(text);
}

static const char *time_text(double seconds, char text[SHORT])
{
	if (seconds < 120)
		snprintf(text, SHORT, "%.1fs", seconds);
	else if (seconds < 2 * 3600)
		snprintf(text, SHORT, "%.0fmin", seconds / 60);
	else
		snprintf(text, SHORT, "%.1fh", seconds / 3600);
	return text;
}

static const char *number_text(const json_t *object, const char *key, char text[SHORT])
{
	snprintf(text, SHORT, "%lld", get_number(object, key));
	return json_is_integer(json_object_get(object, key)) ? text : "-";
}

static void add_real(json_t *total, const json_t *part, const char *key)
{
	json_object_set_new(total, key, json_real(get_real(total, key) + get_real(part, key)));
}

/* Sums the elements of each domain's array that agree in those two members. */
static json_t *sum_domains(const json_t *report, const char *array, const char *one,
			   const char *other)
{
	json_t *sums = json_object(), *domain, *part;
	size_t i, at;

	json_array_foreach(json_object_get(report, "domains"), i, domain) {
		json_array_foreach(json_object_get(domain, array), at, part) {
			char *key =
				format_text("%s/%s", get_text(part, one), get_text(part, other));
			json_t *sum = json_object_get(sums, key);

			if (!sum)
				json_object_set_new(sums, key, json_copy(part));
			for (size_t rate = 0; sum && rate < ARRAY_SIZE(rates); rate++)
				add_real(sum, part, rates[rate]);
			if (sum)
				add_real(sum, part, "operations");
			free(key);
		}
	}
	return sums;
}

static char *link_text(const json_t *link)
{
	return format_text(LINK_ROW, get_text(link, "link"),
			   *get_text(link, "rail") ? get_text(link, "rail") : "-",
			   get_real(link, rates[0]), get_real(link, rates[1]) / 1e6,
			   get_real(link, rates[2]) / 1e6);
}

static void add_links(json_t *lines, const json_t *report)
{
	json_t *sums = sum_domains(report, "links", "link", "rail"), *link;
	const char *key;

	if (json_object_size(sums)) {
		add_line(lines, "%s", "");
		add_line(lines, LINK_HEADING, "link", "rail", "ops/s", "MB/s out", "MB/s in");
	}
	json_object_foreach(sums, key, link) {
		char *text = link_text(link);

		add_line(lines, "%s", text);
		free(text);
	}
	json_decref(sums);
}

static void add_atomics(json_t *lines, const json_t *report)
{
	json_t *sums = sum_domains(report, "atomics", "path", ""), *path;
	bool any = false;
	const char *key;

	json_object_foreach(sums, key, path) {
		if (!get_real(path, "operations"))
			continue;
		if (!any) {
			add_line(lines, "%s", "");
			add_line(lines, "%-16s %11s %23s", "atomics", "ops/s", "so far");
		}
		any = true;
		add_line(lines, "%-16s %11.0f %23.0f", get_text(path, "path"),
			 get_real(path, rates[0]), get_real(path, "operations"));
	}
	json_decref(sums);
}

/* Such as "10.0.0.7:41377 over rc, fi_addr 3, pid 812, tag 0x2a, 8 bytes". */
static char *describe_wait(const json_t *wait)
{
	static const char *const parts[][3] = { { "link", " over ", "" },
						{ "fi_addr", ", fi_addr ", "" },
						{ "peer_pid", ", pid ", "" },
						{ "tag", "; tag ", "" },
						{ "bytes", "; ", " bytes" } };
	const char *nobody = !strcmp(get_text(wait, "what"), "receive") ? "any" : "-";
	char *text = format_text("%s", *get_text(wait, "peer") ? get_text(wait, "peer") : nobody);

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		const json_t *value = json_object_get(wait, parts[i][0]);
		char number[SHORT], *longer;

		if (json_is_null(value))
			continue;
		longer = format_text("%s%s%s%s", text, parts[i][1],
				     json_string_value(value) ?:
					     number_text(wait, parts[i][0], number),
				     parts[i][2]);
		free(text);
		text = longer;
	}
	return text;
}

static json_t *wait_table(const json_t *report)
{
	json_t *lines = json_array(), *wait;
	size_t i;

	json_array_foreach(json_object_get(report, "waits"), i, wait) {
		char age[SHORT], pid[SHORT], count[SHORT], *peer = describe_wait(wait);

		if (!i)
			add_line(lines, WAIT_ROW, "waited", "pid", "what", "count", "why", "peer");
		add_line(lines, WAIT_ROW, time_text(get_real(wait, "seconds"), age),
			 number_text(wait, "pid", pid), get_text(wait, "what"),
			 number_text(wait, "count", count), get_text(wait, "why"), peer);
		free(peer);
	}
	return lines;
}

static void add_domain(json_t *lines, const json_t *domain)
{
	const json_t *links = json_object_get(domain, "links");
	double idle = get_real(domain, "idle_seconds");
	char pid[SHORT], rank[SHORT], age[SHORT], state[2 * SHORT], *start;

	snprintf(state, sizeof(state), "idle %s", time_text(idle, age));
	start = format_text(DOMAIN_ROW, number_text(domain, "pid", pid),
			    number_text(domain, "rank", rank), get_text(domain, "command"),
			    get_text(domain, "domain"),
			    get_truth(domain, "stopped") ? "stopped" :
			    idle < 1			 ? "active" :
							   state);
	if (!json_array_size(links))
		add_line(lines, "%s", start);
	for (size_t i = 0; i < json_array_size(links); i++) {
		char *text = link_text(json_array_get(links, i));

		if (i)
			add_line(lines, DOMAIN_ROW " %s", "", "", "", "", "", text);
		else
			add_line(lines, "%s %s", start, text);
		free(text);
	}
	free(start);
}

static json_t *domain_table(const json_t *report)
{
	json_t *lines = json_array(), *domain;
	size_t i;

	json_array_foreach(json_object_get(report, "unreadable"), i, domain)
		add_line(lines, "process %lld (%s) cannot be shown: %s", get_number(domain, "pid"),
			 get_text(domain, "command"), get_text(domain, "reason"));
	json_array_foreach(json_object_get(report, "domains"), i, domain) {
		if (!i)
			add_line(lines, DOMAIN_ROW " " LINK_HEADING, "pid", "rank", "command",
				 "domain", "state", "link", "rail", "ops/s", "MB/s out", "MB/s in");
		add_domain(lines, domain);
	}
	return lines;
}

/* It takes at most that many lines, with the empty one before it. Frees the table. */
static void add_table(json_t *lines, json_t *table, size_t room)
{
	size_t count = json_array_size(table), shown = count < room ? count :
						       room < 3	    ? 0 :
								      room - 2;

	if (shown)
		add_line(lines, "%s", "");
	for (size_t i = 0; i < shown; i++)
		json_array_append(lines, json_array_get(table, i));
	if (shown && shown < count)
		add_line(lines, "and %zu more lines", count - shown);
	json_decref(table);
}

static size_t count_processes(const json_t *domains)
{
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(domains); i++)
		count += !i || get_number(json_array_get(domains, i), "pid") !=
				       get_number(json_array_get(domains, i - 1), "pid");
	return count;
}

static size_t room_in(const json_t *lines, size_t lines_max)
{
	return lines_max > json_array_size(lines) ? lines_max - json_array_size(lines) : 0;
}

json_t *top_tables(const json_t *report, size_t lines_max)
{
	size_t processes = count_processes(json_object_get(report, "domains")), room, wanted;
	json_t *lines = json_array(), *domains = domain_table(report);

	add_line(lines, "%zu process%s of this user on %s use%s weft", processes,
		 processes == 1 ? "" : "es", get_text(report, "host"), processes == 1 ? "s" : "");
	add_links(lines, report);
	add_atomics(lines, report);
	room = room_in(lines, lines_max);
	wanted = json_array_size(domains) + 1;
	add_table(lines, wait_table(report), room - (wanted < room / 2 ? wanted : room / 2));
	add_table(lines, domains, room_in(lines, lines_max));
	return lines;
}
