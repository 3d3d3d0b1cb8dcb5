#include <stdio.h>
#include <stdlib.h>
#include "fuzz.h"

static const uint8_t *next;
static size_t left;

void broken(const char *rule)
{
	fprintf(stderr, "BROKEN: %s\n", rule);
	abort();
}

void input_open(const uint8_t *bytes, size_t length)
{
	next = bytes;
	left = length;
}

bool input_is_over(void)
{
	return !left;
}

unsigned int take_byte(void)
{
	if (!left)
		return 0;
	left--;
	return *next++;
}

static uint64_t take_integer(unsigned int size)
{
	uint64_t value = 0;

	for (unsigned int i = 0; i < size; i++)
		value |= (uint64_t)take_byte() << 8 * i;
	return value;
}

uint64_t take_number(void)
{
	unsigned int form = take_byte(), low = form % 64;

	switch (form / 64) {
	case 0:
		return low;
	case 1:
		return (UINT64_C(1) << low) + take_below(32) - 16;
	case 2:
		return UINT64_MAX - low;
	default:
		return take_integer(1 + low % 8);
	}
}

size_t take_bytes(void *bytes, size_t most)
{
	size_t length = weft_min(take_byte(), most);

	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = (uint8_t)take_byte();
	return length;
}
