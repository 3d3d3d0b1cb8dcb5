/*
 * What the user sees. Every call prints one line, in which control characters and bytes that are no
 * text are escaped, so the arguments may come from anyone.
 */
#pragma once

#include "command.h"
#include "value.h"

void output_start(bool json);
/* Returns the status to exit with: not the one given, if the output could not be written. */
enum status output_finish(enum status status);

/* These two print to standard output: the first without --json, the second with it. */
PRINTF(1) void show(const char *format, ...);
void show_json(const json_t *report);
/* As show(), with nothing escaped: the user's own text, for a shell. */
void show_verbatim(const char *line);

/* To standard error, after "weft: ". */
PRINTF(1) void complain(const char *format, ...);
/* A line of someone else's, to standard error. */
void pass_on(const char *line);
/* Complains and exits. With --json, standard output gets an object that holds the error. */
PRINTF(2) _Noreturn void give_up(enum status status, const char *format, ...);

/* A line that the next one replaces, if standard error is a terminal. */
PRINTF(1) void progress_show(const char *format, ...);
/* A signal handler may call this. */
void progress_clear(void);

/* Of the terminal that standard output is. 0 if it is none, cannot move its cursor, or --json is given. */
size_t screen_rows(void);
/* Replaces what that terminal shows with an array of lines, cut to fit. */
void screen_show(const json_t *lines);
