#include "order.h"

void weft_order_init(struct weft_ep_state *ep)
{
	/* Sends are always in order among themselves. */
	static const struct {
		uint64_t bit;
		uint8_t later, earlier;
	} rules[] = {
		{ FI_ORDER_RAR, WEFT_READS, WEFT_READS },
		{ FI_ORDER_RAW, WEFT_READS, WEFT_WRITES },
		{ FI_ORDER_RAS, WEFT_READS, WEFT_SENDS },
		{ FI_ORDER_WAR, WEFT_WRITES, WEFT_READS },
		{ FI_ORDER_WAW, WEFT_WRITES, WEFT_WRITES },
		{ FI_ORDER_WAS, WEFT_WRITES, WEFT_SENDS },
		{ FI_ORDER_SAR, WEFT_SENDS, WEFT_READS },
		{ FI_ORDER_SAW, WEFT_SENDS, WEFT_WRITES },
		{ FI_ORDER_RMA_RAR, WEFT_RMA_READS, WEFT_RMA_READS },
		{ FI_ORDER_RMA_RAW, WEFT_RMA_READS, WEFT_RMA_WRITES },
		{ FI_ORDER_RMA_WAR, WEFT_RMA_WRITES, WEFT_RMA_READS },
		{ FI_ORDER_RMA_WAW, WEFT_RMA_WRITES, WEFT_RMA_WRITES },
		{ FI_ORDER_ATOMIC_RAR, WEFT_ATOMIC_READS, WEFT_ATOMIC_READS },
		{ FI_ORDER_ATOMIC_RAW, WEFT_ATOMIC_READS, WEFT_ATOMIC_WRITES },
		{ FI_ORDER_ATOMIC_WAR, WEFT_ATOMIC_WRITES, WEFT_ATOMIC_READS },
		{ FI_ORDER_ATOMIC_WAW, WEFT_ATOMIC_WRITES, WEFT_ATOMIC_WRITES },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		for (enum weft_opcode opcode = 0; opcode < WEFT_OPCODES; opcode++) {
			if (ep->attr.order & rules[i].bit &&
			    rules[i].later & WEFT_OPCODE_BIT(opcode))
				ep->follows[opcode] |= rules[i].earlier;
		}
	}
}
