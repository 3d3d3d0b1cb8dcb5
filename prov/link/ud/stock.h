/*
 * Blocks of one size from the heap. Some are kept for reuse, so steady traffic does not allocate,
 * and the rest go back, so a burst from many peers leaves nothing behind.
 */
#pragma once

#include <weft/base/alloc.h>
#include <weft/base/compiler.h>

struct ud_stock {
	void *spare;
	size_t size;
	uint32_t spares, spares_max;
};

/* NULL when memory has run out. The block is not cleared. */
static inline void *ud_stock_get(struct ud_stock *stock)
{
	void *block = stock->spare;

	if (unlikely(!block))
		return weft_alloc_lines(stock->size);
	stock->spare = *(void **)block;
	stock->spares--;
	return block;
}

static inline void ud_stock_put(struct ud_stock *stock, void *block)
{
	if (unlikely(stock->spares >= stock->spares_max)) {
		free(block);
		return;
	}
	*(void **)block = stock->spare;
	stock->spare = block;
	stock->spares++;
}

static inline void ud_stock_clear(struct ud_stock *stock)
{
	while (stock->spare)
		free(ud_stock_get(stock));
}
