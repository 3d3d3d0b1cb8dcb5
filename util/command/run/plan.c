#include <stdlib.h>
#include "plan.h"

void plan_start(struct plan *plan, char *const *command)
{
	*plan = (struct plan){ .path = getenv("PATH") };
	for (; *command; command++)
		words_add(&plan->command, *command);
}

void plan_set(struct plan *plan, const char *name, const char *value)
{
	setenv(name, value, true);
	words_add_once(&plan->variables, name);
}

void plan_free(struct plan *plan)
{
	for (struct choice *next; plan->choices; plan->choices = next) {
		next = plan->choices->next;
		free(plan->choices);
	}
}
