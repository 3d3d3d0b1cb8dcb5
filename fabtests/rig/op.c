#include <stdlib.h>
#include <string.h>
#include "op.h"
#include "reference.h"

static bool is_rma(const struct op *op)
{
	return op->kind == OP_WRITE || op->kind == OP_READ;
}

static size_t element_size(const struct op *op)
{
	return is_rma(op) ? 1 : ref_size(op->datatype);
}

static bool is_scattered(const struct op *op)
{
	return op->pieces && (op->form == FORM_VECTOR || op->form == FORM_MSG);
}

bool op_is_silent(const struct op *op)
{
	return op->form == FORM_INJECT && (op->kind == OP_WRITE || op->kind == OP_ATOMIC);
}

bool op_modifies(const struct op *op)
{
	return op->kind == OP_WRITE || (op->kind != OP_READ && op->op != FI_ATOMIC_READ);
}

struct op *op_word(struct word_op *word, enum op_kind kind, const struct rig_remote *to,
		   size_t offset, uint64_t source)
{
	*word = (struct word_op){ .source = source };
	word->op = (struct op){
		.kind = kind,
		.to = to,
		.offset = offset,
		.size = sizeof(uint64_t),
		.source = &word->source,
		.compare = &word->compare,
		.result = &word->result,
		.datatype = FI_UINT64,
		.op = kind == OP_COMPARE ? FI_CSWAP : FI_SUM,
	};
	return &word->op;
}

/* The skew makes the lists of one call break at different elements. */
static void scatter(const struct op *op, struct op_pieces *pieces, char *buffer, size_t skew)
{
	size_t unit = element_size(op);
	size_t left = op->size / unit;
	bool copies = buffer && is_scattered(op);

	pieces->count = copies ? op->pieces : 1;
	for (size_t i = 0; i < pieces->count; i++) {
		size_t count = i + 1 == pieces->count ? left : left / skew;
		void *base = buffer;

		if (copies) {
			base = memcpy(rig_alloc(count * unit), buffer, count * unit);
			buffer += count * unit;
		}
		pieces->iov[i] = (struct iovec){ base, count * unit };
		pieces->ioc[i] = (struct fi_ioc){ base, count };
		left -= count;
	}
}

static void gather(const struct op_pieces *pieces, char *buffer)
{
	for (size_t i = 0; buffer && i < pieces->count; i++)
		buffer = mempcpy(buffer, pieces->iov[i].iov_base, pieces->iov[i].iov_len);
}

static void release(const struct op_pieces *pieces)
{
	for (size_t i = 0; i < pieces->count; i++)
		free(pieces->iov[i].iov_base);
}

static void stage(struct op *op)
{
	scatter(op, &op->sources, op->source, 2);
	scatter(op, &op->compares, op->compare, 5);
	scatter(op, &op->results, op->result, 3);
}

void op_finish(struct op *op)
{
	if (!is_scattered(op))
		return;
	gather(&op->results, op->result);
	release(&op->sources);
	release(&op->compares);
	release(&op->results);
}

static ssize_t call_single(struct fid_ep *ep, struct op *op, struct fi_rma_ioc at)
{
	fi_addr_t peer = op->to->addr;

	switch (op->kind) {
	case OP_WRITE:
		if (op->flags & FI_REMOTE_CQ_DATA)
			return fi_writedata(ep, op->source, op->size, op->desc, op->data, peer,
					    at.addr, at.key, op);
		return fi_write(ep, op->source, op->size, op->desc, peer, at.addr, at.key, op);
	case OP_READ:
		return fi_read(ep, op->result, op->size, op->desc, peer, at.addr, at.key, op);
	case OP_ATOMIC:
		return fi_atomic(ep, op->source, at.count, op->desc, peer, at.addr, at.key,
				 op->datatype, op->op, op);
	case OP_FETCH:
		return fi_fetch_atomic(ep, op->source, at.count, op->desc, op->result, op->desc,
				       peer, at.addr, at.key, op->datatype, op->op, op);
	default:
		return fi_compare_atomic(ep, op->source, at.count, op->desc, op->compare, op->desc,
					 op->result, op->desc, peer, at.addr, at.key, op->datatype,
					 op->op, op);
	}
}

static ssize_t call_inject(struct fid_ep *ep, struct op *op, struct fi_rma_ioc at)
{
	fi_addr_t peer = op->to->addr;

	if (op->kind == OP_ATOMIC)
		return fi_inject_atomic(ep, op->source, at.count, peer, at.addr, at.key,
					op->datatype, op->op);
	if (op->flags & FI_REMOTE_CQ_DATA)
		return fi_inject_writedata(ep, op->source, op->size, op->data, peer, at.addr,
					   at.key);
	return fi_inject_write(ep, op->source, op->size, peer, at.addr, at.key);
}

static ssize_t call_vector(struct fid_ep *ep, struct op *op, struct fi_rma_ioc at, void **desc)
{
	struct op_pieces *in = &op->sources;
	struct op_pieces *out = &op->results;
	fi_addr_t peer = op->to->addr;

	switch (op->kind) {
	case OP_WRITE:
		return fi_writev(ep, in->iov, desc, in->count, peer, at.addr, at.key, op);
	case OP_READ:
		return fi_readv(ep, out->iov, desc, out->count, peer, at.addr, at.key, op);
	case OP_ATOMIC:
		return fi_atomicv(ep, in->ioc, desc, in->count, peer, at.addr, at.key, op->datatype,
				  op->op, op);
	case OP_FETCH:
		return fi_fetch_atomicv(ep, in->ioc, desc, in->count, out->ioc, desc, out->count,
					peer, at.addr, at.key, op->datatype, op->op, op);
	default:
		return fi_compare_atomicv(ep, in->ioc, desc, in->count, op->compares.ioc, desc,
					  op->compares.count, out->ioc, desc, out->count, peer,
					  at.addr, at.key, op->datatype, op->op, op);
	}
}

static ssize_t call_rma_msg(struct fid_ep *ep, struct op *op, struct fi_rma_ioc at, void **desc,
			    uint64_t flags)
{
	struct op_pieces *local = op->kind == OP_WRITE ? &op->sources : &op->results;
	struct fi_rma_iov whole = { at.addr, at.count, at.key };
	struct fi_msg_rma msg = {
		.msg_iov = local->iov,
		.desc = desc,
		.iov_count = local->count,
		.addr = op->to->addr,
		.rma_iov = op->ranges ?: &whole,
		.rma_iov_count = op->ranges ? op->range_count : 1,
		.context = op,
		.data = op->data,
	};

	return op->kind == OP_WRITE ? fi_writemsg(ep, &msg, flags) : fi_readmsg(ep, &msg, flags);
}

static ssize_t call_atomic_msg(struct fid_ep *ep, struct op *op, struct fi_rma_ioc at, void **desc,
			       uint64_t flags)
{
	struct op_pieces *out = &op->results;
	struct fi_rma_ioc ranges[IOV_LIMIT + 1] = { at };
	struct fi_msg_atomic msg = {
		.msg_iov = op->sources.ioc,
		.desc = desc,
		.iov_count = op->sources.count,
		.addr = op->to->addr,
		.rma_iov = ranges,
		.rma_iov_count = op->ranges ? op->range_count : 1,
		.datatype = op->datatype,
		.op = op->op,
		.context = op,
		.data = op->data,
	};

	for (size_t i = 0; op->ranges && i < op->range_count; i++)
		ranges[i] = (struct fi_rma_ioc){ op->ranges[i].addr,
						 op->ranges[i].len / element_size(op),
						 op->ranges[i].key };
	if (op->kind == OP_ATOMIC)
		return fi_atomicmsg(ep, &msg, flags);
	if (op->kind == OP_FETCH)
		return fi_fetch_atomicmsg(ep, &msg, out->ioc, desc, out->count, flags);
	return fi_compare_atomicmsg(ep, &msg, op->compares.ioc, desc, op->compares.count, out->ioc,
				    desc, out->count, flags);
}

static ssize_t call(struct fid_ep *ep, struct op *op)
{
	struct fi_rma_ioc at = { op->to->base + op->offset, op->size / element_size(op),
				 op->to->key };
	void *descs[IOV_LIMIT] = { op->desc };
	void **desc = op->desc ? descs : NULL;
	uint64_t flags = op->flags;

	if (op->form == FORM_SINGLE)
		return call_single(ep, op, at);
	if (op->form == FORM_VECTOR)
		return call_vector(ep, op, at, desc);
	if (op_is_silent(op))
		return call_inject(ep, op, at);
	if (op->form == FORM_INJECT && op->kind != OP_READ)
		flags |= FI_INJECT;
	if (is_rma(op))
		return call_rma_msg(ep, op, at, desc, flags);
	return call_atomic_msg(ep, op, at, desc, flags);
}

ssize_t op_call(struct rig_ep *ep, struct op *op)
{
	ssize_t status;

	stage(op);
	status = call(ep->fid, op);
	if (status)
		op_finish(op);
	return status;
}

void op_start(struct rig_ep *ep, struct op *op)
{
	ssize_t status;

	stage(op);
	rig_wait_for("room for an operation", (status = call(ep->fid, op)) == -FI_EAGAIN) {
		fi_cq_read(ep->cq, NULL, 0);
		rig_idle();
	}
	rig_ok(status);
}

static void check_flags(const struct op *op, uint64_t flags)
{
	uint64_t direction = op->kind == OP_WRITE || op->kind == OP_ATOMIC ? FI_WRITE : FI_READ;

	rig_equal(flags, (is_rma(op) ? FI_RMA : FI_ATOMIC) | direction);
}

void op_complete(struct rig_ep *ep, struct op *op)
{
	op_start(ep, op);
	if (!op_is_silent(op))
		check_flags(op, rig_next_outcome(ep, op, 0).flags);
	op_finish(op);
}

void op_complete_with_error(struct rig_ep *ep, struct op *op, int err)
{
	op_start(ep, op);
	check_flags(op, rig_next_outcome(ep, op_is_silent(op) ? NULL : op, err).flags);
	op_finish(op);
}

void op_fence(struct rig_ep *ep, const struct rig_remote *to)
{
	struct word_op read;

	op_word(&read, OP_READ, to, 0, 0);
	read.op.form = FORM_MSG;
	read.op.flags = FI_FENCE | FI_COMPLETION;
	op_start(ep, &read.op);
	rig_next_outcome(ep, &read.op, 0);
}

static uint64_t run_fenced(struct rig_ep *ep, const struct rig_remote *to, enum op_kind kind,
			   uint64_t source, uint64_t compare)
{
	struct word_op word;

	op_word(&word, kind, to, 0, source);
	word.compare = compare;
	word.op.form = FORM_MSG;
	word.op.flags = FI_FENCE | FI_COMPLETION;
	op_complete(ep, &word.op);
	return word.result;
}

void op_exercise(struct rig_ep *ep, const struct rig_remote *to)
{
	uint64_t first = run_fenced(ep, to, OP_READ, 0, 0);

	run_fenced(ep, to, OP_WRITE, 40, 0);
	rig_equal(run_fenced(ep, to, OP_FETCH, 2, 0), 40);
	rig_equal(run_fenced(ep, to, OP_COMPARE, first, 42), 42);
}
