#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <weft/base/log.h>
#include "order.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A device that cannot be opened may have any port. */
static bool is_named(const struct weft_resource *port, const char *name)
{
	size_t length = strlen(port->device);
	unsigned long number;
	char *end;

	if (strncasecmp(name, port->device, length) != 0)
		return false;
	if (name[length] != ':')
		return !name[length];
	number = strtoul(name + length + 1, &end, 10);
	return !*end && number && (number == port->port || !port->port);
}

static void refuse(const char *name, const struct weft_resource *ports, size_t count,
		   char refusal[WEFT_REFUSAL_MAX])
{
	char text[WEFT_RESOURCE_NAME_MAX];
	int used = snprintf(refusal, WEFT_REFUSAL_MAX,
			    "FI_WEFT_DEVICES names '%s', which is no port of this host; it has %s",
			    weft_printable(text, sizeof(text), name), count ? "" : "none");

	for (size_t i = 0; i < count && used < WEFT_REFUSAL_MAX; i++)
		used += snprintf(refusal + used, (size_t)(WEFT_REFUSAL_MAX - used), "%s%s",
				 i ? ", " : "", ports[i].name);
}

static bool give_place(const char *name, size_t place, struct weft_resource *ports, size_t count)
{
	bool found = false;

	for (size_t i = 0; i < count; i++) {
		if (!is_named(&ports[i], name))
			continue;
		ports[i].place = ports[i].place ?: place;
		found = true;
	}
	return found;
}

static int by_name(const void *left, const void *right)
{
	return strverscmp(((const struct weft_resource *)left)->name,
			  ((const struct weft_resource *)right)->name);
}

bool weft_ports_select(const char *devices, struct weft_resource *ports, size_t count,
		       char refusal[WEFT_REFUSAL_MAX])
{
	char list[WEFT_DEVICES_MAX + 1], *rest;
	size_t place = 0;

	if (count)
		qsort(ports, count, sizeof(*ports), by_name);
	snprintf(list, sizeof(list), "%s", devices);
	for (char *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
		if (!give_place(name, ++place, ports, count)) {
			refuse(name, ports, count, refusal);
			return false;
		}
	}
	for (size_t i = 0; place && i < count; i++) {
		if (ports[i].place)
			ports[i].obstacle.telling = WEFT_TELL_ALOUD;
		else
			ports[i].obstacle =
				(struct weft_obstacle){ "FI_WEFT_DEVICES does not name it",
							"add it there, or unset that",
							WEFT_TELL_NOBODY };
	}
	return true;
}

/* Negative if a is better, wherever the caller runs. Then the reason is why b is worse. */
static int compare_merit(const struct weft_port_info *a, const struct weft_port_info *b,
			 const char **reason)
{
	const struct {
		int order;
		const char *reason;
	} rules[] = {
		{ COMPARE(b->on_named_iface, a->on_named_iface),
		  "FI_WEFT_IFACE is another port's" },
		{ COMPARE(a->link_local, b->link_local), "it has only a link-local GID" },
		{ COMPARE(b->speed, a->speed), "another port is faster" },
		{ COMPARE(a->network, b->network),
		  "a port that is as fast is of a better kind: InfiniBand, then RoCE, then iWARP" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		if (rules[i].order) {
			*reason = rules[i].reason;
			return rules[i].order;
		}
	}
	return 0;
}

static int compare_standing(const struct weft_resource *a, const struct weft_resource *b)
{
	const char *unused;

	return COMPARE(!!a->obstacle.reason, !!b->obstacle.reason) ?:
		       COMPARE(a->place, b->place)		   ?:
		       COMPARE(a->on_request, b->on_request)	   ?:
		       compare_merit(&a->info, &b->info, &unused);
}

static int best_then_by_name(const void *left, const void *right)
{
	return compare_standing(left, right) ?: by_name(left, right);
}

/* What is unknown is farthest. */
static int best_then_nearest(const void *left, const void *right)
{
	const struct weft_resource *a = left, *b = right;

	return compare_standing(a, b)								 ?:
		       COMPARE((unsigned long)a->numa_distance, (unsigned long)b->numa_distance) ?:
		       by_name(a, b);
}

/* Ports that reach each other form a group, which goes by the index of its first. */
static void find_groups(struct weft_resource *ports, size_t count, weft_ports_joined *joined,
			const void *argument)
{
	for (size_t i = 0; i < count; i++) {
		size_t first = 0;

		while (first < i &&
		       !(ports[first].group == first && joined(&ports[first], &ports[i], argument)))
			first++;
		ports[i].group = first;
	}
}

/* A host's few storage ports may be as fast as its many others. */
static size_t largest_group(const struct weft_resource *ports, size_t count)
{
	size_t largest = 0, most = 0;

	for (size_t group = 0; group < count; group++) {
		size_t members = 0;

		for (size_t i = 0; i < count; i++)
			members += ports[i].group == group;
		if (members > most) {
			most = members;
			largest = group;
		}
	}
	return largest;
}

static void judge(struct weft_resource *port, const struct weft_resource *best, size_t group)
{
	if (port->place) {
		port->apart = port->group != 0;
		port->order_reason = "FI_WEFT_DEVICES names it";
	} else if (compare_merit(&best->info, &port->info, &port->order_reason)) {
		port->on_request = true;
	} else if (port->group != group) {
		port->on_request = port->apart = true;
		port->order_reason = "no path is known between it and the ports that are offered";
	} else {
		port->order_reason = port->info.on_named_iface ? "FI_WEFT_IFACE is its interface" :
								 "no port is better";
	}
}

/* All of a job's ranks must come to the same set of ports, so only the order goes by distance. */
void weft_ports_order(struct weft_resource *ports, size_t count, weft_ports_joined *joined,
		      const void *argument)
{
	size_t rivals = 0, group;

	if (!count)
		return;
	qsort(ports, count, sizeof(*ports), best_then_by_name);
	while (rivals < count && !ports[rivals].obstacle.reason &&
	       (ports[rivals].place || !compare_standing(&ports[rivals], &ports[0])))
		rivals++;
	find_groups(ports, rivals, joined, argument);
	group = largest_group(ports, rivals);
	for (size_t i = 0; i < count && !ports[i].obstacle.reason; i++)
		judge(&ports[i], &ports[0], group);
	qsort(ports, count, sizeof(*ports), best_then_nearest);
}
