/* What the user has set already: on the command line, in the environment and in files. */
#include <stdlib.h>
#include <unistd.h>
#include <common/site_file.h>
#include "command/output.h"
#include "options.h"

#define BLANKS " \t\r\n"
#define ON_THE_COMMAND_LINE "on the command line"

/* It is weaker than those before it. */
static void add(struct plan *plan, struct choice choice)
{
	struct choice **end = &plan->choices;

	while (*end)
		end = &(*end)->next;
	*end = memcpy(allocate(sizeof(choice)), &choice, sizeof(choice));
}

static void add_assignment(struct plan *plan, const char *text, const char *place, bool partial)
{
	if (value_in(text))
		add(plan,
		    (struct choice){ NULL, name_in(text), value_in(text), place, partial, false });
}

const struct choice *plan_choice(const struct plan *plan, const char *name)
{
	const struct choice *choice = plan->choices;

	while (choice && strcmp(choice->name, name) != 0)
		choice = choice->next;
	return choice;
}

static void read_option(struct plan *plan, const struct launcher_option *option,
			struct words *files)
{
	const char *const *values = option->values;
	struct words list = words_split(values[0], ",");

	if (matches(option->name, MCA_OPTIONS)) {
		add_assignment(plan, kept(MCA "%s=%s", values[0], values[1]), ON_THE_COMMAND_LINE,
			       false);
	} else if (matches(option->name, "x = env genv")) {
		add_assignment(plan, *values[1] ? kept("%s=%s", values[0], values[1]) : values[0],
			       ON_THE_COMMAND_LINE, strcmp(option->name, "genv") != 0);
	} else if (!strcmp(option->name, "export")) {
		words_for_each(item, &list)
			add_assignment(plan, item, ON_THE_COMMAND_LINE, false);
	} else if (matches(option->name, "tune am")) {
		words_for_each(item, &list)
			words_add(files, item);
	}
}

static const char *unquoted(const char *text)
{
	size_t length;

	text += strspn(text, BLANKS "\"'");
	for (length = strlen(text); length && strchr(BLANKS "\"'", text[length - 1]);)
		length--;
	return kept("%.*s", (int)length, text);
}

/* A line is NAME = VALUE, or has the options --mca and -x. The choice gives the place. */
static void read_parameter_line(struct plan *plan, const char *line, struct choice choice)
{
	struct words words = words_split(line, BLANKS);

	if (words.count && *words.at[0] != '-' && value_in(line)) {
		choice.name = kept(MCA "%s", unquoted(name_in(line)));
		choice.value = unquoted(value_in(line));
		add(plan, choice);
		return;
	}
	for (size_t i = 0; i + 1 < words.count; i++) {
		if (matches(words.at[i], "-mca --mca") && i + 2 < words.count) {
			choice.name = kept(MCA "%s", words.at[i + 1]);
			choice.value = unquoted(words.at[i + 2]);
			add(plan, choice);
		} else if (matches(words.at[i], "-x --x")) {
			const char *name = name_in(words.at[i + 1]),
				   *value = value_in(words.at[i + 1]);

			/* The value may be in quotes, with spaces. */
			if (value && strchr("\"'", *value) && *value) {
				value = strstr(line, words.at[i + 1]) + strlen(name) + 1;
				value = kept("%.*s",
					     (int)(strchrnul(value + 1, *value) - value - 1),
					     value + 1);
			}
			words_add(&plan->file_exports, value ? kept("%s=%s", name, value) : name);
			if (value && !choice.by_system)
				add_assignment(plan, kept("%s=%s", name, value), choice.place,
					       false);
		}
	}
}

static void read_parameter_file(struct plan *plan, const char *path, bool by_system)
{
	struct choice choice = { .place = kept("in %s", path), .by_system = by_system };
	FILE *stream = fopen(path, "re");
	struct words lines = { 0 };
	char line[4096];

	/* The last line is the strongest. */
	while (stream && lines.count < 10000 && fgets(line, sizeof(line), stream))
		words_insert(&lines, 0, kept("%.*s", (int)strcspn(line, "#"), line));
	if (stream)
		fclose(stream);
	words_for_each(text, &lines)
		read_parameter_line(plan, text, choice);
}

static void read_listed_files(struct plan *plan, const char *parameter)
{
	const struct choice *list = plan_choice(plan, parameter);
	struct words files = words_split(list ? list->value : "", ",:");

	words_for_each(file, &files)
		read_parameter_file(plan, file, false);
}

/* Returns the system's file, if Open MPI reads that. */
static const char *read_parameter_files(struct plan *plan, const struct words *named)
{
	const char *folder = plan_ompi_info(plan, "path:sysconfdir");

	words_for_each(file, named)
		read_parameter_file(plan, file, false);
	read_listed_files(plan, MCA "mca_base_envar_file_prefix");
	read_listed_files(plan, MCA "mca_base_param_file_prefix");
	if (folder)
		read_parameter_file(plan, kept("%s/openmpi-mca-params-override.conf", folder),
				    false);
	if (plan_choice(plan, MCA "mca_base_param_files") ||
	    plan_choice(plan, MCA "mca_param_files")) {
		read_listed_files(plan, MCA "mca_base_param_files");
		read_listed_files(plan, MCA "mca_param_files");
		return NULL;
	}
	read_parameter_file(plan, kept("%s/.openmpi/mca-params.conf", getenv("HOME") ?: ""), false);
	return folder ? kept("%s/openmpi-mca-params.conf", folder) : NULL;
}

static void take_site_defaults(struct plan *plan, bool with_key)
{
	struct weft_site_file site;

	if (!weft_site_file_read(&site, WEFT_SITE_FILE))
		give_up(STATUS_UNABLE, WEFT_SITE_FILE " %s", site.problem);
	weft_site_file_for_each(entry, &site) {
		const char *name = name_in(entry), *value = weft_site_file_get(&site, name);
		const struct choice *own = plan_choice(plan, name);

		if (getenv(name) || (own && !own->partial) ||
		    (!with_key && !strcmp(name, KEY_VARIABLE)))
			continue;
		add_assignment(plan, kept("%s=%s", name, value), "in " WEFT_SITE_FILE, false);
		plan_set(plan, name, value);
	}
	free(site.entries);
}

void plan_find_choices(struct plan *plan, bool with_site_key)
{
	struct launcher_option option = { 0 };
	const char *system_file = NULL;
	struct words files = { 0 };

	while (next_launcher_option(plan, &option))
		read_option(plan, &option, &files);
	for (char **entry = environ; *entry; entry++) {
		if (matches(*entry, LIBRARY_VARIABLES))
			add_assignment(plan, kept("%s", *entry), "in the environment", false);
	}
	if (plan->libraries & OPENMPI)
		system_file = read_parameter_files(plan, &files);
	take_site_defaults(plan, with_site_key);
	if (system_file)
		read_parameter_file(plan, system_file, true);
}
