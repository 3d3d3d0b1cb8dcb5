/* `weft run`: the order of its steps, and its verdict. */
#include <stdlib.h>
#include <common/run_notice.h>
#include "command/output.h"
#include "child.h"
#include "plan.h"

/* These return before their job has started. */
#define SUBMITTERS "sbatch qsub bsub"

static _Noreturn void run_and_judge(struct plan *plan, struct notice *notice)
{
	struct ending ending = child_run(plan->command.at, notice);

	if (!notice_close(notice) && ending.started && !ending.interrupted)
		complain(
			"this job did not use weft: no process of it has reported opening the provider; %s",
			plan->conflicts.count ? "see the conflicts that were named at its start" :
						"`weft check` says whether each MPI library can");
	end_as(ending.status);
}

enum status run_main(const struct options *options)
{
	const char *key = getenv(KEY_VARIABLE) ? kept("%s", getenv(KEY_VARIABLE)) : NULL;
	const char *outer = getenv(WEFT_NOTICE_VARIABLE), *own = NULL;
	struct notice notice;
	struct plan plan;

	plan_start(&plan, options->operands);
	plan_identify(&plan, options->library ? library_named(options->library) : 0);
	plan_find_choices(&plan, !options->dry_run);
	plan_select_weft(&plan);
	for (size_t i = 0; i < plan.conflicts.count && !options->quiet; i++)
		complain("%s", plan.conflicts.at[i]);
	if (options->dry_run) {
		plan_forward(&plan);
		plan_print(&plan, key);
		plan_free(&plan);
		return STATUS_FINE;
	}
	/* Within another `weft run`, that one gives the verdict. */
	if (!outer && !options->quiet && !matches(basename(plan.command.at[0]), SUBMITTERS))
		own = notice_open(&notice);
	if (outer || own)
		plan_set(&plan, WEFT_NOTICE_VARIABLE, kept("%s", outer ?: own));
	plan_forward(&plan);
	if (own)
		run_and_judge(&plan, &notice);
	become_command(plan.command.at);
}
