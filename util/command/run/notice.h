/* Hearing whether any process of the job opens weft. common/run_notice.h says how they tell. */
#pragma once

#include <stdbool.h>

struct notice {
	int listener;	  /* or -1 */
	const char *path; /* or NULL */
	bool heard;
};

/* Returns the value of the variable for the job, or NULL if there is no way to hear. */
const char *notice_open(struct notice *notice);
/* Takes a call, if one has come. */
void notice_take_call(struct notice *notice);
/* Returns whether a process has told. */
bool notice_close(struct notice *notice);
