#include "options.h"
#include "program.h"

#define WITH_TWO_VALUES MCA_OPTIONS " prtemca pmixmca gpmixmca"
/* Any other option takes the next word unless that is a program, so those of a new version work. */
#define WITH_A_VALUE                                                                              \
	"x H host hosts hostfile machinefile f tune am app configfile genvlist envlist export "   \
	"launcher launcher-exec bootstrap bootstrap-exec rmk launch-agent exec-agent debugger "   \
	"preload-files output output-filename outfile-pattern errfile-pattern o e i error input " \
	"J job-name p partition w nodelist A account q qos C constraint m distribution comment "  \
	"prolog epilog task-prolog task-epilog map-by bind-to rank-by membind rankfile rf"

static size_t value_count(const struct plan *plan, const char *name, const char *next)
{
	if (matches(name, WITH_TWO_VALUES))
		return 2;
	if (matches(name, "genv env"))
		return next && strchr(next, '=') ? 1 : 2;
	if (matches(name, WITH_A_VALUE))
		return 1;
	return next && *next != '-' && strcmp(next, ":") != 0 && !program_find(next, plan->path) &&
	       !program_find(next, ".");
}

static void read_option(const struct plan *plan, size_t at, struct launcher_option *option)
{
	const char **words = plan->command.at, *text = words[at] + strspn(words[at], "-");
	size_t count;

	*option = (struct launcher_option){
		name_in(text), { value_in(text) ?: "", "" }, at, at, value_in(text)
	};
	count = option->joined ? 0 : value_count(plan, option->name, words[at + 1]);
	for (size_t i = 0; i < count && words[option->last + 1]; i++)
		option->values[i] = words[++option->last];
}

bool next_launcher_option(const struct plan *plan, struct launcher_option *option)
{
	const char **words = plan->command.at;
	bool in_env = option->name && !strcmp(option->name, "="), in_program = in_env;

	for (size_t at = option->name ? option->last + 1 : plan->first_option; at && words[at];
	     at++) {
		if (!strcmp(words[at], ":")) {
			in_program = in_env = false;
		} else if (!in_program && *words[at] == '-' && strcmp(words[at], "--") != 0) {
			read_option(plan, at, option);
			return true;
		} else if (in_env && value_in(words[at])) {
			*option = (struct launcher_option){ "=", { words[at], "" }, at, at, false };
			return true;
		} else {
			in_env = !in_program && !strcmp(basename(words[at]), "env");
			in_program = true;
		}
	}
	return false;
}
