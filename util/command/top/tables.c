#include <stdlib.h>
#include <string.h>
#include "columns.h"
#include "command/command.h"
#include "tables.h"

#define LINK_HEADINGS "link", "rail", "ops/s", "MB/s out", "MB/s in"
#define IDLE_SECONDS 1

/* In the order of their rows, so that the process for which a job waits is on the screen. */
enum state {
	STOPPED,
	IDLE,
	ACTIVE,
	STATES
};

static const char *const state_names[STATES] = { "stopped", "idle", "active" };
static const char *const rates[] = { "operations_per_second", "sent_per_second",
				     "received_per_second" };
static const char *const troubles[] = { "peers_failed", "gaps", "failovers", "reconnects",
					"regions_unpinned" };

static enum state state_of(const json_t *domain)
{
	if (get_truth(domain, "stopped"))
		return STOPPED;
	return get_real(domain, "idle_seconds") < IDLE_SECONDS ? ACTIVE : IDLE;
}

static bool has_member(const json_t *object, const char *key)
{
	return !json_is_null(json_object_get(object, key));
}

static void add_time(json_t *row, const char *prefix, double seconds)
{
	if (seconds < 120)
		add_text(row, "%s%.1fs", prefix, seconds);
	else if (seconds < 2 * 3600)
		add_text(row, "%s%.0fmin", prefix, seconds / 60);
	else
		add_text(row, "%s%.1fh", prefix, seconds / 3600);
}

static void add_process(json_t *row, const json_t *object)
{
	add_text(row, "%lld", get_number(object, "pid"));
	if (has_member(object, "rank"))
		add_text(row, "%lld", get_number(object, "rank"));
	else
		add_text(row, "-");
}

/* One text with commas between the parts, which it frees. */
static void add_joined(json_t *texts, const char *prefix, json_t *parts)
{
	char *text = join_texts(parts);

	add_text(texts, "%s%s", prefix, json_array_size(parts) ? text : "");
	free(text);
	json_decref(parts);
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

static void add_link(json_t *row, const json_t *link)
{
	add_text(row, "%s", link ? get_text(link, "link") : "-");
	add_text(row, "%s", *get_text(link, "rail") ? get_text(link, "rail") : "-");
	add_text(row, "%.0f", get_real(link, rates[0]));
	add_text(row, "%.1f", get_real(link, rates[1]) / 1e6);
	add_text(row, "%.1f", get_real(link, rates[2]) / 1e6);
}

static json_t *link_table(const json_t *report)
{
	json_t *sums = sum_domains(report, "links", "link", "rail"), *link;
	json_t *table = json_pack("[[sssss]]", LINK_HEADINGS);
	const char *key;

	json_object_foreach(sums, key, link)
		add_link(add_row(table), link);
	json_decref(sums);
	return table_lines(table, "llrrr");
}

static json_t *atomic_table(const json_t *report)
{
	json_t *sums = sum_domains(report, "atomics", "path", ""), *path;
	json_t *table = json_pack("[[sss]]", "atomics", "ops/s", "so far");
	const char *key;

	json_object_foreach(sums, key, path) {
		json_t *row;

		if (!get_real(path, "operations"))
			continue;
		row = add_row(table);
		add_text(row, "%s", get_text(path, "path"));
		add_text(row, "%.0f", get_real(path, rates[0]));
		add_text(row, "%.0f", get_real(path, "operations"));
	}
	json_decref(sums);
	return table_lines(table, "lrr");
}

/* NULL unless it is on this host. */
static const json_t *peer_domain(const json_t *report, const json_t *wait)
{
	json_t *domain;
	size_t i;

	json_array_foreach(json_object_get(report, "domains"), i, domain) {
		if (get_number(domain, "pid") == get_number(wait, "peer_pid") &&
		    has_text(json_object_get(domain, "endpoints"), get_text(wait, "peer")))
			return domain;
	}
	return NULL;
}

/* Such as "rank 3 (stopped)", or the address of one on another host. */
static void add_peer(json_t *row, const json_t *report, const json_t *wait)
{
	const json_t *domain = peer_domain(report, wait);
	const char *key = has_member(domain, "rank") ? "rank" : "pid";

	if (domain && state_of(domain) == ACTIVE)
		add_text(row, "%s %lld", key, get_number(domain, key));
	else if (domain)
		add_text(row, "%s %lld (%s)", key, get_number(domain, key),
			 state_names[state_of(domain)]);
	else if (has_member(wait, "peer"))
		add_text(row, "%s", get_text(wait, "peer"));
	else
		add_text(row, "%s", strcmp(get_text(wait, "what"), "receive") ? "-" : "any");
}

static void add_details(json_t *row, const json_t *wait)
{
	json_t *parts = json_array();

	if (get_number(wait, "count") > 1)
		add_text(parts, "oldest of %lld", get_number(wait, "count"));
	if (has_member(wait, "tag"))
		add_text(parts, "tag %s", get_text(wait, "tag"));
	if (has_member(wait, "bytes"))
		add_text(parts, "%lld bytes", get_number(wait, "bytes"));
	if (has_member(wait, "link"))
		add_text(parts, "over %s", get_text(wait, "link"));
	if (has_member(wait, "fi_addr"))
		add_text(parts, "fi_addr %lld", get_number(wait, "fi_addr"));
	if (has_member(wait, "ignore") && strcmp(get_text(wait, "ignore"), "0x0") != 0)
		add_text(parts, "ignores %s", get_text(wait, "ignore"));
	add_joined(row, "", parts);
}

/* Libraries keep such receives posted for as long as they run, and they would hide the real waits. */
static bool is_buffer_pool(const json_t *wait)
{
	return !strcmp(get_text(wait, "what"), "receive") && get_number(wait, "count") > 1 &&
	       !has_member(wait, "peer") && !has_member(wait, "tag");
}

static json_t *wait_table(const json_t *report)
{
	json_t *table =
		json_pack("[[sssssss]]", "waited", "pid", "rank", "what", "peer", "why", "details");
	json_t *wait, *row, *lines;
	double buffers = 0;
	size_t i;

	json_array_foreach(json_object_get(report, "waits"), i, wait) {
		if (is_buffer_pool(wait)) {
			buffers += get_real(wait, "count");
			continue;
		}
		row = add_row(table);
		add_time(row, "", get_real(wait, "seconds"));
		add_process(row, wait);
		add_text(row, "%s", get_text(wait, "what"));
		add_peer(row, report, wait);
		add_text(row, "%s", get_text(wait, "why"));
		add_details(row, wait);
	}
	lines = table_lines(table, "rrrllll");
	if (buffers)
		add_text(lines,
			 "%.0f untagged receives wait for any peer, as a library's buffers do",
			 buffers);
	return lines;
}

/* It has a row for each link. */
static void add_domain(json_t *table, const json_t *domain)
{
	const json_t *links = json_object_get(domain, "links");
	json_t *row = add_row(table);

	add_process(row, domain);
	add_text(row, "%s", get_text(domain, "command"));
	add_text(row, "%s", get_text(domain, "domain"));
	if (state_of(domain) == IDLE)
		add_time(row, "idle ", get_real(domain, "idle_seconds"));
	else
		add_text(row, "%s", state_names[state_of(domain)]);
	add_link(row, json_array_get(links, 0));
	add_joined(row, "", json_incref(json_object_get(domain, "endpoints")));
	for (size_t i = 1; i < json_array_size(links); i++) {
		row = json_pack("[sssss]", "", "", "", "", "");
		add_link(row, json_array_get(links, i));
		json_array_append_new(table, row);
	}
}

static json_t *domain_table(const json_t *report)
{
	json_t *table = json_pack("[[sssssssssss]]", "pid", "rank", "command", "domain", "state",
				  LINK_HEADINGS, "addresses");
	json_t *domain;
	size_t i;

	for (enum state state = 0; state < STATES; state++) {
		json_array_foreach(json_object_get(report, "domains"), i, domain) {
			if (state_of(domain) == state)
				add_domain(table, domain);
		}
	}
	return table_lines(table, "rrlllllrrrl");
}

static void add_troubles(json_t *lines, const json_t *report)
{
	json_t *parts = json_array(), *domain;
	size_t i;

	for (size_t name = 0; name < ARRAY_SIZE(troubles); name++) {
		double total = 0;

		json_array_foreach(json_object_get(report, "domains"), i, domain)
			total += get_real(get_object(domain, "counters"), troubles[name]);
		if (total)
			add_text(parts, "%s %.0f", troubles[name], total);
	}
	if (json_array_size(parts))
		add_joined(lines, "trouble so far: ", parts);
	else
		json_decref(parts);
	json_array_foreach(json_object_get(report, "unreadable"), i, domain)
		add_text(lines, "process %lld (%s) cannot be shown: %s", get_number(domain, "pid"),
			 get_text(domain, "command"), get_text(domain, "reason"));
}

/* It takes at most that many lines, with the empty one before it. Frees the table. */
static void add_table(json_t *lines, json_t *table, size_t room)
{
	size_t count = json_array_size(table), shown = count < room ? count :
						       room < 3	    ? 0 :
								      room - 2;

	if (shown)
		add_text(lines, "%s", "");
	for (size_t i = 0; i < shown; i++)
		json_array_append(lines, json_array_get(table, i));
	if (shown && shown < count)
		add_text(lines, "and %zu more lines", count - shown);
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

	add_text(lines, "%zu process%s of this user on %s use%s weft", processes,
		 processes == 1 ? "" : "es", get_text(report, "host"), processes == 1 ? "s" : "");
	add_troubles(lines, report);
	add_table(lines, link_table(report), SIZE_MAX);
	add_table(lines, atomic_table(report), SIZE_MAX);
	room = room_in(lines, lines_max);
	wanted = json_array_size(domains) + 1;
	add_table(lines, wait_table(report), room - (wanted < room / 2 ? wanted : room / 2));
	add_table(lines, domains, room_in(lines, lines_max));
	return lines;
}
