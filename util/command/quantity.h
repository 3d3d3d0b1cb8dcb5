/* Values of options, as people type them. A wrong one ends the command, naming the option. */
#pragma once

#include "command.h"

size_t parse_count(const char *option, const char *text, size_t most);
double parse_seconds(const char *option, const char *text, double least, double most);
/* These take lists, and add to what the options hold. */
void parse_sizes(const char *text, struct options *options);
void parse_tests(const char *text, struct options *options);
void check_link_names(const char *text);
