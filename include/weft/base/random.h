/* Random numbers from the kernel. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int weft_random(void *buffer, size_t length);
/* Never 0. */
int weft_random_id(uint64_t *id);
