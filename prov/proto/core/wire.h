/* The layout of the active messages, which docs/wire.md explains. Each starts with a header. */
#pragma once

#include <string.h>
#include <weft/link/link.h>
#include <weft/proto/request.h>
#include "proto/mem/file_map.h"

enum weft_type {
	/* Below this, an opcode is the type of its request; a send's is its eager form. */
	WEFT_TYPE_REPLY = 7,
	WEFT_TYPE_RKEY_REQUEST,
	WEFT_TYPE_RKEY,
	WEFT_TYPE_REVOKE,
	WEFT_TYPE_REVOKE_ACK,
	WEFT_TYPE_RTS,
	WEFT_TYPE_GET,
	WEFT_TYPE_CREDIT_REQUEST,
	WEFT_TYPE_CREDIT_GRANT,
	WEFT_TYPE_CREDIT_RECLAIM,
	WEFT_TYPE_CREDIT_RETURN,
	WEFT_TYPE_RECALL,
	WEFT_TYPE_LOAN_RETURN,
	WEFT_TYPE_ACK,
	WEFT_TYPE_CANCEL,
	WEFT_TYPE_PAYLOAD,
	WEFT_TYPE_STOPPED,
	WEFT_TYPE_PIECE_REQUEST,
	WEFT_TYPE_PIECE_RTS,
	WEFT_TYPE_RETIRE,
	WEFT_TYPES,
};

/* What a flag means depends on the type. */
enum weft_hdr_flags {
	/* Accesses and replies; the second also of sends. */
	WEFT_LAST = 1 << 0,
	WEFT_HAS_DATA = 1 << 1,
	/* Accesses. */
	WEFT_WANT_RKEY = 1 << 2,
	WEFT_WANT_LOAN = 1 << 3, /* by itself, it gets an RKEY only if it wins the loan */
	WEFT_PIECE = 1 << 4,	 /* it is a part of a striped access, and is not counted */
	WEFT_ALONE = 1 << 7,	 /* its answer need not wait for company */
	/* Replies. */
	WEFT_WORDS =
		1
		<< 2, /* the first result takes the offset's place, and each further id has its own */
	/* Eager messages and RTSs. */
	WEFT_AFTER_MATCHES = 1 << 0, /* a further reply says that all earlier ones are matched */
	WEFT_REPLY_ON_ARRIVAL = 1 << 2,
	WEFT_REPLY_ON_MATCH = 1 << 3,
	WEFT_REPLY_WANTED = WEFT_REPLY_ON_ARRIVAL | WEFT_REPLY_ON_MATCH,
	WEFT_IS_TAGGED = 1 << 4,
	WEFT_SHORT = 1 << 5,  /* eager: see struct weft_eager */
	WEFT_WINDOW = 1 << 2, /* RTS: the rkey is a memory window, which the reply may invalidate */
	WEFT_READABLE = 1 << 5,	 /* by the NIC, or by a neighbour */
	WEFT_NO_CREDIT = 1 << 6, /* it would have been eager, given credit */
	WEFT_MATCHED = 1 << 7,	 /* never sent: it is place, and has the id of its get */
	/* Payloads. */
	WEFT_PAID = 1 << 0, /* with credit, as an eager message is */
	/* Revocations. */
	WEFT_EVERY_KEY = 1 << 0,
	WEFT_NOW_COUNTED = 1 << 1, /* the region stays, and has got a counter */
	/* Recalls. */
	WEFT_ONLY_COUNT = 1 << 0,
	/* Grants, whose value is in bytes, as in all messages about credit. */
	WEFT_ANSWER = 1 << 0,
	WEFT_DENIED = 1 << 1,
	/* Acks. */
	WEFT_CLOSING = 1 << 0, /* the count in the id is final */
	WEFT_DISCONNECT = 1 << 1,
	/* Retirements of a lane. */
	WEFT_IF_IDLE = 1 << 0, /* it only asks; without this, the sender has no pieces left */
	/* Cancellations. */
	WEFT_KEEP_PLACE = 1 << 0, /* the RTS is still matched, and fails its receive */
	WEFT_REVOKED = 1 << 1,	  /* its buffer may change from now on */
	/* Stops, whose id is the PSN of a struct weft_stop. */
	WEFT_HAS_PSN = 1 << 0,
};

enum weft_status {
	WEFT_OK,
	WEFT_NO_KEY,
	WEFT_OUT_OF_RANGE,
	WEFT_NO_RIGHT,
	WEFT_UNMAPPED,
	WEFT_ARBITER_FAILED,
	WEFT_NO_MEMORY,
	WEFT_OTHER_FLOATS,
	WEFT_SEND_CANCELLED,
	WEFT_STATUSES,
	WEFT_LATCHED, /* never sent: nothing is done, and it has to be tried again */
};

struct weft_hdr {
	uint8_t type;
	uint8_t flags;
	uint8_t count;	/* of an access's ranges, or a reply's further ids */
	uint8_t status; /* of a reply; an atomic has the sender's LDBL_MANT_DIG here */
	uint32_t id;	/* the initiator's, which the reply repeats; where none comes, an ack */
};

/* Left to itself, gcc would store a header's fields one by one, and then wait to load them together. */
WEFT_INLINE uint64_t weft_hdr_word(const struct weft_hdr *hdr)
{
	return hdr->type | (uint64_t)hdr->flags << 8 | (uint64_t)hdr->count << 16 |
	       (uint64_t)hdr->status << 24 | (uint64_t)hdr->id << 32;
}

/* Copies whole words that start with a header. */
WEFT_INLINE void weft_put_hdr(char *to, const void *words, size_t length)
{
	const struct weft_hdr *hdr = words;
	uint64_t first = weft_hdr_word(hdr);

	memcpy(to, &first, sizeof(first));
	weft_copy_words(to + sizeof(first), hdr + 1, length - sizeof(first));
}

/*
 * One fragment of an RMA or atomic request. The ranges of the whole operation follow, then the
 * completion data if flagged, then this fragment's source bytes, then as many compare bytes.
 * FI_ATOMIC_READ has the fragment's length in their place.
 */
struct weft_access {
	struct weft_hdr hdr;
	uint32_t offset_low;
	uint16_t offset_high;
	uint8_t datatype, op;
};

static inline size_t weft_access_offset(const struct weft_access *access)
{
	return (size_t)access->offset_high << 32 | access->offset_low;
}

struct weft_access_hdr {
	struct weft_access access;
	uint64_t tail[3 * WEFT_IOV_MAX + 2];
};

/* The header of an access that has one range and no completion data. */
struct weft_small_access {
	struct weft_access access;
	struct weft_range range;
};

/*
 * Also the header of a reply, whose value is the offset of the bytes that follow. A write or plain
 * atomic gets one after its last fragment, a fetch one for each fragment, and a read or get a stream.
 */
struct weft_ctrl_msg {
	struct weft_hdr hdr;
	uint64_t value;
};

/* What the holder's NIC may do, or a neighbour's CPU. */
enum weft_rights {
	WEFT_MAY_READ = 1 << 0,
	WEFT_MAY_WRITE = 1 << 1,
	WEFT_MAY_ADD = 1 << 2,	    /* atomics that fetch nothing */
	WEFT_MAY_FETCH = 1 << 3,    /* the other atomics */
	WEFT_MUST_NOTIFY = 1 << 4,  /* writes are counted */
	WEFT_MAY_ASK_LOAN = 1 << 5, /* the loan is for later, if enough atomics want it */
};

/*
 * The id is the channel's epoch, since an rkey and a loan serve only the connection that they were
 * given in. To a neighbour, the iova is the region's address.
 */
struct weft_rkey_info {
	struct weft_hdr hdr;
	uint64_t key, origin, length, iova;
	uint32_t rkey, rights;
	struct weft_file file;
};

/*
 * Answers a recall, whose id it repeats. That is an epoch, never 0, and an answer with another is
 * ignored.
 */
struct weft_loan_return {
	struct weft_hdr hdr;
	uint64_t key;
	uint64_t uses; /* NIC atomics since the last answer */
};

/*
 * The payload follows. The short form ends before data, and has 16 bits of that in the header's count
 * and status, which is enough for the rank that MPI puts there. On rc, 8 bytes of payload then make 32
 * in all, which mlx5 delivers inside the completion.
 */
struct weft_eager {
	struct weft_hdr hdr;
	uint64_t tag, data;
};

#define WEFT_SHORT_EAGER_SIZE offsetof(struct weft_eager, data)

/* A message whose payload stays with the sender until it is matched. */
struct weft_rts {
	struct weft_eager eager;
	uint64_t length, iova;
	uint32_t rkey;
	uint32_t epoch; /* of the connection in which the rkey serves */
};

/*
 * Asks for an RTS's bytes from offset to end, as replies. A piece request asks for an RTS for them
 * instead, which has the request's id as its tag.
 */
struct weft_get {
	struct weft_hdr hdr;
	uint32_t rts_id, zero;
	uint64_t offset, end;
};

/*
 * A neighbour's message is read in its ring, where the neighbour can still change it. So a handler
 * checks and uses a copy of the fields, which the barrier keeps the compiler from reading again.
 */
static inline void weft_read_once(void *copy, const void *fields, size_t size)
{
	memcpy(copy, fields, size);
	__asm__ volatile("" : : : "memory");
}

static inline struct weft_ctrl_msg weft_ctrl_msg_in(const void *message)
{
	struct weft_ctrl_msg ctrl;

	weft_read_once(&ctrl, message, sizeof(ctrl));
	return ctrl;
}

/* The results that a target may have to hold for one initiator. */
#define WEFT_FETCH_WINDOW (512 << 10)

_Static_assert(sizeof(struct weft_hdr) == 8 && sizeof(struct weft_access) == 16 &&
		       sizeof(struct weft_range) == 24 && sizeof(struct weft_ctrl_msg) == 16 &&
		       sizeof(struct weft_rkey_info) == 88 && sizeof(struct weft_eager) == 24 &&
		       sizeof(struct weft_rts) == 48 && sizeof(struct weft_get) == 32 &&
		       sizeof(struct weft_loan_return) == 24,
	       "these are on the wire");
_Static_assert(WEFT_OPCODES == (int)WEFT_TYPE_REPLY, "a new opcode needs a type after the others");
_Static_assert(sizeof(struct weft_access_hdr) <= WEFT_HDR_MAX, "every link takes the longest head");
_Static_assert(2 * WEFT_IOV_MAX <= WEFT_PIECES_MAX, "source and compare go in one message");
