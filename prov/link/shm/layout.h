/*
 * What neighbours share. Each pair has a file with a ring each way, and each link has a doorbell
 * that all its neighbours map. Every field has one writer at a time, or is changed by one instruction, so a
 * process may die anywhere and leave nothing half done. The neighbour may write anything at any
 * time, so each value is read once and checked, and a flag is a byte, since a bool must be 0 or 1.
 *
 * A neighbour that lies can spoil only its own messages and mapped regions. It can hold up only its
 * own operations, and the close of what it was let into.
 */
#pragma once

#include <weft/link/link.h>

enum {
	SHM_SLOTS = 256,
	SHM_BULK_SIZE = 128 << 10,
	SHM_MAX_PAYLOAD = 32 << 10,
	SHM_NEIGHBOURS_MAX = 64 * 64,
	/* Processors fetch lines in pairs. */
	SHM_APART = 2 * WEFT_CACHE_LINE,
};

/* A message that fits lies in its slot, so that it moves one line. */
struct shm_slot {
	_Atomic uint32_t sequence; /* the count of slots with this one; written last */
	uint16_t length;
	uint8_t urgent;
	uint8_t received; /* the low bits of how many messages its writer had read */
	union {
		char message[WEFT_TX_SLOT_SIZE];
		uint32_t position; /* of a longer one in the bulk area; runs free */
	};
};

/* A single copy by the ring's writer, of which a reader that is polling takes a share. */
struct shm_job {
	/* From the top: 16 bits number the job, then 24 each for the first chunk left and the end. */
	_Atomic uint64_t chunks;
	_Atomic uint32_t helped; /* chunks that the reader has finished */
	_Atomic uint8_t failed, writes, offered;
	_Atomic uint8_t awaited;		      /* the writer has gone on, and may sleep */
	_Atomic uint64_t local, remote, name, length; /* as the writer sees them */
};

#define SHM_CHUNK_BITS 24
#define SHM_CHUNK_MASK ((UINT64_C(1) << SHM_CHUNK_BITS) - 1)

static inline bool shm_chunks_left(uint64_t chunks)
{
	return (chunks >> SHM_CHUNK_BITS & SHM_CHUNK_MASK) < (chunks & SHM_CHUNK_MASK);
}

struct shm_ring {
	/* The reader's counts as of its last checkpoint. */
	_Alignas(SHM_APART) _Atomic uint32_t slots_read;
	_Atomic uint32_t bulk_read;
	_Atomic uint8_t writer_waits; /* for room */
	/* The count of slots with the last urgent one that it has met. */
	_Atomic uint32_t urgent_seen;

	/* Messages that it has delivered. The writer looks only when the reader has ended. */
	_Alignas(SHM_APART) _Atomic uint32_t delivered;

	/* The reader polls this ring only if it is told by the doorbell. */
	_Alignas(SHM_APART) _Atomic uint8_t cold;

	/* For the writer's own loads and stores in the reader's memory. */
	_Alignas(SHM_APART) struct weft_revoke_guard revoke_guard;
	_Atomic uint8_t fin; /* the writer's end, when it comes, is in good order */

	_Alignas(SHM_APART) struct shm_job job;

	_Alignas(SHM_APART) struct shm_slot slots[SHM_SLOTS];
	char bulk[SHM_BULK_SIZE];
};

/*
 * Slots are used in the order of the triangular numbers, which meets each once. In a row, the
 * processor would fetch far ahead for the reader, and take lines that the writer has yet to fill.
 */
extern const uint16_t weft_shm_slot_offsets[SHM_SLOTS] __attribute__((visibility("hidden")));

static inline struct shm_slot *shm_slot_at(struct shm_ring *ring, uint32_t count)
{
	return (void *)((char *)ring->slots + weft_shm_slot_offsets[count % SHM_SLOTS]);
}

static inline uint32_t shm_bulk_size(size_t length)
{
	return (uint32_t)weft_align_up(length, WEFT_CACHE_LINE);
}

/* In revocations: the reader is closing, so the count never matches again. */
#define SHM_REVOKED_FOR_GOOD (UINT64_C(1) << 63)

/*
 * The client writes the first ring.
 *
 * The shared slot serves either direction. Whoever last read it may put its next message there, the
 * client first. A ping-pong then moves one cache line back and forth, which is quicker than two.
 * That is slower while messages cross, so the holder then leaves it unused.
 * Its sequence is twice the count of slots that were written before it, plus 1 from the client.
 */
struct shm_pair {
	_Alignas(SHM_APART) struct shm_slot shared_slot;
	struct shm_ring rings[2];
};

struct shm_doorbell {
	/* A bit for each word that has a bit for a neighbour. */
	_Alignas(SHM_APART) _Atomic uint64_t summary;
	/* How often the owner has got ready to sleep. Each neighbour wakes it once for each. */
	_Atomic uint64_t sleeps;
	_Atomic uint64_t words[SHM_NEIGHBOURS_MAX / 64];
	/* Its own address in the owner, which is a random one. See cma.c. */
	_Alignas(SHM_APART) uint64_t guard;
};

/* The link address in a handshake. */
struct shm_address {
	uint64_t socket; /* names the client's socket for descriptors; 0 from the server */
	uint64_t cookie; /* proves that descriptors come from the other side */
	uint64_t probe;	 /* where the cookie lies in the sender's memory */
	uint64_t guard;	 /* and where its doorbell's guard does */
	uint32_t bell;	 /* the receiver's bit in the sender's doorbell */
	uint32_t zero;
};

_Static_assert(sizeof(struct shm_slot) == WEFT_CACHE_LINE && sizeof(struct shm_address) == 40,
	       "neighbours must agree on these");
