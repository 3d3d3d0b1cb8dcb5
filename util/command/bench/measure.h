/* The workers of `weft bench`. The leader's notes hold "setup" once, then "doing", "done" and "row". */
#pragma once

#include "command/command.h"
#include "command/endpoint.h"

struct bench_plan {
	struct endpoint_attr attr;
	const struct options *options; /* only the leader's count */
};

/* The result also has "cpu_share": a worker always polls, so less than 1 is time that it lost. */
worker_body measure;
/* As a user would type it. */
const char *size_text(size_t size, char text[24]);
