/* The widest word that one instruction can compare and swap. */
#pragma once

#include <weft/base/compiler.h>

#ifdef __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16
typedef unsigned __int128 weft_widest;
#else
typedef uint64_t weft_widest;
#endif

/*
 * The word may reach past the program's object. And ThreadSanitizer would swap it under a lock of its
 * own, which other processes do not take.
 */
#define WEFT_UNCHECKED __attribute__((no_sanitize("address", "thread"), unused))

static inline weft_widest *weft_widest_of(const void *address)
{
	return (weft_widest *)((const char *)address - (uintptr_t)address % sizeof(weft_widest));
}

/* One vector load: whole on processors with AVX or LSE2, and all that read-only memory allows. */
WEFT_UNCHECKED static weft_widest weft_load_widest(const weft_widest *word)
{
	typedef uint64_t vector __attribute__((vector_size(sizeof(*word)), may_alias));

	return (weft_widest)(*(const volatile vector *)word);
}

WEFT_UNCHECKED static weft_widest weft_swap_widest(weft_widest *word, weft_widest expected,
						   weft_widest next)
{
	return __sync_val_compare_and_swap(word, expected, next);
}

/* The compiler must not read the target in place of this copy: it may have changed. */
#define weft_barrier_on(copy) __asm__ volatile("" : : "r"(copy) : "memory")

static inline bool weft_is_aligned_word(const void *element, size_t size)
{
	return size <= sizeof(weft_widest) && !((uintptr_t)element & (size - 1));
}

static inline bool weft_crosses_widest(const void *start, size_t length)
{
	return (uintptr_t)start % sizeof(weft_widest) + length > sizeof(weft_widest);
}
