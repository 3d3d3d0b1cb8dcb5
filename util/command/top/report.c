#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>
#include "report.h"

/* Younger ones are the work in flight of a job that is moving. */
#define WAIT_MIN (2 * WEFT_SNAPSHOT_PERIOD)

static const char *const atomic_paths[] = { "nic", "direct", "message", "loopback" };

/* A domain at two times. One that is new was all zeros. */
struct change {
	const struct weft_snapshot *before, *now;
	double seconds;
};

static json_t *count_value(uint64_t count)
{
	return json_integer((json_int_t)MIN(count, LLONG_MAX));
}

static json_t *number_or_null(uint64_t number)
{
	return number == UINT64_MAX ? json_null() : count_value(number);
}

static json_t *text_or_null(const char *text)
{
	return *text ? text_value("%s", text) : json_null();
}

static json_t *rank_value(const struct domain *domain)
{
	return domain->rank < 0 ? json_null() : json_integer(domain->rank);
}

static double seconds_between(uint64_t earlier, uint64_t later)
{
	return later > earlier ? (double)(later - earlier) / 1e9 : 0;
}

static double rate(const struct change *change, uint64_t before, uint64_t now)
{
	return now > before && change->seconds > 0 ? (double)(now - before) / change->seconds : 0;
}

/* A snapshot that was older than its period had stayed true until then. */
static struct change change_of(const struct domain *domain, const struct scan *before)
{
	static const struct weft_snapshot none;
	struct change change = { &none, &domain->snapshot, 0 };

	for (size_t i = 0; i < before->count; i++) {
		if (before->domains[i].file == domain->file && !before->domains[i].problem)
			change.before = &before->domains[i].snapshot;
	}
	change.seconds =
		seconds_between(MAX(change.before->taken, before->time - 2 * WEFT_SNAPSHOT_PERIOD),
				change.now->taken);
	return change;
}

static struct weft_snapshot_link traffic_of(const struct weft_snapshot *snapshot,
					    const struct weft_snapshot_link *link)
{
	for (size_t i = 0; i < snapshot->link_count; i++) {
		if (!strcmp(snapshot->links[i].name, link->name) &&
		    !strcmp(snapshot->links[i].rail, link->rail))
			return snapshot->links[i];
	}
	return (struct weft_snapshot_link){ 0 };
}

static json_t *report_links(const struct change *change)
{
	json_t *links = json_array();

	for (size_t i = 0; i < change->now->link_count; i++) {
		const struct weft_snapshot_link *link = &change->now->links[i];
		struct weft_snapshot_link before = traffic_of(change->before, link), now = *link;

		json_array_append_new(
			links,
			json_pack("{so so so so so sf sf sf}", "link", text_value("%s", link->name),
				  "rail", text_or_null(link->rail), "operations",
				  count_value(now.operations), "sent", count_value(now.sent),
				  "received", count_value(now.received), "operations_per_second",
				  rate(change, before.operations, now.operations),
				  "sent_per_second", rate(change, before.sent, now.sent),
				  "received_per_second",
				  rate(change, before.received, now.received)));
	}
	return links;
}

static uint64_t counter_of(const struct weft_snapshot *snapshot, const char *name)
{
	for (size_t i = 0; i < snapshot->counter_count; i++) {
		if (!strcmp(snapshot->counters[i].name, name))
			return snapshot->counters[i].value;
	}
	return 0;
}

static json_t *report_atomics(const struct change *change)
{
	json_t *paths = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(atomic_paths); i++) {
		char *name = format_text("atomic_%s", atomic_paths[i]);
		uint64_t count = counter_of(change->now, name);

		json_array_append_new(
			paths, json_pack("{ss so sf}", "path", atomic_paths[i], "operations",
					 count_value(count), "operations_per_second",
					 rate(change, counter_of(change->before, name), count)));
		free(name);
	}
	return paths;
}

static json_t *report_counters(const struct weft_snapshot *snapshot)
{
	json_t *counters = json_object();

	for (size_t i = 0; i < snapshot->counter_count; i++) {
		json_t *name = text_value("%s", snapshot->counters[i].name);

		json_object_set_new(counters, json_string_value(name),
				    count_value(snapshot->counters[i].value));
		json_decref(name);
	}
	return counters;
}

static json_t *report_endpoints(const struct weft_snapshot *snapshot)
{
	json_t *endpoints = json_array();

	for (size_t i = 0; i < snapshot->endpoint_count; i++)
		json_array_append_new(endpoints, text_value("%s", snapshot->endpoints[i]));
	return endpoints;
}

static json_t *report_domain(const struct domain *domain, const struct scan *before,
			     const struct scan *now)
{
	const struct weft_snapshot *snapshot = &domain->snapshot;
	struct change change = change_of(domain, before);

	return json_pack("{si so so sb so sf so so so so}", "pid", (int)domain->pid, "command",
			 text_value("%s", domain->command), "rank", rank_value(domain), "stopped",
			 domain->stopped, "domain", text_value("%s", snapshot->domain),
			 "idle_seconds", seconds_between(snapshot->last_call, now->time),
			 "endpoints", report_endpoints(snapshot), "links", report_links(&change),
			 "atomics", report_atomics(&change), "counters", report_counters(snapshot));
}

static json_t *process_at(const struct scan *scan, const char *endpoint)
{
	for (size_t i = 0; *endpoint && i < scan->count; i++) {
		const struct domain *domain = &scan->domains[i];

		for (size_t at = 0; !domain->problem && at < domain->snapshot.endpoint_count;
		     at++) {
			if (!strcmp(domain->snapshot.endpoints[at], endpoint))
				return json_integer(domain->pid);
		}
	}
	return json_null();
}

/* A text, since it may pass what JSON's readers take for an integer. */
static json_t *tag_value(const struct weft_snapshot_wait *wait, uint64_t bits)
{
	return wait->has_tag ? text_value("0x%" PRIx64, bits) : json_null();
}

static json_t *report_wait(const struct scan *scan, const struct domain *domain,
			   const struct weft_snapshot_wait *wait)
{
	return json_pack("{sf si so so so so so so so so so so so so}", "seconds",
			 seconds_between(wait->since, scan->time), "pid", (int)domain->pid, "rank",
			 rank_value(domain), "domain", text_value("%s", domain->snapshot.domain),
			 "what", text_value("%s", wait->what), "why", text_value("%s", wait->why),
			 "count", count_value(wait->count), "peer", text_or_null(wait->peer),
			 "fi_addr", number_or_null(wait->index), "peer_pid",
			 process_at(scan, wait->peer), "link", text_or_null(wait->link), "bytes",
			 number_or_null(wait->length), "tag", tag_value(wait, wait->tag), "ignore",
			 tag_value(wait, wait->ignore));
}

struct found_wait {
	const struct domain *domain;
	const struct weft_snapshot_wait *wait;
};

static int by_age(const void *first, const void *second)
{
	const struct weft_snapshot_wait *one = ((const struct found_wait *)first)->wait,
					*other = ((const struct found_wait *)second)->wait;

	if (one->since != other->since)
		return one->since < other->since ? -1 : 1;
	return (one > other) - (one < other);
}

static json_t *report_waits(const struct scan *scan)
{
	struct found_wait *found =
		allocate((scan->count * WEFT_SNAPSHOT_WAITS + 1) * sizeof(*found));
	json_t *waits = json_array();
	size_t count = 0;

	for (size_t i = 0; i < scan->count; i++) {
		const struct domain *domain = &scan->domains[i];

		for (size_t at = 0; !domain->problem && at < domain->snapshot.wait_count; at++) {
			if (scan->time - domain->snapshot.waits[at].since >= WAIT_MIN)
				found[count++] =
					(struct found_wait){ domain, &domain->snapshot.waits[at] };
		}
	}
	qsort(found, count, sizeof(*found), by_age);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(waits, report_wait(scan, found[i].domain, found[i].wait));
	free(found);
	return waits;
}

json_t *top_report(const struct scan *before, const struct scan *now)
{
	json_t *domains = json_array(), *unreadable = json_array();
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	for (size_t i = 0; i < now->count; i++) {
		const struct domain *domain = &now->domains[i];

		if (domain->problem)
			json_array_append_new(
				unreadable, json_pack("{si so ss}", "pid", (int)domain->pid,
						      "command", text_value("%s", domain->command),
						      "reason", domain->problem));
		else
			json_array_append_new(domains, report_domain(domain, before, now));
	}
	return json_pack("{so so so so}", "host", text_value("%s", host), "domains", domains,
			 "waits", report_waits(now), "unreadable", unreadable);
}
