/* Memory that is registered with a NIC: a verbs MR. Any thread may call these. */
#pragma once

#include <weft/base/compiler.h>

struct weft_nic;

enum weft_pin_access {
	WEFT_PIN_LOCAL_WRITE = 1 << 0, /* by this side's reads and receives */
	WEFT_PIN_REMOTE_READ = 1 << 1,
	WEFT_PIN_REMOTE_WRITE = 1 << 2,
	WEFT_PIN_REMOTE_ATOMIC = 1 << 3, /* dropped if the device has no atomics */
	/* For a link's own slab, which no peer reaches: its iova is its address, on the NIC's NUMA node. */
	WEFT_PIN_VIRT_ADDR = 1 << 4,
	WEFT_PIN_BIND = 1 << 5, /* memory windows may be bound to it */
};

struct weft_pin {
	void *handle; /* NULL while nothing is pinned */
	const char *base;
	size_t length;
	uint64_t iova; /* the NIC's address for base; no other pin that peers reach ever has it */
	uint32_t lkey, rkey;
	unsigned int access;
};

/* For the plugin's start: on an old kernel it works only before anybody in the process has used verbs. */
void weft_nic_guard_forks(void);

int weft_nic_pin(struct weft_nic *nic, const void *base, size_t length, unsigned int access,
		 struct weft_pin *pin);
/* On return the NIC no longer touches the memory. Harmless if nothing is pinned. */
void weft_nic_unpin(struct weft_pin *pin);

static inline uint64_t weft_pin_iova(const struct weft_pin *pin, const void *address)
{
	return pin->iova + ((uintptr_t)address - (uintptr_t)pin->base);
}
