/* The floating-point modes that a program can set, without the maths library. */
#pragma once

#include <stdint.h>

/* 0 is the default. The others round another way or flush subnormals, and on x86 the last also traps. */
#define RIG_FLOAT_MODES 5

#ifdef __x86_64__
static inline uint64_t rig_float_mode(void)
{
	uint32_t mxcsr;
	uint16_t x87;

	__asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(mxcsr), "=m"(x87) : : "memory");
	return (uint64_t)x87 << 32 | (mxcsr & ~0x3fU);
}

static inline void rig_set_float_mode(unsigned int mode)
{
	static const uint32_t mxcsr[RIG_FLOAT_MODES] = { 0x1f80, 0x3f80, 0xdfc0, 0x1f80, 0xe040 };
	static const uint16_t x87[RIG_FLOAT_MODES] = { 0x37f, 0x77f, 0x37f, 0x87f, 0xf40 };

	__asm__ volatile("fnclex; ldmxcsr %0; fldcw %1"
			 :
			 : "m"(mxcsr[mode]), "m"(x87[mode])
			 : "memory");
}
#else
static inline uint64_t rig_float_mode(void)
{
	uint64_t fpcr;

	__asm__ volatile("mrs %0, fpcr" : "=r"(fpcr) : : "memory");
	return fpcr;
}

static inline void rig_set_float_mode(unsigned int mode)
{
	static const uint64_t fpcr[RIG_FLOAT_MODES] = { 0, 0x800000, 0x1400000, 0x1000000,
							0x3c00000 };

	__asm__ volatile("msr fpcr, %0" : : "r"(fpcr[mode]) : "memory");
}
#endif
