/* Operations that the input describes, all of them legal, and the ledger of their ends. */
#include <stdio.h>
#include <stdlib.h>
#include <weft/proto/rxq.h>
#include "proto/rma/target.h"
#include "side.h"

enum {
	WORKS_MAX = 64,
	TAGS = 4,
	/* Source, result and compare, each in at most two pieces. */
	PIECES_MAX = 6,
};

enum option {
	SPLIT = 1 << 0,
	REGISTERED = 1 << 1,
	INJECT = 1 << 2,
	WITH_DATA = 1 << 3,
	DELIVERED = 1 << 4,
	FENCED = 1 << 5,
	SILENT = 1 << 6, /* without INJECT it stands for FI_MORE */
	SEVERAL_RANGES = 1 << 7,
};

/* Its address is the operation's context. */
static struct work {
	struct side *side; /* NULL once it has ended */
	bool may_wait, is_receive, is_multi, is_silent;
	size_t length, piece_count;
	struct piece {
		struct block *block;
		struct weft_region *region;
	} pieces[PIECES_MAX];
} works[WORKS_MAX];

static size_t work_count;

void work_reset(void)
{
	work_count = 0;
}

/* Around the sizes at which weft changes its way. Large ones are slow, and so rare. */
static size_t take_length(void)
{
	static const size_t small[] = { 8, 0, 1, 16, 33, 64, 256, 500, 3000 };
	static const size_t large[] = { 8192,  8200,  16384,  16416,  32768, 65536,
					65568, 69000, 262144, 400000, 560000 };
	unsigned int choice = take_byte();

	if (choice == 252 || choice == 253)
		return WEFT_PAYLOAD_MAX + choice % 2 * 32;
	return choice < 192 ? small[choice % ARRAY_SIZE(small)] : large[choice % ARRAY_SIZE(large)];
}

static void free_piece(struct piece *piece)
{
	require(!piece->block || !link_refers_to(&sides[piece->block->side], piece->block),
		"a link is done with a buffer when its operation ends");
	if (piece->region)
		weft_region_close(piece->region);
	block_free(piece->block);
	*piece = (struct piece){ 0 };
}

static void end(struct work *work)
{
	while (work->piece_count)
		free_piece(&work->pieces[--work->piece_count]);
	work->side = NULL;
}

static struct work *begin(struct side *side, size_t length)
{
	if (work_count == WORKS_MAX)
		return NULL;
	works[work_count] = (struct work){ .side = side, .length = length };
	return &works[work_count++];
}

static bool add_piece(struct work *work, struct weft_buffers *buffers, enum block_kind kind,
		      size_t length, unsigned int options)
{
	struct piece *piece = &work->pieces[work->piece_count++];
	struct weft_region_attr attr = { .length = length };

	piece->block = block_new(work->side->index, kind, length);
	if (!piece->block)
		return false;
	attr.base = piece->block->base;
	attr.access = kind == BLOCK_READ_ONLY ? FI_SEND | FI_WRITE : FI_RECV | FI_READ;
	if (options & REGISTERED)
		require(!weft_region_open(work->side->md, &attr, &piece->region), "a region opens");
	buffers->region[buffers->count] = piece->region;
	buffers->iov[buffers->count++] = (struct iovec){ attr.base, length };
	return true;
}

static bool add_buffers(struct work *work, struct weft_buffers *buffers, enum block_kind kind,
			size_t unit, unsigned int options)
{
	size_t first = options & SPLIT ? work->length / unit / 3 * unit : 0;

	return (!(options & SPLIT) || add_piece(work, buffers, kind, first, options)) &&
	       add_piece(work, buffers, kind, work->length - first, options);
}

/* Half of them are what a NIC can do. Returns the size of an element. */
static size_t take_atomic(struct weft_request *request)
{
	unsigned int choice = take_byte();
	size_t size;

	request->datatype = choice < 128 ? FI_UINT64 : choice % WEFT_DATATYPES;
	request->op = choice < 64 ? FI_SUM : take_below(WEFT_ATOMIC_OPS);
	if (request->opcode == WEFT_OP_FETCH && choice % 4 == 3)
		request->op = FI_ATOMIC_READ;
	if (!weft_update_for(request->opcode, request->datatype, request->op).kernel)
		request->op = request->opcode == WEFT_OP_COMPARE ? FI_CSWAP : FI_SUM;
	size = weft_datatype_size(request->datatype);
	request->length = weft_align_up(request->length, size);
	return size;
}

static void take_ranges(struct side *side, struct weft_request *request, size_t unit,
			unsigned int options)
{
	size_t left = request->length;

	request->range_count = options & SEVERAL_RANGES ? 1 + take_below(WEFT_IOV_MAX) : 1;
	for (size_t i = 0; i < request->range_count; i++) {
		struct weft_range *range = &request->range[i];
		unsigned int offset = take_byte();

		range->key = take_below(REGIONS);
		range->address = side_use_region(other_side(side), range->key) +
				 (offset < 224 ? offset % 16 * 8 : take_number());
		range->length = i + 1 < request->range_count ? left / unit / 2 * unit : left;
		left -= range->length;
	}
}

static uint64_t flags_for(const struct weft_request *request, unsigned int options)
{
	bool injects = options & INJECT && request->length <= WEFT_INJECT_MAX &&
		       request->opcode != WEFT_OP_READ;
	uint64_t level = weft_opcode_is_send(request->opcode) && options & SEVERAL_RANGES ?
				 FI_MATCH_COMPLETE :
				 FI_DELIVERY_COMPLETE;
	/* Only these leave no buffer behind that would have to wait for an entry. */
	bool silent = injects && options & SILENT && !weft_opcode_fetches(request->opcode);

	return (silent ? WEFT_SILENT : FI_COMPLETION) | (injects ? FI_INJECT : 0) |
	       (options & WITH_DATA ? FI_REMOTE_CQ_DATA : 0) | (options & DELIVERED ? level : 0) |
	       (options & FENCED ? FI_FENCE : 0) |
	       ((options & (SILENT | INJECT)) == SILENT ? FI_MORE : 0);
}

static bool add_all_buffers(struct work *work, struct weft_request *request, size_t unit,
			    unsigned int options)
{
	enum weft_opcode opcode = request->opcode;
	bool reads = opcode == WEFT_OP_READ ||
		     (weft_opcode_is_atomic(opcode) && request->op == FI_ATOMIC_READ);

	return (reads || add_buffers(work, &request->source, BLOCK_READ_ONLY, unit, options)) &&
	       (opcode != WEFT_OP_COMPARE ||
		add_buffers(work, &request->compare, BLOCK_READ_ONLY, unit, options)) &&
	       ((opcode != WEFT_OP_READ && !weft_opcode_fetches(opcode)) ||
		add_buffers(work, &request->result, BLOCK_PRIVATE, unit, options));
}

static bool is_small(const struct weft_request *request)
{
	if (request->source.count > 1 || request->result.count > 1 || request->range_count > 1 ||
	    request->flags & weft_slow_flags(request->opcode))
		return false;
	if (!weft_opcode_is_atomic(request->opcode))
		return request->length && request->length <= weft_small_max(request->opcode);
	return request->length == sizeof(uint64_t) &&
	       weft_is_word_op(request->opcode - WEFT_OP_ATOMIC, request->datatype, request->op);
}

/* By the way that the API would choose. */
static int post(struct side *side, const struct weft_request *request)
{
	enum weft_opcode opcode = request->opcode;
	const struct weft_buffers *list =
		opcode == WEFT_OP_READ ? &request->result : &request->source;
	struct weft_small_request small = { .dest = weft_dest_key(request->address,
								  request->ctx_index),
					    .flags = request->flags,
					    .context = request->context,
					    .buffer = list->iov->iov_base,
					    .address = request->range->address,
					    .key = request->range->key,
					    .length = request->length,
					    .region = list->region[0] };

	if (!is_small(request))
		return weft_ep_post(side->state, request);
	if (weft_opcode_is_send(opcode)) {
		small.tag = request->tag;
		small.data = request->data;
	} else if (weft_opcode_is_atomic(opcode)) {
		small.result = request->result.iov->iov_base;
		small.compare = request->compare.iov->iov_base;
	}
	tally.sights[SAW_FAST_POST]++;
	return (int)weft_post_fast(opcode)(side->state, &small);
}

void work_post(struct side *side, enum weft_opcode opcode)
{
	struct weft_request request = { .opcode = opcode, .length = take_length() };
	unsigned int options = take_byte();
	size_t unit = weft_opcode_is_atomic(opcode) ? take_atomic(&request) : 1;
	struct work *work = begin(side, request.length);

	if (!work)
		return;
	request.context = work;
	request.flags = flags_for(&request, options);
	work->is_silent = request.flags & WEFT_SILENT;
	/* A fence waits for earlier sends, and holds up all that follows it. */
	side->fenced |= request.flags & FI_FENCE;
	work->may_wait = weft_opcode_is_send(opcode) || side->fenced;
	if (weft_opcode_is_send(opcode))
		request.tag = take_below(TAGS);
	else
		take_ranges(side, &request, unit, options);

	if (!add_all_buffers(work, &request, unit, options) || post(side, &request)) {
		end(work);
	} else if (request.flags & FI_INJECT) {
		for (size_t i = 0; i < request.source.count + request.compare.count; i++)
			free_piece(&work->pieces[i]);
	}
}

void work_receive(struct side *side)
{
	static const uint64_t kinds[] = {
		FI_MSG,
		FI_MSG,
		FI_MSG | FI_MULTI_RECV,
		FI_TAGGED,
		FI_TAGGED,
		FI_TAGGED | FI_PEEK,
		FI_TAGGED | FI_PEEK | FI_DISCARD,
	};
	struct weft_recv_request request = { .length = take_length(), .min_free = 16 };
	unsigned int options = take_byte();
	struct work *work = begin(side, request.length);

	if (!work)
		return;
	request.flags = FI_COMPLETION | kinds[take_below(ARRAY_SIZE(kinds))];
	request.context = work;
	request.source =
		options & FENCED && !setup.connected ? weft_name_id(&other_side(side)->name) : 0;
	if (request.flags & FI_TAGGED) {
		request.tag = take_below(TAGS);
		request.ignore = options & WITH_DATA ? UINT64_MAX : 0;
	}
	work->may_wait = true;
	work->is_receive = true;
	work->is_multi = request.flags & FI_MULTI_RECV;
	if (request.flags & FI_PEEK)
		work->length = SIZE_MAX;
	if ((!(request.flags & FI_PEEK) && !add_buffers(work, &request.buffers, BLOCK_PRIVATE, 1,
							work->is_multi ? 0 : options)) ||
	    weft_rxq_post(weft_ep_rxq(side->state), &request))
		end(work);
}

static void enter(struct side *side, const struct weft_completion *entry)
{
	struct work *work = entry->context;

	if (honest && entry->error == FI_EIO) {
		fprintf(stderr, "%s\n", (const char *)entry->detail);
		broken("honest peers never fail with FI_EIO");
	}
	if (!work) {
		require(entry->flags & FI_REMOTE_CQ_DATA ||
				(entry->error && entry->flags & FI_SEND),
			"only remote data, and the loss of completed sends, have no context");
		return;
	}
	require(work >= works && work < works + work_count && work->side == side,
		"an operation ends once");
	require(entry->length <= work->length, "an entry's length fits its buffer");
	require(entry->error || !work->is_silent, "a silent success gives no entry");
	if (work->is_multi && entry->length)
		require(block_find(entry->buffer, entry->length) == work->pieces->block,
			"a message lies within its multi-receive buffer");
	if (!work->is_multi || entry->flags & FI_MULTI_RECV)
		end(work);
}

void work_reap(struct side *side)
{
	while (!weft_cq_ring_is_empty(&side->queue)) {
		struct weft_completion entry = { 0 };

		if (!weft_cq_ring_read_error(&side->queue, &entry))
			weft_cq_ring_read(&side->queue, &entry, sizeof(struct fi_cq_tagged_entry),
					  1, NULL);
		enter(side, &entry);
		free(entry.detail);
	}
}

void work_cancel_transmits(struct side *side)
{
	for (struct work *work = works; work < works + work_count; work++) {
		if (work->side == side && !work->is_receive)
			weft_ep_cancel(side->state, work);
	}
}

void work_cancel_receives(struct side *side)
{
	for (struct work *work = works; work < works + work_count; work++) {
		if (work->side == side && work->is_receive)
			weft_rxq_cancel(weft_ep_rxq(side->state), work);
	}
}

bool work_is_open(bool waiting_too)
{
	for (struct work *work = works; work < works + work_count; work++) {
		if (work->side && !work->is_silent && (waiting_too || !work->may_wait))
			return true;
	}
	return false;
}

void work_abandon(const struct side *side)
{
	for (struct work *work = works; work < works + work_count; work++) {
		if (work->side == side)
			end(work);
	}
}
