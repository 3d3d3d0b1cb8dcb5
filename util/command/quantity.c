#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include "output.h"
#include "quantity.h"
#include "command/bench/workload.h"

#define SPACES " \t"
#define DIGITS "0123456789"

struct unit {
	const char *name;
	double worth;
};

/* Negative unless the text is a plain decimal number and one of the units, of which NULL ends the list. */
static double parse_with(const char *text, const struct unit *units)
{
	const char *number = text + strspn(text, SPACES),
		   *end = number + strspn(number, DIGITS ".");
	const char *unit = end + strspn(end, SPACES);
	size_t length = strcspn(unit, SPACES);
	char *parsed;
	double value = strtod(number, &parsed);

	if (end == number || parsed != end || unit[length + strspn(unit + length, SPACES)])
		return -1;
	for (; units->name; units++) {
		if (strlen(units->name) == length && !strncasecmp(unit, units->name, length))
			return value * units->worth;
	}
	return -1;
}

static bool is_whole(double value, size_t most)
{
	return value >= 1 && value <= (double)most && value == (double)(size_t)value;
}

size_t parse_count(const char *option, const char *text, size_t most)
{
	double count = parse_with(text, (const struct unit[]){ { "", 1 }, { 0 } });

	if (!is_whole(count, most))
		give_up(STATUS_USAGE, "--%s takes a number from 1 to %zu, not '%s'", option, most,
			text);
	return (size_t)count;
}

double parse_seconds(const char *option, const char *text, double least, double most)
{
	static const struct unit units[] = { { "", 1 },	    { "ms", 1e-3 }, { "s", 1 }, { "m", 60 },
					     { "min", 60 }, { "h", 3600 },  { 0 } };
	double seconds = parse_with(text, units);

	if (seconds < least || seconds > most)
		give_up(STATUS_USAGE,
			"--%s takes a time from %g to %g seconds, such as 2, 2.5s or 1min, not '%s'",
			option, least, most, text);
	return seconds;
}

/* An empty item is passed on, to be refused. */
static void for_each_item(const char *text, void (*take)(const char *item, struct options *options),
			  struct options *options)
{
	char *copy = format_text("%s", text), *rest = copy, *item;

	while ((item = strsep(&rest, ","))) {
		item += strspn(item, SPACES);
		for (size_t length = strlen(item); length && strchr(SPACES, item[length - 1]);)
			item[--length] = '\0';
		take(item, options);
	}
	free(copy);
}

static void take_size(const char *item, struct options *options)
{
	static const struct unit units[] = {
		{ "", 1 },	    { "b", 1 },	       { "k", 1 << 10 },   { "kb", 1 << 10 },
		{ "kib", 1 << 10 }, { "m", 1 << 20 },  { "mb", 1 << 20 },  { "mib", 1 << 20 },
		{ "g", 1 << 30 },   { "gb", 1 << 30 }, { "gib", 1 << 30 }, { 0 }
	};
	double size = parse_with(item, units);

	if (!is_whole(size, TRANSFER_MAX))
		give_up(STATUS_USAGE,
			"--size takes sizes from 1 byte to 1G, such as 8,64K,1MiB, not '%s'", item);
	if (options->size_count == SIZES_MAX)
		give_up(STATUS_USAGE, "--size takes at most %d sizes", SIZES_MAX);
	options->sizes[options->size_count++] = (size_t)size;
}

void parse_sizes(const char *text, struct options *options)
{
	for_each_item(text, take_size, options);
}

static void take_test(const char *item, struct options *options)
{
	uint64_t family = !strcasecmp(item, "rma")     ? FI_RMA :
			  !strcasecmp(item, "atomics") ? FI_ATOMIC :
							 0;
	unsigned int tests = 0;

	for (enum workload_index index = 0; index < WORKLOADS; index++) {
		if (workloads[index].caps == family || &workloads[index] == workload_named(item) ||
		    !strcasecmp(item, "all"))
			tests |= 1U << index;
	}
	if (!tests)
		give_up(STATUS_USAGE,
			"--test takes msg, tagged, write, read, fetch-add, compare-swap, add, rma, atomics or all, not '%s'",
			item);
	options->tests |= tests;
}

void parse_tests(const char *text, struct options *options)
{
	for_each_item(text, take_test, options);
}

static void take_link(const char *item, struct options *options)
{
	static const char *const links[] = { "shm", "rc", "ud", "tcp" };

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		if (!strcasecmp(item, links[i]))
			return;
	}
	give_up(STATUS_USAGE, "--link takes shm, rc, ud or tcp, not '%s'", item);
}

void check_link_names(const char *text)
{
	for_each_item(text, take_link, NULL);
}
