/* Finding a launcher's options among the words of its command. */
#pragma once

#include "plan.h"

#define MCA_OPTIONS "mca gmca omca gomca"

struct launcher_option {
	const char *name;      /* without dashes; "=" for an assignment of env(1) in a rank */
	const char *values[2]; /* empty where there is none */
	size_t first, last;    /* its words */
	bool joined;	       /* its value follows an equals sign */
};

/* Start with a zeroed option. Covers each part of a command that has colons. False at the end. */
bool next_launcher_option(const struct plan *plan, struct launcher_option *option);
