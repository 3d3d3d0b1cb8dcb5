/* Compiler helpers that every layer uses. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define WEFT_COLD __attribute__((cold, noinline))
#define WEFT_NOINLINE __attribute__((noinline))
/*
 * For a fast path whose callers pass constants, so that the other cases fall away. Without the
 * optimiser they would stay, and draw warnings.
 */
#ifdef __OPTIMIZE__
#define WEFT_INLINE static inline __attribute__((always_inline))
#else
#define WEFT_INLINE static inline
#endif
#define WEFT_CACHE_LINE 64

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define weft_container(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define load_relaxed(pointer) atomic_load_explicit(pointer, memory_order_relaxed)
#define store_relaxed(pointer, value) atomic_store_explicit(pointer, value, memory_order_relaxed)

static inline void weft_prefetch_to_write(const void *address)
{
#ifdef __x86_64__
	/* The builtin fetches only to read, unless the build is for newer processors alone. */
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

static inline uint64_t weft_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t weft_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* The alignment is a power of two. */
static inline uint64_t weft_align_up(uint64_t value, uint64_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/* Whether [start, start + length) lies in [base, base + size), without overflow. */
static inline bool weft_within(uint64_t start, uint64_t length, uint64_t base, uint64_t size)
{
	return start >= base && length <= size && start - base <= size - length;
}
