#include <fnmatch.h>
#include <stdlib.h>
#include "words.h"

/* The chain keeps a leak checker content. */
struct block {
	struct block *older;
	char bytes[];
};

static void *keep(size_t size)
{
	static struct block *volatile newest;
	struct block *block = allocate(sizeof(*block) + size);

	block->older = newest;
	newest = block;
	return block->bytes;
}

char *kept(const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);
	char *copy = memcpy(keep(strlen(text) + 1), text, strlen(text) + 1);

	free(text);
	return copy;
}

void words_insert(struct words *words, size_t index, const char *word)
{
	/* It is full at each power of two. */
	if (!(words->count & (words->count - 1))) {
		const char **longer = keep((2 * words->count + 2) * sizeof(*longer));

		if (words->at)
			memcpy(longer, words->at, words->count * sizeof(*longer));
		words->at = longer;
	}
	memmove(&words->at[index + 1], &words->at[index], (words->count++ - index) * sizeof(word));
	words->at[index] = word;
}

void words_add(struct words *words, const char *word)
{
	words_insert(words, words->count, word);
}

bool words_have(const struct words *words, const char *word)
{
	words_for_each(other, words) {
		if (!strcmp(word, other))
			return true;
	}
	return false;
}

void words_add_once(struct words *words, const char *word)
{
	if (!words_have(words, word))
		words_add(words, word);
}

struct words words_split(const char *text, const char *separators)
{
	struct words words = { 0 };
	char *rest = kept("%s", text ?: "");

	for (const char *word; (word = strsep(&rest, separators));) {
		if (*word)
			words_add(&words, word);
	}
	return words;
}

char *words_join(const struct words *words, const char *separator)
{
	size_t size = 1;
	char *text, *end;

	words_for_each(word, words)
		size += strlen(word) + strlen(separator);
	text = end = keep(size);
	for (size_t i = 0; i < words->count; i++)
		end = stpcpy(stpcpy(end, i ? separator : ""), words->at[i]);
	return text;
}

bool matches(const char *text, const char *patterns)
{
	char *copy = format_text("%s", patterns), *rest = copy;
	const char *pattern;

	while ((pattern = strsep(&rest, " ")) && fnmatch(pattern, text, 0))
		;
	free(copy);
	return pattern;
}
