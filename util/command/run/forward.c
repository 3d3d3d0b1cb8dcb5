/*
 * Getting the variables to every host. This goes by the environment where it can, which also reaches
 * a launcher that a script starts. A word of the command changes only if it would shut them out.
 */
#include <stdlib.h>
#include <unistd.h>
#include "options.h"

#define ENV_LIST MCA "mca_base_env_list"
#define PMIX_LIST "PMIX_MCA_pmdl_ompi_include_envars"

/* The list, with those of the names that it lacks. */
static const char *extended(const char *list, const struct words *names, const char *separator)
{
	struct words items = words_split(list, separator), present = { 0 };

	words_for_each(item, &items)
		words_add(&present, name_in(item));
	words_for_each(name, names) {
		if (!words_have(&present, name))
			words_add(&items, name);
	}
	return words_join(&items, separator);
}

static void replace_value(struct plan *plan, const struct launcher_option *option,
			  const char *value)
{
	const char **word = &plan->command.at[option->last];

	*word = option->joined ? kept("%s=%s", name_in(*word), value) : value;
}

/* Open MPI 4 takes a listed variable whose value has '=' for an assignment. So it is given one. */
static struct words names_for_orte(struct plan *plan, const struct words *names)
{
	struct words listed = { 0 };

	words_for_each(name, names) {
		const char *carrier = kept("WEFT_RUN_%s", name), *value = getenv(name) ?: "";

		if (starts_with(name, "OMPI_"))
			continue;
		if (strchr(value, '='))
			plan_set(plan, carrier, kept("%s=%s", name, value));
		words_add(&listed, strchr(value, '=') ? carrier : name);
	}
	return listed;
}

/*
 * It refuses mca_base_env_list together with -x. The parameter that holds the -x lines of its files
 * goes with -x, but not with that list.
 */
static void forward_by_orte(struct plan *plan, const struct words *wanted)
{
	const struct choice *delimiter = plan_choice(plan, ENV_LIST "_delimiter");
	const struct choice *list = plan_choice(plan, ENV_LIST);
	const char *separator = delimiter && *delimiter->value ? delimiter->value : ";";
	struct words names = names_for_orte(plan, wanted);
	struct launcher_option option = { 0 };

	if (!list) {
		plan_set(plan, ENV_LIST "_internal",
			 extended(words_join(&plan->file_exports, ";"), &names, ";"));
		return;
	}
	while (next_launcher_option(plan, &option)) {
		if (matches(option.name, MCA_OPTIONS) &&
		    !strcmp(option.values[0], &ENV_LIST[strlen(MCA)])) {
			replace_value(plan, &option, extended(option.values[1], &names, separator));
			list = NULL;
		}
	}
	if (list)
		plan_set(plan, ENV_LIST, extended(list->value, &names, separator));
}

static void forward_by_prte(struct plan *plan, const struct words *names)
{
	struct words patterns = words_split("FI_*", ",");

	words_for_each(name, names) {
		if (!matches(name, "FI_* OMPI_*"))
			words_add(&patterns, name);
	}
	plan_set(plan, PMIX_LIST, extended(getenv(PMIX_LIST) ?: "OMPI_*,OPAL_*", &patterns, ","));
}

/* It passes everything on, unless it is told otherwise. */
static void forward_by_hydra(struct plan *plan, const struct words *names)
{
	struct launcher_option option = { 0 };
	bool shut = !strcmp(getenv("HYDRA_ENV") ?: "", "none");

	while (next_launcher_option(plan, &option)) {
		if (matches(option.name, "genvlist envlist")) {
			replace_value(plan, &option, extended(option.values[0], names, ","));
		} else if (matches(option.name, "genvnone envnone")) {
			plan->command.at[option.first] =
				*option.name == 'g' ? "-genvlist" : "-envlist";
			words_insert(&plan->command, option.first + 1, words_join(names, ","));
			option.last++;
		}
		shut &= !matches(option.name, "genvlist genvnone genvall");
	}
	if (shut) {
		words_insert(&plan->command, plan->first_option, words_join(names, ","));
		words_insert(&plan->command, plan->first_option, "-genvlist");
	}
}

/* NULL if the list lets all through. */
static const char *slurm_list(const char *list, const struct words *names)
{
	if (!list || matches(list, "[Aa][Ll][Ll] [Aa][Ll][Ll],* *,[Aa][Ll][Ll]"))
		return NULL;
	return extended(matches(list, "[Nn][Oo][Nn][Ee] [Nn][Ii][Ll]") ? "" : list, names, ",");
}

/* `sbatch --export=NONE` sets the first variable for the srun in its script. */
static void forward_by_srun(struct plan *plan, const struct words *names)
{
	static const char *const variables[] = { "SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV" };
	struct launcher_option option = { 0 };
	const char *list;

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		if ((list = slurm_list(getenv(variables[i]), names)))
			plan_set(plan, variables[i], list);
	}
	while (plan->launcher == LAUNCHER_SRUN && next_launcher_option(plan, &option)) {
		if (!strcmp(option.name, "export") && (list = slurm_list(option.values[0], names)))
			replace_value(plan, &option, list);
	}
}

/* The key stays out of the arguments, which other users can read. */
static void get_past_env(struct plan *plan)
{
	struct words assigned = { 0 };

	for (size_t at = plan->env_first; at < plan->env_end; at++) {
		const char *name = name_in(plan->command.at[at]);

		words_add(&assigned, name);
		if (words_have(&plan->variables, name))
			plan->command.at[at] = kept("%s=%s", name, getenv(name));
	}
	words_for_each(name, &plan->variables) {
		if (plan->env_drops && !words_have(&assigned, name) &&
		    !matches(name, "*" KEY_VARIABLE))
			words_insert(&plan->command, plan->env_end++,
				     kept("%s=%s", name, getenv(name)));
	}
}

void plan_forward(struct plan *plan)
{
	bool unseen = plan->launcher == LAUNCHER_UNSEEN;
	struct words names = { 0 };

	for (char **entry = environ; *entry; entry++) {
		if (starts_with(*entry, "FI_") && value_in(*entry))
			words_add_once(&plan->variables, name_in(*entry));
	}
	words_for_each(name, &plan->variables)
		words_add(&names, name);
	if (plan->launcher == LAUNCHER_ORTE || (unseen && plan->libraries & (OPENMPI4 | SANDIA)))
		forward_by_orte(plan, &names);
	if (plan->launcher == LAUNCHER_PRTE || (unseen && plan->libraries & (OPENMPI5 | SANDIA)))
		forward_by_prte(plan, &names);
	if (plan->launcher == LAUNCHER_HYDRA)
		forward_by_hydra(plan, &names);
	if (plan->launcher == LAUNCHER_SRUN || unseen)
		forward_by_srun(plan, &names);
	get_past_env(plan);
}
