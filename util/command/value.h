/*
 * JSON values, of which reports and messages are made. Nothing here or in jansson fails for want of
 * memory: the process ends. The getters take any value, and give "", 0 or false for what is not there.
 */
#pragma once

#include <jansson.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

/* The text that a function's own format and arguments give, to free(). */
#define FORMAT_ARGUMENTS(format)                            \
	({                                                  \
		va_list arguments;                          \
		char *formatted;                            \
		va_start(arguments, format);                \
		formatted = format_list(format, arguments); \
		va_end(arguments);                          \
		formatted;                                  \
	})

void values_start(void);
/* Zeroed. */
void *allocate(size_t size);
__attribute__((format(printf, 1, 0))) char *format_list(const char *format, va_list arguments);
PRINTF(1) char *format_text(const char *format, ...);

/* If the text is not UTF-8, its bytes past ASCII are spelt out. */
PRINTF(1) json_t *text_value(const char *format, ...);
/* The strings of an array with ", " between them, or "none". To free(). */
char *join_texts(const json_t *array);
bool has_text(const json_t *array, const char *text);
/* The element of an array whose member "name" is that, or NULL. */
json_t *find_named(const json_t *array, const char *name);

static inline const char *get_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static inline long long get_number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline double get_real(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static inline bool get_truth(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* NULL unless the member is an object. */
static inline json_t *get_object(const json_t *object, const char *key)
{
	json_t *member = json_object_get(object, key);

	return json_is_object(member) ? member : NULL;
}
