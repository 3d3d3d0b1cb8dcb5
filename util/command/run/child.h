/* Running the job as a child, so that it seems to be this process to whoever signals or awaits that. */
#pragma once

#include "notice.h"

struct ending {
	int status;	  /* as from waitpid() */
	bool started;	  /* the command could be run */
	bool interrupted; /* a signal that ends a job was sent */
};

/* Exits with 127 or 126, as a shell does, if the command cannot be run. */
_Noreturn void become_command(const char *const *command);
/* Serves the notice meanwhile. Leaves all signals blocked. */
struct ending child_run(const char *const *command, struct notice *notice);
/* Exits with that status, or dies of that signal. */
_Noreturn void end_as(int status);
