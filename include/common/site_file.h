/*
 * The site's file of defaults, which the provider and the command both read. docs/settings.md gives
 * its form. This uses nothing but the C library, and prints nothing.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <string.h>

#define WEFT_SITE_FILE WEFT_SYSCONFDIR "/weft.conf"
#define WEFT_SITE_FILE_MAX (64 << 10)

struct weft_site_file {
	char *entries;	   /* NAME=VALUE strings up to an empty one, or NULL; release with free */
	char problem[160]; /* what follows the file's name in a message; never a value */
};

/* A file that is absent is an empty one. After a failure there is a problem, and no entry. */
bool weft_site_file_read(struct weft_site_file *file, const char *path);
/* The last value that it gives, or NULL. */
const char *weft_site_file_get(const struct weft_site_file *file, const char *name);

#define weft_site_file_for_each(entry, file) \
	for (const char *entry = (file)->entries; entry && *entry; entry += strlen(entry) + 1)
