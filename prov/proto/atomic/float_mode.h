/*
 * A thread's floating-point mode: its rounding, traps and flushing of subnormals. A kernel runs on
 * any thread of either side, so its result must not depend on what the program has set there.
 */
#pragma once

#include <weft/base/compiler.h>

#ifdef __x86_64__
#define WEFT_MXCSR_FLAGS 0x3fU
#define WEFT_MXCSR_DEFAULT 0x1f80U
#define WEFT_X87_MODE_BITS 0xf3fU
#define WEFT_X87_DEFAULT 0x37fU

struct weft_float_mode {
	uint32_t mxcsr;
	uint16_t x87;
};

#define WEFT_FLOAT_MODE_DEFAULT ((struct weft_float_mode){ WEFT_MXCSR_DEFAULT, WEFT_X87_DEFAULT })

WEFT_INLINE struct weft_float_mode weft_float_mode(void)
{
	uint32_t mxcsr;
	uint16_t x87;

	__asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(mxcsr), "=m"(x87));
	return (struct weft_float_mode){ mxcsr, x87 };
}

/* An x87 flag that is raised would trap as soon as its exception is unmasked. */
static inline void weft_float_mode_set(struct weft_float_mode mode)
{
	if (~mode.x87 & WEFT_MXCSR_FLAGS)
		__asm__ volatile("fnclex");
	__asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(mode.mxcsr), "m"(mode.x87) : "memory");
}

WEFT_INLINE bool weft_float_mode_is_default(void)
{
	struct weft_float_mode mode = weft_float_mode();

	return (mode.mxcsr & ~WEFT_MXCSR_FLAGS) == WEFT_MXCSR_DEFAULT &&
	       !((mode.x87 ^ WEFT_X87_DEFAULT) & WEFT_X87_MODE_BITS);
}
#elif defined(__aarch64__)
struct weft_float_mode {
	uint64_t fpcr;
};

#define WEFT_FLOAT_MODE_DEFAULT ((struct weft_float_mode){ 0 })

WEFT_INLINE struct weft_float_mode weft_float_mode(void)
{
	struct weft_float_mode mode;

	__asm__ volatile("mrs %0, fpcr" : "=r"(mode.fpcr));
	return mode;
}

static inline void weft_float_mode_set(struct weft_float_mode mode)
{
	__asm__ volatile("msr fpcr, %0" : : "r"(mode.fpcr) : "memory");
}

WEFT_INLINE bool weft_float_mode_is_default(void)
{
	return !weft_float_mode().fpcr;
}
#else
/* On other processors a kernel takes the mode as it finds it. */
struct weft_float_mode {
	bool unknown;
};

#define WEFT_FLOAT_MODE_DEFAULT ((struct weft_float_mode){ 0 })
#define weft_float_mode() WEFT_FLOAT_MODE_DEFAULT
#define weft_float_mode_set(mode) ((void)(mode))
#define weft_float_mode_is_default() true
#endif
