/*
 * A verbs port as the upper layers see it: something that pins memory and does atomics on it.
 *
 * Ownership: one per port and process, shared by its domains and counted.
 * Locking: any thread may call these.
 */
#pragma once

#include <weft/link/discovery.h>

struct weft_nic;

enum weft_pin_access {
	WEFT_PIN_LOCAL_WRITE = 1 << 0, /* by this side's reads and receives */
	WEFT_PIN_REMOTE_READ = 1 << 1,
	WEFT_PIN_REMOTE_WRITE = 1 << 2,
	WEFT_PIN_REMOTE_ATOMIC = 1 << 3, /* dropped if the device has no atomics */
	/* For a link's own slab, which no peer reaches: the iova is the address, and the node the device's. */
	WEFT_PIN_VIRT_ADDR = 1 << 4,
};

struct weft_pin {
	void *handle; /* NULL while nothing is pinned */
	const char *base;
	size_t length;
	uint64_t iova; /* the NIC's address for base; no other pin that peers reach ever has it */
	uint32_t lkey, rkey;
	unsigned int access;
};

enum weft_nic_atomics {
	WEFT_NIC_ATOMICS_NONE, /* none, or no loopback to make them safe */
	WEFT_NIC_ATOMICS_HCA,  /* atomic only with those that pass the same NIC */
	WEFT_NIC_ATOMICS_GLOB, /* atomic with the CPU's as well */
};

/* One fetch-add or compare-swap on an aligned word. */
struct weft_loopback_op {
	const void *word;
	bool swap;
	uint64_t operand, compare;
	uint64_t result;
};

/* What the survey tells of an open port. The texts that it points to are constants. */
struct weft_nic_info {
	bool ethernet, has_rc, thread_domains;
	unsigned int mtu, lid, pkey, gid_index;
	char gid[INET6_ADDRSTRLEN];
	const char *gid_kind, *gid_reason;
	bool claims_atomics;
	enum weft_nic_atomics atomics;
};

#define WEFT_LOOPBACK_BATCH 32

static inline uint64_t weft_pin_iova(const struct weft_pin *pin, const void *address)
{
	return pin->iova + ((uintptr_t)address - (uintptr_t)pin->base);
}

int weft_nic_get(const struct weft_resource *resource, const struct weft_settings *settings,
		 struct weft_nic **result);
void weft_nic_put(struct weft_nic *nic);
/* Tries the loopback and a thread domain for real. */
void weft_nic_query(struct weft_nic *nic, struct weft_nic_info *info);

int weft_nic_pin(struct weft_nic *nic, const void *base, size_t length, unsigned int access,
		 struct weft_pin *pin);
/* On return the NIC no longer touches the memory. Harmless if nothing is pinned. */
void weft_nic_unpin(struct weft_pin *pin);

/* The first call tries the loopback for real. */
enum weft_nic_atomics weft_nic_atomics(struct weft_nic *nic);
/* Passes a batch through the NIC and waits. After an error, any of it may have been applied. */
int weft_nic_loopback(struct weft_nic *nic, const struct weft_pin *pin,
		      struct weft_loopback_op *ops, size_t count);
