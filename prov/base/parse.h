/* Reading what people type, in any case. The text has no spaces around it. */
#pragma once

#include <weft/base/compiler.h>

#define WEFT_SPACES " \t\r\n"

/* The word's index, or -1. */
int weft_parse_word(const char *text, size_t length, const char *const *words, size_t count);
/* Yes, on, true or 1, and their opposites. */
bool weft_parse_bool(const char *text, bool *on);
/* Decimal, or hexadecimal after 0x. */
bool weft_parse_number(const char *text, uint64_t *number);
/* Such as 65536, 64K, 64 KiB or 1.5GB: all units are powers of 1024. */
bool weft_parse_size(const char *text, uint64_t *size);
/* Such as 30, 2.5s or 5 min. */
bool weft_parse_time(const char *text, double *seconds);

#define WEFT_PARSE_WORD_MAX 32

/* How many letters must be added, dropped or changed to make the word, which is not too long. */
size_t weft_edit_distance(const char *text, size_t length, const char *word);
