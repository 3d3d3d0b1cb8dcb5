/*
 * Atomics on this process's memory through its own NIC, which makes them atomic with its peers'.
 * The loopback also shows what the device can really do. Any thread may call these.
 */
#pragma once

#include <weft/link/pin.h>

#define WEFT_LOOPBACK_BATCH 32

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

/* The first call tries the loopback for real. */
enum weft_nic_atomics weft_nic_atomics(struct weft_nic *nic);
/* Passes a batch through the NIC and waits. After an error, any of it may have been applied. */
int weft_nic_loopback(struct weft_nic *nic, const struct weft_pin *pin,
		      struct weft_loopback_op *ops, size_t count);
/* Whether type 2 memory windows work. The first call tries one, so it is made with no lock held. */
bool weft_nic_has_windows(struct weft_nic *nic);
/* Whether a window lets a peer read all of its pin. That trial shows it too. */
bool weft_nic_windows_leak(struct weft_nic *nic);
