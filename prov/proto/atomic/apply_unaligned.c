/* Updating shared memory whose elements are misaligned, or wider than any instruction. */
#include <string.h>
#include "arbiter.h"
#include "claim.h"
#include "latch.h"

static void swap_within_word(const struct weft_update *update)
{
	weft_widest *word = weft_widest_of(update->target);
	weft_widest expected, next, found = weft_load_widest(word);
	size_t at = (size_t)(update->target - (char *)word);

	while (update->op != FI_ATOMIC_READ || update->writable) {
		expected = next = found;
		weft_update_compute(update, 0, (char *)&next + at);
		found = weft_swap_widest(word, expected, next);
		if (found == expected)
			break;
	}
	if (update->result)
		memcpy(update->result, (char *)&found + at, update->size);
}

static bool swap_part(void *part, const char *before, const char *after, size_t size)
{
	weft_widest old = 0, new = 0;

	memcpy(&old, before, size);
	memcpy(&new, after, size);
	switch (size) {
	case 1:
		return __sync_bool_compare_and_swap((uint8_t *)part, old, new);
	case 2:
		return __sync_bool_compare_and_swap((uint16_t *)part, old, new);
	case 4:
		return __sync_bool_compare_and_swap((uint32_t *)part, old, new);
	case 8:
		return __sync_bool_compare_and_swap((uint64_t *)part, old, new);
	default:
		return weft_swap_widest((weft_widest *)part, old, new) == old;
	}
}

/*
 * Swaps in the aligned parts that differ, so that it overwrites nothing of a process that has overruled
 * the latch. -FI_EAGAIN if it has met such a change before its first swap, and -FI_EIO if after.
 */
static int swap_parts(char *element, const char *before, const char *after, size_t size)
{
	bool begun = false;

	if (memcmp(element, before, size) != 0)
		return -FI_EAGAIN;
	for (size_t at = 0, part; at < size; at += part) {
		part = sizeof(weft_widest);
		while (part > size - at || (uintptr_t)(element + at) & (part - 1))
			part /= 2;
		if (!memcmp(before + at, after + at, part))
			continue;
		if (!swap_part(element + at, before + at, after + at, part))
			return begun ? -FI_EIO : -FI_EAGAIN;
		begun = true;
	}
	/* Within the latch's time, a change can only be the program's own store, after this update. */
	return begun && memcmp(element, after, size) != 0 && weft_latch_is_overdue() ? -FI_EIO : 0;
}

#define store_as(type, element, value)                                          \
	do {                                                                    \
		typedef type unaligned __attribute__((aligned(1), may_alias));  \
		*(volatile unaligned *)(element) = *(const unaligned *)(value); \
	} while (0)

typedef uint64_t vector_16 __attribute__((vector_size(16)));
typedef uint64_t vector_32 __attribute__((vector_size(32)));

#ifdef __x86_64__
__attribute__((target("avx"))) static void store_32(char *element, const char *value)
{
	store_as(vector_32, element, value);
}

#define can_store_32() __builtin_cpu_supports("avx")
#elif defined(__aarch64__)
static void store_32(char *element, const char *value)
{
	__asm__ volatile("ldp q0, q1, [%1]; stp q0, q1, [%0]"
			 :
			 : "r"(element), "r"(value)
			 : "v0", "v1", "memory");
}

#define can_store_32() true
#else
#define store_32(element, value) ((void)0)
#define can_store_32() false
#endif

/* With one instruction, so that a process that is killed leaves no element half written. */
static void store_whole(char *element, const char *value, size_t size)
{
	if (size == 2)
		store_as(uint16_t, element, value);
	else if (size == 4)
		store_as(uint32_t, element, value);
	else if (size == 8)
		store_as(uint64_t, element, value);
	else if (size == 16)
		store_as(vector_16, element, value);
	else if (can_store_32())
		store_32(element, value);
	else
		memcpy(element, value, size);
}

static int update_element(const struct weft_update *update, bool alone)
{
	_Alignas(weft_widest) char before[WEFT_ELEMENT_MAX], after[WEFT_ELEMENT_MAX];
	int err = 0;

	do {
		memcpy(before, update->target, update->size);
		weft_barrier_on(before);
		memcpy(after, before, update->size);
		weft_update_compute(update, 0, after);
		if (!alone)
			err = swap_parts(update->target, before, after, update->size);
		else if (memcmp(before, after, update->size) != 0)
			store_whole(update->target, after, update->size);
	} while (err == -FI_EAGAIN);
	if (update->result)
		memcpy(update->result, before, update->size);
	return err;
}

/* From an element that crosses a word to the last that starts in its page. */
static int update_page(struct weft_update *rest)
{
	uintptr_t page = (uintptr_t)rest->target / WEFT_CLAIM_BYTES;
	int claimed = weft_claim(rest->target, weft_latch_overrules());
	int err = claimed < 0 ? claimed : 0;
	/* An overruler that could make no claim may be here, and only its swaps protect it. */
	bool alone = claimed > 0 && !weft_latch_is_contested();

	while (!err && rest->count && (uintptr_t)rest->target / WEFT_CLAIM_BYTES == page) {
		if (weft_crosses_widest(rest->target, rest->size))
			err = update_element(rest, alone);
		else
			swap_within_word(rest);
		weft_update_advance(rest, 1);
	}
	return err;
}

int weft_update_unaligned(const struct weft_update *update, size_t count)
{
	struct weft_update rest = *update;
	int err = 0;

	/* The caller has taken the latch, unless the pages have turned out to be private. */
	if (weft_crosses_widest(update->target, count * update->size) && !weft_latch_is_held()) {
		weft_update_alone(update, count);
		return 0;
	}
	for (rest.count = count; rest.count && !err;) {
		if (weft_crosses_widest(rest.target, rest.size)) {
			err = update_page(&rest);
		} else {
			swap_within_word(&rest);
			weft_update_advance(&rest, 1);
		}
	}
	return err;
}
