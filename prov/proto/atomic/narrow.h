/*
 * Floats of 16 and 8 bits, which are computed as floats of 32. A sum or product is thus rounded twice,
 * but that changes nothing, since the first rounding keeps over twice the digits of the second.
 * All of this needs the default floating-point mode. It only selects, so that loops over it vectorise.
 */
#pragma once

#include <weft/base/compiler.h>

struct weft_narrow {
	int exponent_bits, fraction_bits;
	bool has_infinity; /* if not, the last exponent has numbers too, but for one NaN */
};

#define WEFT_NARROW_float16 ((struct weft_narrow){ 5, 10, true })
#define WEFT_NARROW_bfloat16 ((struct weft_narrow){ 8, 7, true })
#define WEFT_NARROW_e4m3 ((struct weft_narrow){ 4, 3, false })
#define WEFT_NARROW_e5m2 ((struct weft_narrow){ 5, 2, true })

enum {
	WEFT_FLOAT_FRACTION_BITS = 23,
	WEFT_FLOAT_BIAS = 127,
	WEFT_FLOAT_INFINITY = 0x7f800000
};

union weft_float {
	float value;
	uint32_t bits;
};

#define weft_float_from(pattern) (((union weft_float){ .bits = (pattern) }).value)
#define weft_float_bits(number) (((union weft_float){ .value = (number) }).bits)

WEFT_INLINE float weft_power_of_two(int exponent)
{
	return weft_float_from((uint32_t)(WEFT_FLOAT_BIAS + exponent) << WEFT_FLOAT_FRACTION_BITS);
}

WEFT_INLINE int weft_narrow_bias(struct weft_narrow format)
{
	return (1 << (format.exponent_bits - 1)) - 1;
}

/* All bits but the sign. That is also the NaN which arithmetic gives. */
WEFT_INLINE int32_t weft_narrow_mask(struct weft_narrow format)
{
	return (1 << (format.exponent_bits + format.fraction_bits)) - 1;
}

/* The first magnitude that is not a finite number. */
WEFT_INLINE int32_t weft_narrow_limit(struct weft_narrow format)
{
	int32_t mask = weft_narrow_mask(format);

	return format.has_infinity ? mask >> format.fraction_bits << format.fraction_bits : mask;
}

/* Exact. */
WEFT_INLINE float weft_widen(struct weft_narrow format, uint32_t bits)
{
	int shift = WEFT_FLOAT_FRACTION_BITS - format.fraction_bits;
	int bias = weft_narrow_bias(format);
	int32_t magnitude = (int32_t)bits & weft_narrow_mask(format);
	uint32_t sign = (bits ^ magnitude) << (31 - format.exponent_bits - format.fraction_bits);
	uint32_t wide, subnormal;

	if (bias == WEFT_FLOAT_BIAS)
		return weft_float_from(bits << shift);
	wide = (magnitude << shift) + ((WEFT_FLOAT_BIAS - bias) << WEFT_FLOAT_FRACTION_BITS);
	subnormal = weft_float_bits((float)magnitude *
				    weft_power_of_two(1 - bias - format.fraction_bits));
	wide = magnitude < 1 << format.fraction_bits ? subnormal : wide;
	wide |= magnitude >= weft_narrow_limit(format) ? WEFT_FLOAT_INFINITY : 0;
	return weft_float_from(sign | wide);
}

/* To the nearest, and from a tie to the even one. */
WEFT_INLINE uint32_t weft_round(struct weft_narrow format, float value)
{
	int shift = WEFT_FLOAT_FRACTION_BITS - format.fraction_bits;
	int bias = weft_narrow_bias(format);
	uint32_t wide = weft_float_bits(value) & INT32_MAX;
	uint32_t sign =
		weft_float_bits(value) >> 31 << (format.exponent_bits + format.fraction_bits);
	int32_t limit = weft_narrow_limit(format);
	int32_t magnitude =
		(int32_t)((wide + (1U << (shift - 1)) - 1 + (wide >> shift & 1)) >> shift) -
		((WEFT_FLOAT_BIAS - bias) << format.fraction_bits);
	bool is_nan =
		format.has_infinity ? (int32_t)wide > WEFT_FLOAT_INFINITY : magnitude >= limit;

	if (bias != WEFT_FLOAT_BIAS) {
		/* Its last place is worth the least subnormal, so adding it rounds to those. */
		float anchor = weft_power_of_two(1 - bias + shift);
		int32_t subnormal = (int32_t)(weft_float_bits(weft_float_from(wide) + anchor) -
					      weft_float_bits(anchor));

		magnitude = magnitude < 1 << format.fraction_bits ? subnormal : magnitude;
		magnitude = magnitude < limit ? magnitude : limit;
	}
	return is_nan ? (uint32_t)weft_narrow_mask(format) : sign | (uint32_t)magnitude;
}
