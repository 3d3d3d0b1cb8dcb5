/* Operations as the API layer hands them down: checked, and with sizes in bytes. */
#pragma once

#include <sys/uio.h>
#include <rdma/fabric.h>
#include <weft/base/iov.h>
#include <weft/proto/limits.h>

struct weft_region;

/* In flags, beside libfabric's own. */
#define WEFT_SILENT (UINT64_C(1) << 60)	   /* success gives no entry, as for fi_inject */
#define WEFT_UNLIMITED (UINT64_C(1) << 61) /* never -FI_EAGAIN: for triggered operations */

enum weft_opcode {
	WEFT_OP_WRITE,
	WEFT_OP_READ,
	WEFT_OP_ATOMIC,
	WEFT_OP_FETCH,
	WEFT_OP_COMPARE,
	WEFT_OP_SEND,
	WEFT_OP_TSEND,
	WEFT_OPCODES,
};

struct weft_buffers {
	size_t count;
	struct iovec iov[WEFT_IOV_MAX];
	struct weft_region *region[WEFT_IOV_MAX]; /* the caller's descriptors, or NULL */
};

/* Also the form on the wire. */
struct weft_range {
	uint64_t address, length, key;
};

/*
 * Each list in use holds exactly length bytes, and one that is not has a count of 0. A read uses
 * result alone, and FI_ATOMIC_READ has no source. An atomic's lists hold whole elements.
 */
struct weft_request {
	enum weft_opcode opcode;
	uint8_t datatype, op; /* of an atomic: a defined pair */
	uint16_t ctx_index;   /* the peer's receive context */
	fi_addr_t address;    /* an index into the AV table; may be a wrong one */
	/*
	 * FI_COMPLETION, FI_INJECT, FI_FENCE, FI_MORE, FI_REMOTE_CQ_DATA, the completion levels and
	 * the two above. With FI_INJECT, source and compare each hold at most WEFT_INJECT_MAX.
	 */
	uint64_t flags;
	void *context;
	uint64_t
		counter; /* the number of one that counts it in place of the endpoint's; mostly 0 */
	uint64_t data, tag;
	size_t length;
	size_t range_count; /* at least 1 for RMA and atomics, else 0 */
	struct weft_range range[WEFT_IOV_MAX];
	struct weft_buffers source, result, compare;
};

struct weft_recv_request {
	/*
	 * FI_MSG or FI_TAGGED, and FI_COMPLETION, WEFT_SILENT, FI_MULTI_RECV (one buffer, FI_MSG),
	 * FI_PEEK, FI_CLAIM (context is a struct fi_context) and FI_DISCARD.
	 */
	uint64_t flags;
	void *context;
	uint64_t counter;	/* as above */
	uint64_t source;	/* weft_name_id() of the one sender to match, or 0 */
	fi_addr_t source_index; /* in the AV table, if there is a source */
	uint64_t tag, ignore;	/* 0 for FI_MSG */
	size_t min_free;	/* a multi-receive buffer is released below this */
	size_t length;
	struct weft_buffers buffers;
};

static inline bool weft_opcode_is_send(enum weft_opcode opcode)
{
	return opcode >= WEFT_OP_SEND;
}

static inline bool weft_opcode_is_atomic(enum weft_opcode opcode)
{
	return opcode >= WEFT_OP_ATOMIC && opcode <= WEFT_OP_COMPARE;
}

static inline bool weft_opcode_fetches(enum weft_opcode opcode)
{
	return opcode == WEFT_OP_FETCH || opcode == WEFT_OP_COMPARE;
}

static inline bool weft_opcode_has_result(enum weft_opcode opcode)
{
	return opcode == WEFT_OP_READ || weft_opcode_fetches(opcode);
}

/* What completions call it. */
static inline uint64_t weft_opcode_flags(enum weft_opcode opcode)
{
	static const uint64_t flags[WEFT_OPCODES] = {
		[WEFT_OP_WRITE] = FI_RMA | FI_WRITE,	 [WEFT_OP_READ] = FI_RMA | FI_READ,
		[WEFT_OP_ATOMIC] = FI_ATOMIC | FI_WRITE, [WEFT_OP_FETCH] = FI_ATOMIC | FI_READ,
		[WEFT_OP_COMPARE] = FI_ATOMIC | FI_READ, [WEFT_OP_SEND] = FI_MSG | FI_SEND,
		[WEFT_OP_TSEND] = FI_TAGGED | FI_SEND,
	};

	return flags[opcode];
}
