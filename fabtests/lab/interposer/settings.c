/* The WEFT_LAB_ variables. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

int model_setting(const char *name, const char *const *choices)
{
	const char *value = getenv(name);

	if (!value || !*value)
		return -1;
	for (int i = 0; choices[i]; i++) {
		if (strcasecmp(value, choices[i]) == 0)
			return i;
	}
	model_fatal("%s cannot be \"%s\"", name, value);
}

long model_number_setting(const char *name)
{
	const char *value = getenv(name);
	long number;
	char *end;

	if (!value || !*value)
		return -1;
	number = strtol(value, &end, 10);
	if (*end || number < 0)
		model_fatal("%s cannot be \"%s\"", name, value);
	return number;
}

bool model_names_device(const char *name, const struct ibv_device *device)
{
	const char *value = getenv(name);

	return value && (strcmp(value, "all") == 0 || strcmp(value, device->name) == 0);
}
