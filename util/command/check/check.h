/* The parts of `weft check`. */
#pragma once

#include "command/endpoint.h"
#include "command/job.h"

#define PROBE_CAPS (FI_TAGGED | FI_RMA | FI_ATOMIC)
#define REMEDY_FOR_LOST_HOST "see what became of the other host and its command, and check again"

enum level {
	LEVEL_OK,
	LEVEL_NOTE,
	LEVEL_WARNING, /* jobs run, but slower, or only with care */
	LEVEL_FAILURE,
	LEVELS,
};

struct check {
	const struct options *options;
	json_t *survey, *findings;
	size_t counts[LEVELS];
	struct oob *oob; /* NULL on one host */
};

/* Records and shows a finding, and returns it for more members. */
PRINTF(4)
json_t *find(struct check *check, enum level level, const char *topic, const char *format, ...);
/* Says what to do about the last. */
PRINTF(2) void advise(struct check *check, const char *format, ...);

/* What can be told without traffic. False if weft offers nothing. */
bool check_host(struct check *check);
/* The domain of --domain, else the first. Ends the command if there is no such one. */
json_t *check_domain(const struct check *check);
void check_mpi(struct check *check);
void check_local_links(struct check *check);
void check_path(struct check *check);

/* Sends checked traffic of each kind over the one link in attr. Returns whether it all crossed. */
bool check_link(struct check *check, const struct endpoint_attr *attr, bool reversed);
/* The same without a finding. The caller frees the job, and may ask what to do about its failure. */
bool probe_link(const struct check *check, const struct endpoint_attr *attr, bool reversed,
		struct job *job);
const char *remedy_for(const struct check *check, const struct job *job, const char *link);
/* The names of the ports that check_rails() would try on this host. */
json_t *own_rails(const struct check *check);
/* Tries each pair of a port here and a port of the other host. */
void check_rails(struct check *check, const json_t *ours, const json_t *theirs);
/* Between the addresses of two domains of the surveys. */
void check_mtu(struct check *check, const json_t *ours, const json_t *theirs);
