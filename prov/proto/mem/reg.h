/* Registering a caller's memory with the NICs. The protocols pin it nowhere else. */
#pragma once

#include "region.h"

/* What the NIC of one rail needs to reach a peer's memory. For a neighbour, the iova is its address. */
struct weft_rkey {
	uint64_t iova;
	uint32_t rkey;
};

int weft_pin_buffer(struct weft_mem_domain *md, unsigned int rail, const void *base, size_t length,
		    unsigned int access, struct weft_pin *pin);
/* Where its pages cannot change. One that is not pinned works by messages. */
void weft_pin_region(struct weft_region *region, unsigned int rail);
/* A new region is pinned on the home rail alone; late_pin.h has the others. */
void weft_region_pins_open(struct weft_region *region);
/* On return no NIC touches the memory. */
void weft_region_pins_close(struct weft_region *region);

/* The right that a pin needs if a large message's receiver is to read it through a window. */
static inline unsigned int weft_pin_send_access(const struct weft_mem_domain *md, unsigned int rail)
{
	return md->has_windows[rail] ? WEFT_PIN_BIND : 0;
}

static inline bool weft_pin_covers(const struct weft_pin *pin, const void *buffer, size_t length,
				   unsigned int access)
{
	return pin->handle && (pin->access & access) == access &&
	       weft_within((uintptr_t)buffer, length, (uintptr_t)pin->base, pin->length);
}

/* Where a window shows all of its pin, that may have no byte beyond the message. */
static inline bool weft_pin_suits(const struct weft_pin *pin, const struct weft_mem_domain *md,
				  unsigned int rail, const void *buffer, size_t length,
				  unsigned int access)
{
	return weft_pin_covers(pin, buffer, length, access) &&
	       (!(access & WEFT_PIN_BIND) || !md->windows_leak[rail] || pin->length == length);
}

/* The pin of a caller's descriptor, if it holds the buffer and allows the access. */
static inline const struct weft_pin *weft_region_pin(const struct weft_region *region,
						     const struct weft_mem_domain *md,
						     unsigned int rail, const void *buffer,
						     size_t length, unsigned int access)
{
	const struct weft_pin *pin;

	if (!region || region->md != md)
		return NULL;
	pin = weft_region_pin_on(region, rail);
	return weft_pin_covers(pin, buffer, length, access) ? pin : NULL;
}
