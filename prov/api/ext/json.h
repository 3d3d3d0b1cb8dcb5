/* Writing JSON. */
#pragma once

#include <stdio.h>

/* Any bytes give a valid string: those that are not UTF-8 are taken for Latin-1. */
void weft_json_string(FILE *stream, const char *text);
