/* The weft command: what its user asked for, and how it ends. weft(1) is its reference. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

enum status {
	STATUS_FINE,
	STATUS_PROBLEM, /* it ran, and found something wrong */
	STATUS_USAGE,
	STATUS_UNABLE, /* what it needs is not there: the provider, the other side, the file */
};

enum {
	SIZES_MAX = 32,
	WINDOW_MAX = 1024,
	TRANSFER_MAX = 1 << 30,
};

struct options {
	bool strict, listen;
	const char *domain;
	double timeout, wait, interval; /* seconds */
	char **operands;
	int operand_count;

	/* For `weft run`, whose operands end with NULL. */
	bool dry_run, quiet;
	const char *library;

	/* What to measure. */
	const char *provider, *links;
	unsigned int tests; /* a bit for each workload; 0 for all that the provider has */
	size_t sizes[SIZES_MAX], size_count, window;
	double time;
};

enum status run_main(const struct options *options);
enum status info_main(const struct options *options);
enum status check_main(const struct options *options);
enum status bench_main(const struct options *options);
enum status stats_main(const struct options *options);
enum status top_main(const struct options *options);

/* Whether another host takes part. */
static inline bool is_across(const struct options *options)
{
	return options->listen || options->operand_count;
}
