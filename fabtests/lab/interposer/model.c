#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "model.h"

struct model_queue *model_queues;
struct interposer_counts model_peer_counts, model_loopback_counts;
struct interposer_totals model_totals;
static struct model_cq *cqs;

void model_add_cq(struct ibv_cq *cq, uint32_t depth)
{
	struct model_cq *added = model_allocate(sizeof(*added));

	*added = (struct model_cq){ .next = cqs, .cq = cq, .depth = depth };
	cqs = added;
}

struct model_cq *model_find_cq(const struct ibv_cq *cq)
{
	struct model_cq *found = cqs;

	while (found && found->cq != cq)
		found = found->next;
	return found;
}

static size_t queue_size(uint32_t depth)
{
	return sizeof(struct model_queue) + depth * sizeof(struct model_slot);
}

static void free_unreachable_queues(void)
{
	for (struct model_queue **link = &model_queues; *link;) {
		struct model_queue *queue = *link;

		if (queue->owner || (queue->cq && queue->used)) {
			link = &queue->next;
		} else {
			*link = queue->next;
			munmap(queue, queue_size(queue->depth));
		}
	}
}

void model_remove_cq(struct model_cq *cq)
{
	struct model_cq **link = &cqs;

	for (struct model_queue *queue = model_queues; queue; queue = queue->next) {
		if (queue->cq == cq)
			queue->cq = NULL;
	}
	free_unreachable_queues();
	while (*link != cq)
		link = &(*link)->next;
	*link = cq->next;
	free(cq);
}

struct model_queue *model_add_queue(void *owner, enum model_kind kind, struct model_cq *cq,
				    uint32_t depth)
{
	/* Off the heap, so that a test can tell what a connection costs the program. */
	struct model_queue *queue = mmap(NULL, queue_size(depth), PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (queue == MAP_FAILED)
		model_fatal("out of memory");
	queue->owner = owner;
	queue->kind = kind;
	queue->cq = cq;
	queue->depth = depth;
	for (uint32_t i = 0; i < depth; i++) {
		queue->slots[i].queue = queue;
		queue->slots[i].next_free = queue->free;
		queue->free = &queue->slots[i];
	}
	queue->next = model_queues;
	model_queues = queue;
	return queue;
}

struct model_queue *model_find_queue(const void *owner, enum model_kind kind)
{
	struct model_queue *queue = model_queues;

	while (queue && (queue->owner != owner || queue->kind != kind))
		queue = queue->next;
	return queue;
}

void model_abandon_queue(struct model_queue *queue)
{
	if (!queue)
		return;
	queue->owner = NULL;
	queue->ready = false;
	free_unreachable_queues();
}

void model_forget_abandoned(const struct model_cq *cq)
{
	for (struct model_queue *queue = model_queues; queue; queue = queue->next) {
		if (!queue->owner && queue->cq == cq)
			queue->used = 0;
	}
	free_unreachable_queues();
}

/* In the error state every request completes, signalled or not, so all of them must fit. */
static int check_cq(const struct model_cq *cq, uint32_t more)
{
	uint64_t outstanding = more;

	for (const struct model_queue *queue = model_queues; queue; queue = queue->next) {
		if (queue->owner && queue->cq == cq)
			outstanding += queue->used;
	}
	if (outstanding <= cq->depth)
		return 0;
	return model_violation("CQ overrun: %" PRIu64 " requests outstanding, room for %u",
			       outstanding, cq->depth);
}

int model_attach_srq(struct model_queue *srq, struct model_cq *cq)
{
	int err;

	if (srq->cq == cq)
		return 0;
	if (srq->cq)
		model_fatal("a shared receive queue that feeds two CQs is not modelled");
	err = check_cq(cq, srq->used);
	if (!err)
		srq->cq = cq;
	return err;
}

int model_check_room(const struct model_queue *queue)
{
	if (queue->used == queue->depth)
		return model_violation("%s queue overrun: all %u slots are taken",
				       queue->kind == MODEL_SEND ? "send" : "receive",
				       queue->depth);
	return queue->cq ? check_cq(queue->cq, 1) : 0;
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool is_write(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool is_read(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ;
}

static bool is_one_sided(enum ibv_wr_opcode opcode)
{
	return is_write(opcode) || is_read(opcode) || is_atomic(opcode);
}

static void describe(struct model_slot *slot, const struct ibv_send_wr *wr)
{
	bool atomic = is_atomic(wr->opcode);

	slot->wr_id = wr->wr_id;
	slot->opcode = wr->opcode;
	slot->fenced = wr->send_flags & IBV_SEND_FENCE;
	slot->rkey = atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
	slot->address = atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr;
	slot->length = 0;
	for (int i = 0; i < wr->num_sge; i++)
		slot->length += wr->sg_list[i].length;
}

static uint32_t ring_index(const struct model_queue *queue, uint32_t age)
{
	return (queue->oldest + age) % queue->depth;
}

static bool may_overtake(const struct model_slot *later, const struct model_slot *earlier)
{
	return is_atomic(earlier->opcode) || (is_read(earlier->opcode) && !is_read(later->opcode));
}

static bool overlap(const struct model_slot *a, const struct model_slot *b)
{
	return a->rkey == b->rkey && a->length && b->length &&
	       a->address < b->address + b->length && b->address < a->address + a->length;
}

static int check_fence(const struct model_queue *queue, const struct model_slot *request)
{
	if (!queue->ordered || request->fenced || !is_one_sided(request->opcode))
		return 0;
	for (uint32_t age = queue->used; age--;) {
		const struct model_slot *earlier = &queue->slots[ring_index(queue, age)];

		if (may_overtake(request, earlier) && overlap(request, earlier))
			return model_violation("missing fence: opcode %d at %#" PRIx64
					       " may overtake an unfinished %s",
					       request->opcode, request->address,
					       is_read(earlier->opcode) ? "read" : "atomic");
		/* That request waits for all before it, and this one starts after it. */
		if (earlier->fenced)
			break;
	}
	return 0;
}

static int check_datagram(const struct model_queue *queue, const struct model_slot *request)
{
	if (request->opcode != IBV_WR_SEND && request->opcode != IBV_WR_SEND_WITH_IMM)
		return model_violation("opcode %d on a datagram queue pair", request->opcode);
	if (request->length > queue->mtu)
		return model_violation("datagram above the MTU: %" PRIu64 " of %u bytes",
				       request->length, queue->mtu);
	return 0;
}

int model_check_unused(const struct ibv_ah *ah)
{
	for (const struct model_queue *queue = model_queues; queue; queue = queue->next) {
		for (uint32_t age = 0; queue->owner && queue->datagram && age < queue->used;
		     age++) {
			if (queue->slots[ring_index(queue, age)].ah == ah)
				return model_violation(
					"address handle destroyed with a send outstanding");
		}
	}
	return 0;
}

static bool is_declared(const struct model_queue *queue, enum ibv_wr_opcode opcode)
{
	/* The flags are numbered like the opcodes. */
	return !queue->send_ops || queue->send_ops >> opcode & 1;
}

int model_check_send(const struct model_queue *queue, const struct ibv_send_wr *wr)
{
	struct model_slot request;
	int err = model_check_room(queue);

	if (err)
		return err;
	describe(&request, wr);
	err = queue->datagram ? check_datagram(queue, &request) : 0;
	if (err)
		return err;
	if (!is_declared(queue, wr->opcode))
		return model_violation("opcode %d is not among the send_ops_flags", wr->opcode);
	if (wr->opcode == IBV_WR_BIND_MW)
		return model_check_bind(wr);
	if (is_atomic(wr->opcode) && queue->no_atomics)
		return model_violation("atomic on a device that has none");
	if (is_atomic(wr->opcode) && (request.address % 8 || request.length != 8))
		return model_violation("misaligned atomic: %" PRIu64 " bytes at %#" PRIx64,
				       request.length, request.address);
	if (wr->send_flags & IBV_SEND_INLINE) {
		if (is_atomic(wr->opcode) || is_read(wr->opcode))
			return model_violation("inline flag on a read or atomic");
		if (request.length > queue->max_inline)
			return model_violation("inline data above the cap: %" PRIu64 " of %u bytes",
					       request.length, queue->max_inline);
	}
	return check_fence(queue, &request);
}

uint64_t model_next_id(const struct model_queue *queue)
{
	if (queue->kind == MODEL_RECEIVE)
		return (uintptr_t)queue->free;
	return (uintptr_t)&queue->slots[ring_index(queue, queue->used)];
}

static struct interposer_counts *counts_of(const struct model_queue *queue)
{
	return queue->loopback ? &model_loopback_counts : &model_peer_counts;
}

void model_posted_send(struct model_queue *queue, const struct ibv_send_wr *wr)
{
	struct model_slot *slot = &queue->slots[ring_index(queue, queue->used++)];
	struct interposer_counts *counts = counts_of(queue);

	describe(slot, wr);
	slot->ah = queue->datagram ? wr->wr.ud.ah : NULL;
	counts->posted++;
	counts->sends += wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM ||
			 wr->opcode == IBV_WR_SEND_WITH_INV;
	counts->writes += is_write(wr->opcode) && slot->length;
	counts->reads += is_read(wr->opcode);
	counts->fetch_adds += wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	counts->compare_swaps += wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	counts->inlined += !!(wr->send_flags & IBV_SEND_INLINE);
	counts->signalled += queue->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	counts->fenced += slot->fenced;
	counts->binds += wr->opcode == IBV_WR_BIND_MW;
	counts->invalidations += wr->opcode == IBV_WR_SEND_WITH_INV;
	if (wr->opcode == IBV_WR_BIND_MW)
		model_posted_bind(queue->owner, wr);
}

void model_posted_receive(struct model_queue *queue, const struct ibv_recv_wr *wr)
{
	queue->free->wr_id = wr->wr_id;
	queue->free = queue->free->next_free;
	queue->used++;
}

/*
 * Soft-iWARP completes a send or write ahead of an earlier read. Its flush may come to a request
 * after a later one, or twice.
 */
static bool is_out_of_order(const struct model_queue *queue, const struct model_slot *last,
			    bool succeeded)
{
	if (!queue->iwarp)
		return false;
	for (uint32_t i = 0; i < queue->used; i++) {
		const struct model_slot *slot = &queue->slots[ring_index(queue, i)];

		if (slot == last)
			return false;
		if (is_read(slot->opcode) && !is_read(last->opcode))
			return true;
	}
	return !succeeded;
}

/* A completion frees its own slot and those of the unsignalled requests before it. */
static void retire_sends(struct model_queue *queue, const struct model_slot *last, bool succeeded)
{
	const struct model_slot *slot = NULL;

	if (is_out_of_order(queue, last, succeeded))
		return;
	while (slot != last) {
		if (!queue->used)
			model_fatal("the device completed a send request twice");
		slot = &queue->slots[queue->oldest];
		queue->oldest = ring_index(queue, 1);
		queue->used--;
		if (!succeeded || !slot->length)
			continue;
		queue->undelivered_writes += is_write(slot->opcode);
		if (is_read(slot->opcode)) {
			counts_of(queue)->writes_delivered += queue->undelivered_writes;
			queue->undelivered_writes = 0;
		}
	}
}

void model_polled(struct ibv_wc *wc)
{
	struct model_slot *slot = (struct model_slot *)(uintptr_t)wc->wr_id;
	struct model_queue *queue = slot->queue;

	wc->wr_id = slot->wr_id;
	if (wc->status == IBV_WC_RNR_RETRY_EXC_ERR && queue->rnr_is_fatal)
		model_violation("a send has found no receive");
	if (queue->kind == MODEL_SEND) {
		if (wc->status != IBV_WC_SUCCESS)
			model_qp_failed(queue);
		retire_sends(queue, slot, wc->status == IBV_WC_SUCCESS);
	} else {
		/* Soft-RoCE passes on the kernel's flag for an invalidation, which is another bit. */
		if (wc->wc_flags & IBV_WC_IP_CSUM_OK)
			wc->wc_flags ^= IBV_WC_IP_CSUM_OK | IBV_WC_WITH_INV;
		if (wc->status == IBV_WC_SUCCESS && wc->wc_flags & IBV_WC_WITH_INV)
			model_invalidated(queue->cq->cq->context, wc->invalidated_rkey);
		slot->next_free = queue->free;
		queue->free = slot;
		queue->used--;
	}
	/* Soft-RoCE fills these in even then. */
	if (wc->status != IBV_WC_SUCCESS)
		*wc = (struct ibv_wc){
			.wr_id = wc->wr_id,
			.status = wc->status,
			.qp_num = wc->qp_num,
			.vendor_err = wc->vendor_err,
			.opcode = IBV_WC_DRIVER1,
		};
}
