/* How a caller shows a listening command that it has the same FI_WEFT_KEY. */
#pragma once

#include <stdbool.h>

/* 32 bytes in hexadecimal. */
struct proof_text {
	char text[65];
};

/* Random, or empty if this process has no key. */
struct proof_text proof_challenge(void);
/* Empty if this process has no key. */
struct proof_text proof_answer(const char *challenge);
bool proof_is_right(const char *challenge, const char *answer);
