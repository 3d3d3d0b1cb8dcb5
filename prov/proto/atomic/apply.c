/* Applying an atomic operation, in the way that the arbiter has chosen. */
#include <string.h>
#include <weft/base/iov.h>
#include "arbiter.h"
#include "widest.h"

void weft_update_alone(const struct weft_update *update, size_t count)
{
	if (update->result)
		weft_copy(update->result, update->target, count * update->size);
	update->kernel(update->target, update->operand, update->compare, count);
}

static void store_result(const struct weft_update *update, size_t index, const void *old,
			 size_t size)
{
	if (update->result)
		memcpy(update->result + index * size, old, size);
}

/* Loops on bits, not values: NaN equals nothing, and a long double has padding. */
#define DEFINE_SWAP_LOOP(name, type, load, swap)                                      \
	static void name(const struct weft_update *update, size_t count)              \
	{                                                                             \
		__typeof__(type) *elements = (void *)update->target;                  \
		bool reads = update->op == FI_ATOMIC_READ &&                          \
			     (sizeof(type) <= sizeof(uint64_t) || !update->writable); \
                                                                                      \
		for (size_t i = 0; i < count; i++) {                                  \
			type expected, next, found = load(&elements[i]);              \
                                                                                      \
			while (!reads) {                                              \
				expected = next = found;                              \
				weft_update_compute(update, i, &next);                \
				found = swap(&elements[i], expected, next);           \
				if (found == expected)                                \
					break;                                        \
			}                                                             \
			store_result(update, i, &found, sizeof(found));               \
		}                                                                     \
	}

#define BLOCK_BYTES 2048

#define load_whole(element) __atomic_load_n(element, __ATOMIC_SEQ_CST)

DEFINE_SWAP_LOOP(swap_loop_1, uint8_t, load_whole, __sync_val_compare_and_swap)
DEFINE_SWAP_LOOP(swap_loop_2, uint16_t, load_whole, __sync_val_compare_and_swap)
DEFINE_SWAP_LOOP(swap_loop_4, uint32_t, load_whole, __sync_val_compare_and_swap)
DEFINE_SWAP_LOOP(swap_loop_8, uint64_t, load_whole, __sync_val_compare_and_swap)

#ifdef __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16
DEFINE_SWAP_LOOP(swap_loop_16, weft_widest, weft_load_widest, weft_swap_widest)
#else
#define swap_loop_16 NULL
#endif

static void (*const swap_loops[WEFT_ELEMENT_MAX + 1])(const struct weft_update *, size_t) = {
	[1] = swap_loop_1, [2] = swap_loop_2,	[4] = swap_loop_4,
	[8] = swap_loop_8, [16] = swap_loop_16,
};

/*
 * Computes a block on a copy, with the vector kernel, and swaps it in as widely as the processor
 * can. Only a part that somebody has changed meanwhile goes element by element.
 */
static void swap_block(const struct weft_update *update, size_t bytes)
{
	weft_widest *parts = (void *)update->target;
	weft_widest before[BLOCK_BYTES / sizeof(weft_widest)], after[ARRAY_SIZE(before)];
	size_t each = sizeof(weft_widest) / update->size;

	memcpy(before, parts, bytes);
	weft_barrier_on(before);
	memcpy(after, before, bytes);
	update->kernel(after, update->operand, update->compare, bytes / update->size);
	if (update->result)
		memcpy(update->result, before, bytes);
	for (size_t i = 0; i < bytes / sizeof(weft_widest); i++) {
		if (unlikely(weft_swap_widest(&parts[i], before[i], after[i]) != before[i])) {
			struct weft_update part = *update;

			weft_update_advance(&part, i * each);
			swap_loops[update->size](&part, each);
		}
	}
}

static void swap_array(struct weft_update rest)
{
	size_t lead = -(uintptr_t)rest.target % sizeof(weft_widest) / rest.size, bytes;

	swap_loops[rest.size](&rest, lead);
	weft_update_advance(&rest, lead);
	while ((bytes = weft_min(rest.count * rest.size, BLOCK_BYTES) & -sizeof(weft_widest))) {
		swap_block(&rest, bytes);
		weft_update_advance(&rest, bytes / rest.size);
	}
	swap_loops[rest.size](&rest, rest.count);
}

int weft_update_shared(const struct weft_update *update, size_t count)
{
	if (!weft_is_aligned_word(update->target, update->size))
		return weft_update_unaligned(update, count);
	if (count < sizeof(weft_widest) || update->op == FI_ATOMIC_READ) {
		swap_loops[update->size](update, count);
	} else {
		struct weft_update array = *update;

		array.count = count;
		swap_array(array);
	}
	return 0;
}

static uint64_t word_at(const char *array, size_t index)
{
	uint64_t word = 0;

	if (array)
		memcpy(&word, array + index * sizeof(word), sizeof(word));
	return word;
}

/* Whether one NIC operation is the whole of it. */
static bool is_native(const struct weft_update *update)
{
	return update->op == FI_ATOMIC_READ || weft_is_nic_update(update->datatype, update->op);
}

static struct weft_loopback_op word_op(const struct weft_update *update, size_t index,
				       uint64_t guess)
{
	struct weft_loopback_op op = { .word = update->target + index * sizeof(uint64_t) };

	if (is_native(update)) {
		op.swap = update->op == FI_CSWAP;
		op.operand = weft_nic_operand(update->op, word_at(update->operand, index));
		op.compare = word_at(update->compare, index);
	} else {
		op.swap = true;
		op.compare = op.operand = guess;
		weft_update_compute(update, index, &op.operand);
	}
	return op;
}

/* Whether the element has had its update. A swap that has lost its answer may have failed. */
static bool is_applied(const struct weft_update *update, const struct weft_loopback_op *op)
{
	if (op->status == WEFT_OFFLOAD_DONE)
		return is_native(update) || op->result == op->compare;
	return op->status == WEFT_OFFLOAD_UNANSWERED && is_native(update) && !update->result;
}

static bool may_go_again(const struct weft_update *update, const struct weft_loopback_op *op)
{
	return op->status == WEFT_OFFLOAD_DONE || op->status == WEFT_OFFLOAD_NOT_DONE ||
	       update->op == FI_ATOMIC_READ;
}

int weft_update_through_nic(const struct weft_update *update, size_t count,
			    const struct weft_loan *loan, uint32_t *applied)
{
	const uint64_t *words = (const void *)update->target;
	struct weft_loopback_op ops[WEFT_LOOPBACK_BATCH];
	int err = 0;

	weft_stats_add(update->stats, WEFT_STAT_atomic_loopback, count);
	for (size_t i = 0; i < count; i++)
		ops[i] = word_op(update, i, load_whole(&words[i]));
	while (count && !err) {
		size_t again = 0;

		if (weft_nic_loopback(loan->nic, loan->pin, ops, count))
			err = -FI_EAGAIN;
		for (size_t i = 0; i < count; i++) {
			size_t index = (size_t)((const uint64_t *)ops[i].word - words);

			if (is_applied(update, &ops[i])) {
				store_result(update, index, &ops[i].result, sizeof(ops[i].result));
				*applied |= UINT32_C(1) << index;
			} else if (may_go_again(update, &ops[i])) {
				ops[again++] = word_op(update, index, ops[i].result);
			} else {
				err = -FI_EIO;
			}
		}
		count = again;
	}
	return err;
}
