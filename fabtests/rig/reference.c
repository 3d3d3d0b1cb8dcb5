#include <float.h>
#include <math.h>
#include <string.h>
#include "reference.h"

enum kind {
	SIGNED,
	UNSIGNED,
	NARROW, /* a float of 16 or 8 bits, of which this file sees only the bits */
	REAL,
	COMPLEX
};

struct type {
	enum kind kind;
	size_t width; /* of the number, or of each part of a complex one */
};

/* An element of any type, widened without loss. Unused members are 0. */
struct value {
	__uint128_t bits;
	long double real, imaginary;
};

union storage {
	float f;
	double d;
	long double ld;
};

static const struct type types[REF_DATATYPES] = {
	[FI_INT8] = { SIGNED, 1 },
	[FI_UINT8] = { UNSIGNED, 1 },
	[FI_INT16] = { SIGNED, 2 },
	[FI_UINT16] = { UNSIGNED, 2 },
	[FI_INT32] = { SIGNED, 4 },
	[FI_UINT32] = { UNSIGNED, 4 },
	[FI_INT64] = { SIGNED, 8 },
	[FI_UINT64] = { UNSIGNED, 8 },
	[FI_INT128] = { SIGNED, 16 },
	[FI_UINT128] = { UNSIGNED, 16 },
	[FI_FLOAT] = { REAL, sizeof(float) },
	[FI_DOUBLE] = { REAL, sizeof(double) },
	[FI_LONG_DOUBLE] = { REAL, sizeof(long double) },
	[FI_FLOAT_COMPLEX] = { COMPLEX, sizeof(float) },
	[FI_DOUBLE_COMPLEX] = { COMPLEX, sizeof(double) },
	[FI_LONG_DOUBLE_COMPLEX] = { COMPLEX, sizeof(long double) },
	[FI_FLOAT16] = { NARROW, 2 },
	[FI_BFLOAT16] = { NARROW, 2 },
	[FI_FLOAT8_E4M3] = { NARROW, 1 },
	[FI_FLOAT8_E5M2] = { NARROW, 1 },
};

static bool is_integer(struct type type)
{
	return type.kind == SIGNED || type.kind == UNSIGNED;
}

size_t ref_size(enum fi_datatype datatype)
{
	return types[datatype].width * (types[datatype].kind == COMPLEX ? 2 : 1);
}

bool ref_defined(enum ref_family family, enum fi_datatype datatype, enum fi_op op)
{
	if ((family == REF_COMPARE) != (op >= FI_CSWAP && op != FI_DIFF))
		return false;

	switch (op) {
	case FI_ATOMIC_READ:
		return family == REF_FETCH;
	case FI_BOR:
	case FI_BAND:
	case FI_BXOR:
	case FI_MSWAP:
		return is_integer(types[datatype]);
	case FI_MIN:
	case FI_MAX:
	case FI_CSWAP_LE:
	case FI_CSWAP_LT:
	case FI_CSWAP_GE:
	case FI_CSWAP_GT:
		return types[datatype].kind != COMPLEX;
	default:
		return true;
	}
}

static __uint128_t sign_bit(struct type type)
{
	return (__uint128_t)1 << (8 * type.width - 1);
}

/* Where an integer of this type lies within a 128-bit one. */
static size_t low_bytes(struct type type)
{
	return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 0 : sizeof(__uint128_t) - type.width;
}

static long double load_part(struct type type, const char *bytes)
{
	union storage part;

	memcpy(&part, bytes, type.width);
	if (type.width == sizeof(float))
		return part.f;
	return type.width == sizeof(double) ? part.d : part.ld;
}

static void store_part(struct type type, char *bytes, long double number)
{
	union storage part;

	memset(&part, 0, sizeof(part));
	if (type.width == sizeof(float))
		part.f = (float)number;
	else if (type.width == sizeof(double))
		part.d = (double)number;
	else
		part.ld = number;
	memcpy(bytes, &part, type.width);
}

static struct value load(struct type type, const char *element)
{
	struct value value = { 0 };

	if (is_integer(type) || type.kind == NARROW)
		memcpy((char *)&value.bits + low_bytes(type), element, type.width);
	else
		value.real = load_part(type, element);
	if (type.kind == COMPLEX)
		value.imaginary = load_part(type, element + type.width);
	return value;
}

static void store(struct type type, char *element, struct value value)
{
	if (is_integer(type) || type.kind == NARROW)
		memcpy(element, (char *)&value.bits + low_bytes(type), type.width);
	else
		store_part(type, element, value.real);
	if (type.kind == COMPLEX)
		store_part(type, element + type.width, value.imaginary);
}

static bool equal(struct value a, struct value b)
{
	return a.bits == b.bits && a.real == b.real && a.imaginary == b.imaginary;
}

static bool less(struct type type, struct value a, struct value b)
{
	__uint128_t bias = type.kind == SIGNED ? sign_bit(type) : 0;

	return is_integer(type) ? (a.bits ^ bias) < (b.bits ^ bias) : a.real < b.real;
}

static bool truth(struct value value)
{
	return !equal(value, (struct value){ 0 });
}

static struct value from_truth(bool holds)
{
	return (struct value){ .bits = holds, .real = holds };
}

/* A double is computed as one, since rounding twice can change it. A float is safe from that. */
static long double add(struct type type, long double a, long double b)
{
	return type.width == sizeof(double) ? (double)a + (double)b : a + b;
}

static long double multiply(struct type type, long double a, long double b)
{
	return type.width == sizeof(double) ? (double)a * (double)b : a * b;
}

static struct value sum(struct type type, struct value a, struct value b)
{
	return (struct value){ a.bits + b.bits, add(type, a.real, b.real),
			       add(type, a.imaginary, b.imaginary) };
}

/* Complex test values are short enough for their products to be exact. */
static struct value product(struct type type, struct value a, struct value b)
{
	if (type.kind != COMPLEX)
		return (struct value){ a.bits * b.bits, multiply(type, a.real, b.real), 0 };
	return (struct value){ 0, a.real * b.real - a.imaginary * b.imaginary,
			       a.real * b.imaginary + a.imaginary * b.real };
}

static bool replaces(struct type type, enum fi_op op, struct value target, struct value operand,
		     struct value compare)
{
	switch (op) {
	case FI_MIN:
		return less(type, operand, target);
	case FI_MAX:
		return less(type, target, operand);
	case FI_CSWAP:
		return equal(compare, target);
	case FI_CSWAP_NE:
		return !equal(compare, target);
	case FI_CSWAP_LE:
		return less(type, compare, target) || equal(compare, target);
	case FI_CSWAP_LT:
		return less(type, compare, target);
	case FI_CSWAP_GE:
		return less(type, target, compare) || equal(compare, target);
	case FI_CSWAP_GT:
		return less(type, target, compare);
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

static struct value outcome(struct type type, enum fi_op op, struct value target,
			    struct value operand, struct value compare)
{
	switch (op) {
	case FI_SUM:
		return sum(type, target, operand);
	case FI_DIFF:
		return sum(type, target,
			   (struct value){ -operand.bits, -operand.real, -operand.imaginary });
	case FI_PROD:
		return product(type, target, operand);
	case FI_LOR:
		return from_truth(truth(target) || truth(operand));
	case FI_LAND:
		return from_truth(truth(target) && truth(operand));
	case FI_LXOR:
		return from_truth(truth(target) != truth(operand));
	case FI_BOR:
		return (struct value){ .bits = target.bits | operand.bits };
	case FI_BAND:
		return (struct value){ .bits = target.bits & operand.bits };
	case FI_BXOR:
		return (struct value){ .bits = target.bits ^ operand.bits };
	case FI_MSWAP:
		return (struct value){ .bits = (operand.bits & compare.bits) |
					       (target.bits & ~compare.bits) };
	default:
		return replaces(type, op, target, operand, compare) ? operand : target;
	}
}

void ref_apply(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
	       const void *compare)
{
	struct type type = types[datatype];
	struct value t = load(type, target), o = load(type, operand), c = load(type, compare);

	if (type.kind == NARROW)
		t.bits = ref_narrow_apply(datatype, op, t.bits, o.bits, c.bits);
	else
		t = outcome(type, op, t, o, c);
	store(type, target, t);
}

static __uint128_t integer_edge(struct type type, size_t index)
{
	__uint128_t sign = sign_bit(type);
	__uint128_t half = (__uint128_t)1 << (4 * type.width);
	const __uint128_t edges[REF_EDGES] = {
		0, 1, 2, half - 1, half, sign - 1, sign, ~(__uint128_t)0,
	};

	return edges[index];
}

static long double real_edge(struct type type, size_t index)
{
	static const long double edges[][REF_EDGES] = {
		{ 0.0, -0.0, 1, -INFINITY, NAN, FLT_MAX, FLT_TRUE_MIN, 1 + FLT_EPSILON },
		{ 0.0, -0.0, 1, -INFINITY, NAN, DBL_MAX, DBL_TRUE_MIN, 1 + DBL_EPSILON },
		{ 0.0, -0.0, 1, -INFINITY, NAN, LDBL_MAX, LDBL_TRUE_MIN, 1 + LDBL_EPSILON },
	};

	return edges[(type.width > sizeof(float)) + (type.width > sizeof(double))][index];
}

void ref_edge(enum fi_datatype datatype, size_t index, void *element)
{
	static const double complex_edges[REF_EDGES][2] = {
		{ 0.0, 0.0 }, { -0.0, 0.0 }, { 1, 0 },	   { 0, 1 },
		{ 1, 1 },     { 1, -1 },     { -2.5, 64 }, { NAN, 1 },
	};
	struct type type = types[datatype];
	struct value value = { 0, complex_edges[index][0], complex_edges[index][1] };

	if (is_integer(type))
		value.bits = integer_edge(type, index);
	if (type.kind == NARROW)
		value.bits = ref_narrow_edge(datatype, index);
	if (type.kind == REAL)
		value.real = real_edge(type, index);
	store(type, element, value);
}

void ref_random(enum fi_datatype datatype, uint64_t *seed, void *element)
{
	struct type type = types[datatype];
	uint64_t high = rig_random(seed);
	uint64_t low = rig_random(seed);
	struct value value = { .bits = (__uint128_t)high << 64 | low };

	if (type.kind == REAL)
		value.real = (long double)(int64_t)high / 0x1p60L;
	if (type.kind == COMPLEX) {
		value.real = (int8_t)high / 4.0;
		value.imaginary = (int8_t)low / 4.0;
	}
	store(type, element, value);
}

static bool same_part(long double a, long double b)
{
	return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

size_t ref_mismatch(enum fi_datatype datatype, const void *left, const void *right, size_t count)
{
	size_t size = ref_size(datatype);

	if (!memcmp(left, right, count * size))
		return count;

	for (size_t i = 0; i < count; i++) {
		struct value a = load(types[datatype], (const char *)left + i * size);
		struct value b = load(types[datatype], (const char *)right + i * size);

		if (a.bits != b.bits || !same_part(a.real, b.real) ||
		    !same_part(a.imaginary, b.imaginary))
			return i;
	}
	return count;
}
