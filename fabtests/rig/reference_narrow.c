/* It computes in doubles, and rounds by searching the format's numbers for the nearest. */
#include <math.h>
#include "reference_narrow.h"

struct format {
	unsigned int sign,
		steps; /* the sign's bit, and the codes from one power of two to the next */
	unsigned int one, largest;
	double least;
};

static struct format format_of(unsigned int datatype)
{
	switch (datatype) {
	case FI_FLOAT16:
		return (struct format){ 0x8000, 1024, 0x3c00, 0x7bff, 0x1p-24 };
	case FI_BFLOAT16:
		return (struct format){ 0x8000, 128, 0x3f80, 0x7f7f, 0x1p-133 };
	case FI_FLOAT8_E4M3:
		return (struct format){ 0x80, 8, 0x38, 0x7e, 0x1p-9 };
	default:
		return (struct format){ 0x80, 4, 0x3c, 0x7b, 0x1p-16 };
	}
}

static bool is_infinity(const struct format *format, unsigned int code)
{
	return code == format->largest + 1 && code % format->steps == 0;
}

/* As if the numbers went on beyond the largest. */
static double magnitude_of(const struct format *format, unsigned int code)
{
	if (code < format->steps)
		return code * format->least;
	return (format->steps + code % format->steps) * format->least *
	       __builtin_powi(2, (int)(code / format->steps) - 1);
}

static double decode(const struct format *format, unsigned int bits)
{
	unsigned int code = bits % format->sign;
	double magnitude = is_infinity(format, code) ? INFINITY : NAN;

	if (code <= format->largest)
		magnitude = magnitude_of(format, code);
	return bits < format->sign ? magnitude : -magnitude;
}

static uint16_t nearest(const struct format *format, double number)
{
	unsigned int below = 0, above = format->largest + 1, code;
	double magnitude = fabs(number), halfway;

	while (above - below > 1) {
		code = (below + above) / 2;
		if (magnitude_of(format, code) <= magnitude)
			below = code;
		else
			above = code;
	}
	halfway = (magnitude_of(format, below) + magnitude_of(format, above)) / 2;
	code = magnitude < halfway || (magnitude == halfway && below % 2 == 0) ? below : above;
	if (isnan(number) || (code > format->largest && !is_infinity(format, code)))
		return format->sign - 1;
	return signbit(number) ? format->sign + code : code;
}

static bool replaces(unsigned int op, double target, double operand, double compare)
{
	switch (op) {
	case FI_MIN:
		return operand < target;
	case FI_MAX:
		return operand > target;
	case FI_CSWAP:
		return compare == target;
	case FI_CSWAP_NE:
		return compare != target;
	case FI_CSWAP_LE:
		return compare <= target;
	case FI_CSWAP_LT:
		return compare < target;
	case FI_CSWAP_GE:
		return compare >= target;
	case FI_CSWAP_GT:
		return compare > target;
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

/*
 * A double holds each of these results exactly, but for the sum of two bfloat16 that are over 2^44
 * apart. That is then far nearer to the larger one than to any tie.
 */
uint16_t ref_narrow_apply(unsigned int datatype, unsigned int op, uint16_t target, uint16_t operand,
			  uint16_t compare)
{
	struct format format = format_of(datatype);
	double t = decode(&format, target), o = decode(&format, operand);

	switch (op) {
	case FI_SUM:
		return nearest(&format, t + o);
	case FI_DIFF:
		return nearest(&format, t - o);
	case FI_PROD:
		return nearest(&format, t * o);
	case FI_LOR:
		return t != 0 || o != 0 ? format.one : 0;
	case FI_LAND:
		return t != 0 && o != 0 ? format.one : 0;
	case FI_LXOR:
		return (t != 0) != (o != 0) ? format.one : 0;
	default:
		return replaces(op, t, o, decode(&format, compare)) ? operand : target;
	}
}

uint16_t ref_narrow_edge(unsigned int datatype, unsigned int index)
{
	struct format f = format_of(datatype);
	const unsigned int edges[REF_NARROW_EDGES] = {
		0,
		f.sign,
		f.one,
		f.sign + f.largest + 1,
		f.sign - 1,
		f.largest,
		1,
		f.one + 1,
		f.largest + 1,
		f.largest + 2,
		f.largest - 1,
		f.largest - f.steps,
		2,
		3,
		f.steps - 1,
		f.steps,
		f.steps + 1,
		f.one - 1,
		f.one - f.steps,
		f.one + f.steps / 2,
	};

	return edges[index];
}

uint16_t ref_narrow_partner(unsigned int datatype, uint16_t other, uint64_t dice)
{
	struct format f = format_of(datatype);
	unsigned int kind = dice % 8, sign = dice & 8 ? f.sign : 0, any = (unsigned int)(dice >> 8);
	unsigned int code = any, smaller = other - (unsigned int)(dice >> 40) % 14 * f.steps;

	if (kind < 2)
		code = ref_narrow_edge(datatype, any % REF_NARROW_EDGES);
	else if (kind == 2)
		code = other + any % 5 - 2;
	else if (kind == 3)
		code = smaller / f.steps * f.steps + any % 3 - 1;
	else if (kind < 6)
		code = smaller ^ any % f.steps;
	return (code ^ sign) % (2 * f.sign);
}
