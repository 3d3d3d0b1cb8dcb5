#include <weft/base/alloc.h>
#include "proto/mem/stamp.h"
#include "op_pin.h"
#include "order.h"

/* A further registration costs about as much as moving half of this. */
#define PIECE_MIN (1 << 20)

/* Ownership: the worker's list's, and then the thread's that makes the pin. */
struct weft_pin_request {
	struct weft_list node;
	struct weft_op *op; /* NULL once it has ended */
	unsigned int rail, access;
	size_t index;
	struct iovec buffer;
	size_t whole; /* 0 if the pin may be kept; else the length of which that is a piece, or all */
	struct weft_cached_pin *pin;
};

/* Whether it has pins of a rail that its channel has left. */
static bool has_moved(const struct weft_op *op)
{
	return op->is.pinned && op->pins.rail != weft_peer_rail(op->peer);
}

static struct weft_op_pins *pins_of(struct weft_op *op)
{
	if (!op->is.pinned)
		op->pins = (struct weft_op_pins){ .rail = (uint8_t)weft_peer_rail(op->peer) };
	op->is.pinned = true;
	return &op->pins;
}

/* The caller's buffer that holds this one. A piece's bounds vary, so a pin that is kept has all of that. */
static struct iovec whole_of(const struct weft_op *op, struct iovec buffer)
{
	const struct weft_request *request = op->is.piece ? &op->piece.parent->request : NULL;
	const struct weft_buffers *buffers;
	size_t left;

	if (likely(!request))
		return buffer;
	buffers = request->opcode == WEFT_OP_READ ? &request->result : &request->source;
	left = request->length;
	for (size_t i = 0; i < buffers->count; i++) {
		struct iovec whole = { buffers->iov[i].iov_base,
				       weft_min(buffers->iov[i].iov_len, left) };

		if (weft_within((uintptr_t)buffer.iov_base, buffer.iov_len,
				(uintptr_t)whole.iov_base, whole.iov_len))
			return whole;
		left -= whole.iov_len;
	}
	return buffer;
}

/* Where a window shows all of its pin, that has to be of just one message. */
static struct iovec to_find(const struct weft_op *op, struct iovec buffer, unsigned int access)
{
	bool leaks = weft_worker_of(op->peer)->md->windows_leak[weft_peer_rail(op->peer)];

	return leaks && access & WEFT_PIN_BIND ? whole_of(op, buffer) : buffer;
}

static bool would_keep(const struct weft_op *op, struct iovec buffer, unsigned int access)
{
	struct iovec whole = whole_of(op, buffer);

	return weft_pin_cache_would_keep(weft_worker_of(op->peer)->md, op->pins.rail,
					 whole.iov_base, whole.iov_len, access);
}

/* Without memory for the request, the buffer is copied. */
static void request_pin(struct weft_op *op, size_t index, struct iovec buffer, unsigned int access)
{
	struct weft_worker *worker = weft_worker_of(op->peer);
	struct weft_pin_request *request = weft_malloc(sizeof(*request));
	bool once = op->pins.pieces || access & WEFT_PIN_REMOTE_READ ||
		    (op->is.piece && !would_keep(op, buffer, access));

	op->pins.sought |= 1U << index;
	op->pins.request = request;
	if (!request)
		return;
	*request = (struct weft_pin_request){ .op = op,
					      .rail = op->pins.rail,
					      .access = access,
					      .index = index,
					      .buffer = once ? buffer : whole_of(op, buffer),
					      .whole = once ? op->request.length : 0 };
	weft_list_add_tail(&worker->pin_requests, &request->node);
	weft_progress_work_unlocked(&worker->links);
}

/* A read whose stamps are left is repeated, by when later operations may have passed it. */
static bool may_stamp(const struct weft_op *op)
{
	unsigned int followed = 0;

	if (op->request.opcode != WEFT_OP_READ)
		return false;
	for (enum weft_opcode opcode = 0; opcode < WEFT_OPCODES && !op->is.get; opcode++)
		followed |= op->peer->ep->follows[opcode];
	return !(followed & WEFT_RMA_READS);
}

static void stamp(struct weft_op *op, size_t index, struct iovec buffer)
{
	op->pins.stamp = op->pins.stamp ?: weft_stamp_new();
	op->pins.stamped |= 1U << index;
	weft_stamp_set(buffer, op->pins.stamp);
}

bool weft_op_check_stamps(struct weft_op *op)
{
	struct weft_stats *stats = weft_peer_stats(op->peer);
	size_t left = op->request.length;
	bool filled = true;

	for (size_t i = 0; i < op->request.result.count; i++) {
		struct iovec buffer = op->request.result.iov[i];

		buffer.iov_len = weft_min(buffer.iov_len, left);
		left -= buffer.iov_len;
		if (!(op->pins.stamped & 1U << i))
			continue;
		if (likely(!weft_stamp_is_left(buffer, op->pins.stamp))) {
			weft_count(stats, pin_hits);
			continue;
		}
		weft_count(stats, pin_misses);
		weft_pin_cache_refute(op->pins.cached[i]);
		filled = false;
	}
	return filled;
}

/* Each moves while the next is pinned. 0 where it has to be whole, as for a window. */
static unsigned int most_pieces(const struct weft_op *op, struct iovec buffer, unsigned int access)
{
	size_t pieces = weft_min(buffer.iov_len / PIECE_MIN, WEFT_IOV_MAX);

	if (pieces < 2 || buffer.iov_len != op->request.length || access & WEFT_PIN_BIND)
		return 0;
	return (unsigned int)pieces;
}

/* They gain nothing while an earlier transfer keeps the wire busy, and a pin that is kept is whole. */
static unsigned int count_pieces(const struct weft_op *op, struct iovec buffer, unsigned int access)
{
	if (op->peer->active->offloads || would_keep(op, buffer, access))
		return 0;
	return most_pieces(op, buffer, access);
}

static bool is_in_a_stream(const struct weft_op *op)
{
	return !weft_list_empty(&op->peer->active->awaiting);
}

/* A buffer that has a descriptor is meant to be used again. */
static bool is_worth_a_pin(const struct weft_op *op, struct iovec buffer, unsigned int access)
{
	struct weft_mem_domain *md = weft_worker_of(op->peer)->md;
	unsigned int rail = op->pins.rail;

	return weft_pin_cache_is_worth(md, rail, whole_of(op, buffer).iov_base, buffer.iov_len,
				       access,
				       is_in_a_stream(op) || most_pieces(op, buffer, access)) ||
	       (access & WEFT_PIN_BIND && weft_region_pin(op->request.source.region[0], md, rail,
							  buffer.iov_base, buffer.iov_len, access));
}

static void seek(struct weft_op *op, size_t index, struct iovec buffer, unsigned int access)
{
	struct weft_worker *worker = weft_worker_of(op->peer);
	struct iovec sought = to_find(op, buffer, access);
	struct weft_op_pins *pins = &op->pins;

	access |= may_stamp(op) ? WEFT_CACHE_STAMPS : 0;
	pins->sought |= 1U << index;
	pins->cached[index] = weft_pin_cache_find(worker->md, pins->rail, sought.iov_base,
						  sought.iov_len, access);
	if (pins->cached[index]) {
		if (access & WEFT_CACHE_STAMPS)
			stamp(op, index, buffer);
		else
			weft_count(&worker->stats, pin_hits);
		return;
	}
	weft_count(&worker->stats, pin_misses);
	if (!is_worth_a_pin(op, buffer, access))
		return;
	pins->pieces = (uint8_t)count_pieces(op, buffer, access);
	if (pins->pieces)
		pins->sought = 0;
	else
		request_pin(op, index, buffer, access);
}

/* Cuts what is left of the buffer at the end of its piece, and returns that one's index. */
static size_t seek_piece(struct weft_op *op, struct iovec *buffer, unsigned int access)
{
	size_t size = (op->request.length - 1) / op->pins.pieces + 1, index = op->sent / size;

	buffer->iov_len = weft_min(buffer->iov_len, size - op->sent % size);
	if (!(op->pins.sought & 1U << index))
		request_pin(op, index, *buffer, access);
	return index;
}

struct weft_found_pin weft_op_pin(struct weft_op *op, size_t index, struct iovec *buffer,
				  unsigned int access)
{
	const struct weft_cached_pin *cached;
	struct weft_op_pins *pins;

	/* What is left of a pinned buffer may be short. */
	if (buffer->iov_len <= WEFT_COPY_MAX && !op->is.pinned)
		return (struct weft_found_pin){ 0 };
	/* The old pins stay, since their stamps are yet to be checked. */
	if (unlikely(has_moved(op)))
		return (struct weft_found_pin){ 0 };
	pins = pins_of(op);
	if (!pins->request && !pins->pieces && !(pins->sought & 1U << index) &&
	    buffer->iov_len > WEFT_COPY_MAX)
		seek(op, index, *buffer, access);
	if (pins->pieces)
		index = seek_piece(op, buffer, access);
	if (pins->stamped & 1U << index && !weft_stamp_cut(buffer))
		return (struct weft_found_pin){ 0 };
	cached = pins->cached[index];
	if (cached && weft_pin_covers(&cached->pin, buffer->iov_base, buffer->iov_len, access))
		return (struct weft_found_pin){ .pin = &cached->pin };
	return (struct weft_found_pin){ .later = pins->request };
}

void weft_op_note_copied(struct weft_op *op, const struct weft_buffers *buffers)
{
	size_t left = op->request.length;

	for (size_t i = 0; i < buffers->count && weft_channel_has_offloads(&op->peer->channel);
	     i++) {
		size_t length = weft_min(left, buffers->iov[i].iov_len);

		if (length > WEFT_COPY_MAX)
			weft_pin_cache_is_worth(weft_worker_of(op->peer)->md,
						weft_peer_rail(op->peer),
						whole_of(op, buffers->iov[i]).iov_base, length,
						WEFT_CACHE_STAMPS, false);
		left -= length;
	}
}

static bool open_window(struct weft_op *op, const struct weft_pin *pin, struct weft_region *region)
{
	const struct iovec *buffer = op->request.source.iov;
	struct weft_op_pins *pins = pins_of(op);
	bool again = false;

	pins->window = weft_channel_bind(&op->peer->channel, pin, buffer->iov_base, buffer->iov_len,
					 &again);
	if (!pins->window)
		return !again;
	pins->exposed = (struct weft_rkey){ pins->window->iova, pins->window->rkey };
	pins->exposed_epoch = op->peer->channel.epoch;
	pins->window_region = region;
	if (region)
		atomic_fetch_add(&region->windows, 1);
	op->is.readable = true;
	return true;
}

static void close_window(struct weft_op_pins *pins)
{
	weft_mw_close(pins->window);
	if (pins->window_region)
		atomic_fetch_sub(&pins->window_region->windows, 1);
	pins->window = NULL;
}

/* Without windows, the peer gets the key of a pin that ends with the operation. */
static bool expose_own_pin(struct weft_op *op, bool described)
{
	struct weft_mem_domain *md = weft_worker_of(op->peer)->md;
	struct iovec buffer = *op->request.source.iov;
	const struct weft_cached_pin *own;
	struct weft_op_pins *pins;

	if (buffer.iov_len <= WEFT_COPY_MAX)
		return true;
	pins = pins_of(op);
	if (!pins->sought) {
		pins->sought = 1;
		weft_count(weft_peer_stats(op->peer), pin_misses);
		if (weft_pin_cache_is_worth_once(md, pins->rail, buffer.iov_len,
						 is_in_a_stream(op)) ||
		    (described && buffer.iov_len > weft_channel_max_payload(&op->peer->channel)))
			request_pin(op, 0, buffer, WEFT_PIN_REMOTE_READ);
	}
	own = pins->cached[0];
	op->is.readable = own;
	if (own)
		pins->exposed = (struct weft_rkey){ own->pin.iova, own->pin.rkey };
	pins->exposed_epoch = op->peer->channel.epoch;
	return !pins->request;
}

/* A pin that outlives the operation is shown to the peer only through a memory window. */
bool weft_op_expose(struct weft_op *op)
{
	struct weft_mem_domain *md = weft_worker_of(op->peer)->md;
	struct weft_region *region = op->request.source.region[0];
	struct iovec buffer = *op->request.source.iov;
	unsigned int rail = weft_peer_rail(op->peer), access = weft_pin_send_access(md, rail);
	const struct weft_pin *pin;
	struct weft_found_pin found;
	struct iovec shown;

	if (unlikely(has_moved(op))) {
		weft_op_unpin(op);
		op->is.readable = false;
	}
	if (op->is.readable)
		return true;
	pin = weft_region_pin(region, md, rail, buffer.iov_base, buffer.iov_len, access);
	if (!access)
		return expose_own_pin(op, pin);
	shown = to_find(op, buffer, access);
	if (pin && weft_pin_suits(pin, md, rail, shown.iov_base, shown.iov_len, access))
		return open_window(op, pin, region);
	found = weft_op_pin(op, 0, &buffer, access);
	return found.pin ? open_window(op, found.pin, NULL) : !found.later;
}

void weft_op_unpin(struct weft_op *op)
{
	struct weft_op_pins *pins = &op->pins;

	op->is.pinned = false;
	if (pins->request)
		pins->request->op = NULL;
	if (pins->window)
		close_window(pins);
	for (size_t i = 0; i < WEFT_IOV_MAX; i++) {
		if (pins->cached[i])
			weft_pin_cache_put(pins->cached[i]);
	}
}

static void close_windows_in(struct weft_list *ops, const struct weft_region *region)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (op->is.piece && op->request.source.region[0] == region)
			op->request.source.region[0] = NULL;
		if (!weft_op_has_window(op) || op->pins.window_region != region)
			continue;
		close_window(&op->pins);
		op->is.readable = false;
		op->request.source.region[0] = NULL;
	}
}

void weft_close_windows(struct weft_worker *worker, const struct weft_region *region)
{
	struct weft_peer_active *active;

	weft_list_for_each(active, &worker->active_peers, node) {
		close_windows_in(&active->queue, region);
		close_windows_in(&active->gets, region);
		close_windows_in(&active->awaiting, region);
	}
}

/* Without the lock. If the operation ends meanwhile, whatever is mapped there by then is pinned for nothing. */
static void make_pin(struct weft_worker *worker, struct weft_pin_request *request)
{
	if (request->whole)
		request->pin = weft_pin_cache_add_once(worker->md, request->rail, request->buffer,
						       request->whole, request->access);
	else
		request->pin =
			weft_pin_cache_add(worker->md, request->rail, request->buffer.iov_base,
					   request->buffer.iov_len, request->access);
}

static void finish_request(struct weft_worker *worker, struct weft_pin_request *request)
{
	weft_stats_add(&worker->stats, WEFT_STAT_transient_pins, request->pin != NULL);
	if (request->op) {
		request->op->pins.cached[request->index] = request->pin;
		request->op->pins.request = NULL;
	} else if (request->pin) {
		weft_pin_cache_put(request->pin);
	}
	free(request);
}

/* The next whose operation still waits, or NULL. */
static struct weft_pin_request *next_request(struct weft_worker *worker)
{
	struct weft_pin_request *request;

	while ((request = weft_list_pop(&worker->pin_requests, struct weft_pin_request, node)) &&
	       !request->op)
		free(request);
	return request;
}

void weft_pins_collect(struct weft_worker *worker)
{
	struct weft_pin_request *request = atomic_exchange(&worker->pin_made, NULL);

	if (request)
		finish_request(worker, request);
}

void weft_pins_make(struct weft_worker *worker)
{
	struct weft_pin_request *request;

	weft_pins_collect(worker);
	while ((request = next_request(worker))) {
		weft_owner_exit(worker->links.lock);
		make_pin(worker, request);
		weft_owner_enter(worker->links.lock);
		finish_request(worker, request);
	}
}

bool weft_pins_exit_and_make(struct weft_worker *worker)
{
	struct weft_pin_request *request = next_request(worker);

	if (!request)
		return false;
	weft_outsider_exit(worker->links.lock);
	make_pin(worker, request);
	atomic_store(&worker->pin_made, request);
	weft_progress_work_unlocked(&worker->links);
	return true;
}

void weft_pins_refuse(struct weft_worker *worker)
{
	struct weft_pin_request *request;

	weft_pins_collect(worker);
	while ((request = next_request(worker)))
		finish_request(worker, request);
}
