/* Sums and differences of narrow floats, a vector at a time. They give the same bits as narrow.h. */
#pragma once

#include <immintrin.h>
#include <weft/base/compiler.h>

#define WEFT_F16C __attribute__((target("avx2,f16c")))
#define WEFT_NARROW_LANES 16

/* NaNs are rare, so one test serves both halves. Rounding turns this NaN into that of narrow.h. */
WEFT_F16C WEFT_INLINE void weft_add_halves(__m256 *first, __m256 *second, __m256 first_by,
					   __m256 second_by, bool subtracts, int nan_bits)
{
	__m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(nan_bits));
	__m256 a = subtracts ? *first - first_by : *first + first_by;
	__m256 b = subtracts ? *second - second_by : *second + second_by;

	if (unlikely(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)))) {
		a = _mm256_blendv_ps(a, nan, _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
		b = _mm256_blendv_ps(b, nan, _mm256_cmp_ps(b, b, _CMP_UNORD_Q));
	}
	*first = a;
	*second = b;
}

WEFT_F16C WEFT_INLINE void weft_add_float16(void *target, const void *operand, bool subtracts)
{
	__m128i_u *t = target;
	const __m128i_u *o = operand;
	__m256 low = _mm256_cvtph_ps(t[0]), high = _mm256_cvtph_ps(t[1]);

	weft_add_halves(&low, &high, _mm256_cvtph_ps(o[0]), _mm256_cvtph_ps(o[1]), subtracts,
			0x7fffe000);
	t[0] = _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT);
	t[1] = _mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT);
}

typedef uint32_t weft_pairs __attribute__((vector_size(32), aligned(1), may_alias));

/* A bfloat16 is the upper half of a float. So even and odd elements widen without leaving their lanes. */
WEFT_F16C WEFT_INLINE void weft_add_bfloat16(void *target, const void *operand, bool subtracts)
{
	weft_pairs t = *(weft_pairs *)target, o = *(const weft_pairs *)operand;
	__m256 even = (__m256)(t << 16), odd = (__m256)(t & 0xffff0000);
	__m256i kept, cut, bias;

	weft_add_halves(&even, &odd, (__m256)(o << 16), (__m256)(o & 0xffff0000), subtracts,
			0x7fff0000);
	kept = _mm256_blend_epi16((__m256i)((weft_pairs)even >> 16), (__m256i)odd, 0xaa);
	cut = _mm256_blend_epi16((__m256i)even, (__m256i)((weft_pairs)odd << 16), 0xaa);
	/* The top bit of the average is the carry of cut + 0x7fff + the last bit that is kept. */
	bias = (kept & _mm256_set1_epi16(1)) | _mm256_set1_epi16(0x7ffe);
	*(__m256i_u *)target =
		_mm256_add_epi16(kept, _mm256_srli_epi16(_mm256_avg_epu16(cut, bias), 15));
}

/* Floats of 8 bits are added as float16, which also has over twice their digits. */
typedef uint16_t weft_lanes __attribute__((vector_size(32)));

WEFT_F16C WEFT_INLINE weft_lanes weft_add_lanes(weft_lanes target, weft_lanes operand,
						bool subtracts)
{
	__m128i t[] = { _mm256_castsi256_si128((__m256i)target),
			_mm256_extracti128_si256((__m256i)target, 1) };
	__m128i o[] = { _mm256_castsi256_si128((__m256i)operand),
			_mm256_extracti128_si256((__m256i)operand, 1) };

	weft_add_float16(t, o, subtracts);
	return (weft_lanes)_mm256_set_m128i(t[1], t[0]);
}

WEFT_F16C WEFT_INLINE weft_lanes weft_load_bytes(const void *bytes)
{
	return (weft_lanes)_mm256_cvtepi8_epi16(*(const __m128i_u *)bytes);
}

/* Rounds off the last bits of each magnitude. From the limit on, the result is the NaN. */
WEFT_F16C WEFT_INLINE void weft_store_bytes(void *bytes, weft_lanes sum, int cut, short limit)
{
	weft_lanes bias = (sum >> cut & 1) + (uint16_t)((1 << (cut - 1)) - 1);
	weft_lanes magnitude = ((sum & 0x7fff) + bias) >> cut;
	__m256i is_nan =
		_mm256_cmpgt_epi16((__m256i)magnitude, _mm256_set1_epi16((short)(limit - 1)));
	__m256i lanes = _mm256_blendv_epi8((__m256i)(magnitude | (sum >> 8 & 0x80)),
					   _mm256_set1_epi16(0x7f), is_nan);

	*(__m128i_u *)bytes =
		_mm_packus_epi16(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
}

/* It is the upper half of a float16. */
WEFT_F16C WEFT_INLINE void weft_add_e5m2(void *target, const void *operand, bool subtracts)
{
	weft_lanes t = weft_load_bytes(target) << 8, o = weft_load_bytes(operand) << 8;

	weft_store_bytes(target, weft_add_lanes(t, o, subtracts), 8, 0x7d);
}

/* As a float16 whose exponent starts with 0, it has 1/256 of its value. */
WEFT_F16C WEFT_INLINE weft_lanes weft_load_e4m3(const void *bytes)
{
	weft_lanes lanes = weft_load_bytes(bytes);

	return (lanes << 7 & 0xbfff) | (weft_lanes)((lanes & 0x7f) == 0x7f);
}

WEFT_F16C WEFT_INLINE void weft_add_e4m3(void *target, const void *operand, bool subtracts)
{
	weft_lanes t = weft_load_e4m3(target), o = weft_load_e4m3(operand);

	weft_store_bytes(target, weft_add_lanes(t, o, subtracts), 7, 0x7f);
}
