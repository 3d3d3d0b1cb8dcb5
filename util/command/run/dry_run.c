/* The command that does what `weft run` would, for a shell. */
#include <stdlib.h>
#include "command/output.h"
#include "plan.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+.,/:@%="

static const char *quoted(const char *word)
{
	struct words pieces = { 0 };
	char *rest = kept("%s", word);

	if (*word && *word != '=' && !word[strspn(word, PLAIN)])
		return word;
	for (const char *piece; (piece = strsep(&rest, "'"));)
		words_add(&pieces, piece);
	return kept("'%s'", words_join(&pieces, "'\\''"));
}

static bool is_key(const char *name)
{
	return matches(name, KEY_VARIABLE " WEFT_RUN_" KEY_VARIABLE);
}

/* The key is never printed: the shell has it. */
static const char *assignment(const char *name, const char *key)
{
	const char *value = getenv(name) ?: "";

	if (key && is_key(name) && !strcmp(getenv(KEY_VARIABLE) ?: "", key))
		return kept("%s=\"%s$" KEY_VARIABLE "\"", name,
			    strcmp(name, KEY_VARIABLE) ? KEY_VARIABLE "=" : "");
	return kept("%s=%s", quoted(name), *value ? quoted(value) : "");
}

void plan_print(const struct plan *plan, const char *key)
{
	struct words line = { 0 }, names = library_names(plan->libraries);
	json_t *report, *libraries = json_array();

	/* The shell assigns the key itself, since other users can read the arguments of env(1). */
	words_add(&line, "env");
	words_for_each(name, &plan->variables)
		words_insert(&line, is_key(name) ? 0 : line.count, assignment(name, key));
	/* env(1) would take it for an assignment. */
	if (strchr(plan->command.at[0], '='))
		words_add(&line, "nice -n 0");
	words_for_each(word, &plan->command)
		words_add(&line, quoted(word));
	words_for_each(name, &names)
		json_array_append_new(libraries, json_string(name));
	report = json_pack("{so so}", "libraries", libraries, "command",
			   text_value("%s", words_join(&line, " ")));
	show_verbatim(words_join(&line, " "));
	show_json(report);
	json_decref(report);
}
