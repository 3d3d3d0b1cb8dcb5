/* One description for every call of fi_rma(3) and fi_atomic(3), so that tests can loop over them. */
#pragma once

#include "endpoint.h"

/* What weft reports. */
#define IOV_LIMIT 4
#define INJECT_SIZE 256

enum op_kind {
	OP_WRITE,
	OP_READ,
	OP_ATOMIC,
	OP_FETCH,
	OP_COMPARE,
	OP_KINDS,
};

enum op_form {
	FORM_SINGLE,
	FORM_VECTOR,
	FORM_MSG,
	FORM_INJECT, /* fi_inject_*() where the kind has one, else the message call with FI_INJECT */
	OP_FORMS,
};

/* A buffer as the call sees it: whole, or copied into pieces that lie apart. */
struct op_pieces {
	size_t count;
	struct iovec iov[IOV_LIMIT];
	struct fi_ioc ioc[IOV_LIMIT];
};

/* Its address is the operation's context, so it stays in place until the operation has ended. */
struct op {
	enum op_kind kind;
	enum op_form form;
	const struct rig_remote *to;
	size_t offset;
	size_t size; /* in bytes, for atomics too */
	void *source, *compare, *result;
	void *desc; /* for all three */
	enum fi_datatype datatype;
	enum fi_op op;
	/* Of a message call. FI_REMOTE_CQ_DATA also selects fi_writedata() and its inject form. */
	uint64_t flags;
	uint64_t data;
	size_t pieces; /* of each local buffer, in the vector and message forms; 0: whole */
	/* For the message form, in place of offset. Lengths are in bytes. */
	const struct fi_rma_iov *ranges;
	size_t range_count;

	struct op_pieces sources, compares, results;
};

/* An operation of any kind on one 64-bit word: the atomics are FI_SUM and FI_CSWAP. */
struct word_op {
	struct op op;
	uint64_t source, compare, result;
};

struct op *op_word(struct word_op *word, enum op_kind kind, const struct rig_remote *to,
		   size_t offset, uint64_t source);
bool op_is_silent(const struct op *op);
bool op_modifies(const struct op *op);

/* Makes the call once, and returns what it did. */
ssize_t op_call(struct rig_ep *ep, struct op *op);
void op_start(struct rig_ep *ep, struct op *op);
/* After the completion: gathers the result from its pieces, and frees all of them. */
void op_finish(struct op *op);
/* Starts it, checks its entry unless it is silent, and finishes it. */
void op_complete(struct rig_ep *ep, struct op *op);
void op_complete_with_error(struct rig_ep *ep, struct op *op, int err);
/* Returns once all earlier operations have taken effect at that peer. The CQ must be empty. */
void op_fence(struct rig_ep *ep, const struct rig_remote *to);
/* Completes a write, a read, an add and a compare-swap on the first word, which ends as it was. */
void op_exercise(struct rig_ep *ep, const struct rig_remote *to);

#define op_post(...) RIG_HERE(op_start(__VA_ARGS__))
#define op_run(...) RIG_HERE(op_complete(__VA_ARGS__))
#define op_fails(...) RIG_HERE(op_complete_with_error(__VA_ARGS__))
#define op_flush(...) RIG_HERE(op_fence(__VA_ARGS__))
#define op_works(...) RIG_HERE(op_exercise(__VA_ARGS__))
