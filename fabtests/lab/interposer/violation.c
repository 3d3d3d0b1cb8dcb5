/* How the interposer fails. */
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static atomic_bool expected;
static char violation[256];

void model_fatal(const char *format, ...)
{
	char text[sizeof(violation)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "verbs interposer: %s\n", text);
	abort();
}

int model_violation(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(violation, sizeof(violation), format, arguments);
	va_end(arguments);
	if (!atomic_exchange(&expected, false))
		model_fatal("%s", violation);
	return EINVAL;
}

void *model_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		model_fatal("out of memory");
	return memory;
}

void *model_real_symbol(const char *name, const char *version)
{
	void *symbol = dlvsym(RTLD_NEXT, name, version);

	if (!symbol)
		model_fatal("libibverbs has no %s", name);
	return symbol;
}

void interposer_expect_violation(void)
{
	violation[0] = '\0';
	expected = true;
}

const char *interposer_violation(void)
{
	return violation;
}
