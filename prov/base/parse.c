#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include "parse.h"

int weft_parse_word(const char *text, size_t length, const char *const *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (strlen(words[i]) == length && !strncasecmp(text, words[i], length))
			return (int)i;
	}
	return -1;
}

bool weft_parse_bool(const char *text, bool *on)
{
	static const char *const words[] = { "no", "yes",   "n",    "y", "off",
					     "on", "false", "true", "0", "1" };
	int word = weft_parse_word(text, strlen(text), words, ARRAY_SIZE(words));

	*on = word % 2 == 1;
	return word >= 0;
}

/* Returns what follows the number, or NULL. */
static const char *scan_number(const char *text, uint64_t *number)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return errno ? NULL : end;
}

bool weft_parse_number(const char *text, uint64_t *number)
{
	const char *rest = scan_number(text, number);

	return rest && !*rest;
}

/* Reads "2.5 unit", and returns the unit's index or -1. strtod() would follow the locale. */
static int scan_quantity(const char *text, const char *const *units, size_t count, uint64_t *whole,
			 double *fraction)
{
	double weight = 1;

	*fraction = 0;
	text = scan_number(text, whole);
	if (!text)
		return -1;
	if (*text == '.') {
		while (isdigit((unsigned char)*++text)) {
			weight /= 10;
			*fraction += weight * (*text - '0');
		}
	}
	text += strspn(text, WEFT_SPACES);
	return weft_parse_word(text, strlen(text), units, count);
}

bool weft_parse_size(const char *text, uint64_t *size)
{
	/* Four spellings for each power of 1024. */
	static const char *const units[] = { "",    "b",   "byte", "bytes", "k",   "kb", "ki",
					     "kib", "m",   "mb",   "mi",    "mib", "g",	 "gb",
					     "gi",  "gib", "t",	   "tb",    "ti",  "tib" };
	double fraction;
	uint64_t whole;
	int unit = scan_quantity(text, units, ARRAY_SIZE(units), &whole, &fraction);
	int shift = unit / 4 * 10;

	if (unit < 0 || whole > UINT64_MAX >> shift || (!shift && fraction > 0))
		return false;
	return !__builtin_add_overflow(whole << shift,
				       (uint64_t)(fraction * (double)(UINT64_C(1) << shift)), size);
}

bool weft_parse_time(const char *text, double *seconds)
{
	/* Five spellings for each. */
	static const char *const units[] = {
		"ms",	   "msec",   "msecs",	"millisecond", "milliseconds", "s",	"sec",
		"secs",	   "second", "seconds", "m",	       "min",	       "mins",	"minute",
		"minutes", "h",	     "hr",	"hrs",	       "hour",	       "hours", "",
	};
	static const double lengths[] = { 0.001, 1, 60, 3600, 1 };
	double fraction;
	uint64_t whole;
	int unit = scan_quantity(text, units, ARRAY_SIZE(units), &whole, &fraction);

	if (unit < 0)
		return false;
	*seconds = ((double)whole + fraction) * lengths[unit / 5];
	return true;
}

size_t weft_edit_distance(const char *text, size_t length, const char *word)
{
	/* row[j] is the distance from the text so far to the word's first j letters. */
	size_t row[WEFT_PARSE_WORD_MAX + 1], letters = strnlen(word, WEFT_PARSE_WORD_MAX);

	for (size_t j = 0; j <= letters; j++)
		row[j] = j;
	for (size_t i = 0; i < length; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= letters; j++) {
			size_t changed = diagonal + !!strncasecmp(&text[i], &word[j - 1], 1);
			size_t shifted = weft_min(row[j], row[j - 1]) + 1;

			diagonal = row[j];
			row[j] = weft_min(changed, shifted);
		}
	}
	return row[letters];
}
