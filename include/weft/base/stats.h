/*
 * The counters of docs/counters.md.
 *
 * Locking: each set has one writer at a time, under its owner's lock; anyone may read.
 */
#pragma once

#include <weft/base/compiler.h>

/* clang-format off */
#define WEFT_STATS(X) \
	X(rma_nic) X(rma_message) X(rma_direct) \
	X(atomic_nic) X(atomic_message) X(atomic_direct) X(atomic_loopback) X(loans) X(recalls) \
	X(send_eager) X(send_rendezvous) X(sends_held) X(unexpected) X(unexpected_bytes) \
	X(sends_pushed) X(sends_handed_over) X(receipts) X(gaps) \
	X(rendezvous_nic) X(rendezvous_message) X(rendezvous_direct) \
	X(descriptions) X(withdrawals) X(nic_refusals) X(regions_unpinned) X(transient_pins) \
	X(nic_confirmed) X(nic_resent) X(pin_hits) X(pin_misses) X(lanes) X(pieces) \
	X(single_copies) X(shared_copies) X(copies_bounced) X(windows_mapped) X(wakeups) X(parks) \
	X(peers_self) X(peers_shm) X(peers_rc) X(peers_ud) X(peers_tcp) X(peers_lost) X(peers_failed) X(peers_removed) X(peers_moved) X(calls_queued) \
	X(datagrams_refused) X(datagrams_duplicate) X(address_handles) X(qp_resets) \
	X(reconnects) X(failovers) X(rails_restored) X(retransmits) X(qp_created) X(qp_destroyed) X(background_events) \
	X(qp_active) X(qp_dead) X(qp_reused) \
	X(receives_added) X(credits_reclaimed) X(credits_expired) X(fragments_queued) X(peers_declined) \
	X(confirming_reads) X(sinks_pinned) X(rdma_cm_rejected) \
	X(slow_posts) X(replies_shared) X(batched) X(batches_late) X(bytes_in_place) X(bytes_borrowed) \
	X(subflows) X(bytes_striped)

#define WEFT_STAT_ENUMERATOR(name) WEFT_STAT_##name,

enum weft_stat {
	WEFT_STATS(WEFT_STAT_ENUMERATOR)
	WEFT_STAT_COUNT
};
/* clang-format on */

struct weft_stats {
	_Atomic uint64_t value[WEFT_STAT_COUNT];
};

static inline void weft_stats_add(struct weft_stats *stats, enum weft_stat stat, uint64_t amount)
{
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
	/* Compilers make three instructions of the other form. */
	__asm__("addq %1, %0" : "+m"(*(uint64_t *)&stats->value[stat]) : "er"(amount) : "cc");
#else
	store_relaxed(&stats->value[stat], load_relaxed(&stats->value[stat]) + amount);
#endif
}

#define weft_count(stats, name) weft_stats_add(stats, WEFT_STAT_##name, 1)

/* NULL past the last. */
const char *weft_stat_name(size_t index);
void weft_stats_merge(struct weft_stats *total, const struct weft_stats *part);

/* What has gone over a link, for `weft top`. Readers too hold its owner's lock. */
struct weft_traffic {
	uint64_t operations;	 /* that this side has started */
	uint64_t sent, received; /* bytes */
};

/* Counts one operation. */
static inline void weft_traffic_add(struct weft_traffic *traffic, size_t sent, size_t received)
{
	traffic->operations++;
	traffic->sent += sent;
	traffic->received += received;
}

static inline void weft_traffic_merge(struct weft_traffic *total, const struct weft_traffic *part)
{
	total->operations += part->operations;
	total->sent += part->sent;
	total->received += part->received;
}
