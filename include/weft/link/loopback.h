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

/* What became of a request to a NIC, for a peer's memory or through the loopback. */
enum weft_offload_status {
	WEFT_OFFLOAD_DONE,
	WEFT_OFFLOAD_NOT_DONE, /* the target's memory is unchanged, and it may be tried again */
	WEFT_OFFLOAD_UNKNOWN,
	WEFT_OFFLOAD_UNANSWERED, /* an atomic was applied, and its old value is lost */
};

/* One fetch-add or compare-swap on an aligned word. */
struct weft_loopback_op {
	const void *word;
	uint64_t operand, compare;
	uint64_t result;
	enum weft_offload_status status;
	bool swap;
};

/* The first call tries the loopback for real. */
enum weft_nic_atomics weft_nic_atomics(struct weft_nic *nic);
/* Whether it has any, or a port that is down has so far kept it from that trial. */
bool weft_nic_may_have_atomics(struct weft_nic *nic);
/* Asks the device, since the caller may be the thread that reads its events. */
bool weft_loopback_port_is_down(struct weft_nic *nic);
/* The same in every process of the host. */
uint32_t weft_nic_port_id(const struct weft_nic *nic);
/* Passes a batch through the NIC and waits. After an error, each status says what has become of it. */
int weft_nic_loopback(struct weft_nic *nic, const struct weft_pin *pin,
		      struct weft_loopback_op *ops, size_t count);
/* False from such an error until the loopback has passed a new trial, which this call may make. */
bool weft_nic_loopback_is_sound(struct weft_nic *nic);
/* Breaks every queue pair through which a peer reaches this process on that port. They reconnect. */
void weft_nic_stop_peers(struct weft_nic *nic);
/* Whether type 2 memory windows work. The first call tries one, so it is made with no lock held. */
bool weft_nic_has_windows(struct weft_nic *nic);
/* Whether a window lets a peer read all of its pin. That trial shows it too. */
bool weft_nic_windows_leak(struct weft_nic *nic);
