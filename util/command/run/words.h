/* Texts and lists of them. All last until the process ends, so nobody frees them. */
#pragma once

#include <string.h>
#include "command/value.h"

/* Zero is an empty list. */
struct words {
	const char **at; /* ends with NULL */
	size_t count;
};

#define words_for_each(word, words)                            \
	for (const char **after_##word = (words)->at, *(word); \
	     after_##word && ((word) = *after_##word); after_##word++)

PRINTF(1) char *kept(const char *format, ...);
void words_insert(struct words *words, size_t index, const char *word);
void words_add(struct words *words, const char *word);
bool words_have(const struct words *words, const char *word);
void words_add_once(struct words *words, const char *word);
/* Leaves out empty ones. */
struct words words_split(const char *text, const char *separators);
char *words_join(const struct words *words, const char *separator);
/* Whether one of the patterns, which have spaces between them, matches as in a shell. */
bool matches(const char *text, const char *patterns);

static inline bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* The two sides of NAME=VALUE. */
static inline char *name_in(const char *assignment)
{
	return kept("%.*s", (int)strcspn(assignment, "="), assignment);
}

static inline const char *value_in(const char *assignment)
{
	const char *equals = strchr(assignment, '=');

	return equals ? equals + 1 : NULL;
}
