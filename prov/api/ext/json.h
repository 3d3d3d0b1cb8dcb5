/* Writing JSON. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Any bytes give a valid string: those that are not UTF-8 are taken for Latin-1. */
void weft_json_string(FILE *stream, const char *text);
/* Begins an object in an array, with its name. */
void weft_json_begin_named(FILE *out, bool first, const char *name);
/* These print a member that is not its object's first. No text, or a negative number, gives null. */
void weft_json_add_text(FILE *out, const char *name, const char *text);
void weft_json_add_number(FILE *out, const char *name, long number);
void weft_json_add_bool(FILE *out, const char *name, bool value);
