/* Finding programs, and asking them about themselves. */
#pragma once

#include "words.h"

/* The file that a shell would start, with that as its PATH. NULL if there is none. */
const char *program_find(const char *word, const char *path);
/* That program in the folder of another, or of what that links to. NULL if there is none. */
const char *program_beside(const char *other, const char *name);
/* The last part of the path, after its links have been followed. */
const char *program_real_name(const char *file);
/*
 * What a command prints on standard output in a few seconds, whatever becomes of it. The assignment,
 * or NULL, is for its environment.
 */
const char *program_output(const char *const *command, const char *assignment);
/* What ldd prints of the libraries that it loads; empty for a script. */
const char *program_libraries(const char *file);
