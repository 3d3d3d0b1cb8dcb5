/* Pinned memory for a verbs link's own buffers. */
#pragma once

#include <weft/link/nic.h>

/* Maps and pins zeroed memory, whose iova is its address, pin->base. */
int weft_slab_open(struct weft_nic *nic, size_t size, struct weft_pin *pin);
/* Harmless if nothing is pinned. */
void weft_slab_close(struct weft_pin *pin);
