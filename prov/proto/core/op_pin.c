#include <weft/base/alloc.h>
#include "op_pin.h"

/* Ownership: the worker's list's, and then the thread's that makes the pin. */
struct weft_pin_request {
	struct weft_list node;
	struct weft_op *op; /* NULL once it has ended */
	unsigned int rail, access;
	size_t index;
	struct iovec buffer;
	struct weft_cached_pin *pin;
};

static struct weft_op_pins *pins_of(struct weft_op *op)
{
	if (!op->is.pinned)
		op->pins = (struct weft_op_pins){ 0 };
	op->is.pinned = true;
	return &op->pins;
}

/* Without memory for the request, the buffer is copied. */
static void seek(struct weft_op *op, unsigned int rail, size_t index, struct iovec buffer,
		 unsigned int access)
{
	struct weft_worker *worker = weft_worker_of(op->peer);
	struct weft_op_pins *pins = &op->pins;

	/* One pin then serves a buffer that is received into and sent from. */
	access |= weft_pin_send_access(worker->md, rail) & WEFT_PIN_BIND;
	pins->sought[rail] |= 1U << index;
	pins->cached[rail][index] =
		weft_pin_cache_find(worker->md, rail, buffer.iov_base, buffer.iov_len, access);
	if (pins->cached[rail][index]) {
		weft_count(&worker->stats, pin_hits);
		return;
	}
	weft_count(&worker->stats, pin_misses);
	if (weft_pin_cache_is_worth(worker->md, rail, buffer.iov_base, buffer.iov_len))
		pins->request = weft_malloc(sizeof(*pins->request));
	if (!pins->request)
		return;
	*pins->request = (struct weft_pin_request){
		.op = op, .rail = rail, .access = access, .index = index, .buffer = buffer
	};
	weft_list_add_tail(&worker->pin_requests, &pins->request->node);
	weft_progress_work_unlocked(&worker->links);
}

struct weft_found_pin weft_op_pin(struct weft_op *op, unsigned int rail, size_t index,
				  struct iovec buffer, unsigned int access)
{
	struct weft_op_pins *pins;

	/* What is left of a pinned buffer may be short. */
	if (buffer.iov_len <= WEFT_COPY_MAX && !op->is.pinned)
		return (struct weft_found_pin){ 0 };
	pins = pins_of(op);
	if (!pins->request && !(pins->sought[rail] & 1U << index) && buffer.iov_len > WEFT_COPY_MAX)
		seek(op, rail, index, buffer, access);
	if (pins->cached[rail][index] && weft_pin_covers(&pins->cached[rail][index]->pin,
							 buffer.iov_base, buffer.iov_len, access))
		return (struct weft_found_pin){ .pin = &pins->cached[rail][index]->pin };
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
						weft_peer_rail(op->peer), buffers->iov[i].iov_base,
						length);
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
	pins->window_epoch = op->peer->channel.epoch;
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

/*
 * A pin outlives the operation, so the peer gets a memory window over it. On a device that has none, a
 * descriptor's own rkey has to do, and any other buffer is copied.
 */
bool weft_op_expose(struct weft_op *op)
{
	struct weft_mem_domain *md = weft_worker_of(op->peer)->md;
	struct weft_region *region = op->request.source.region[0];
	struct iovec buffer = *op->request.source.iov;
	unsigned int rail = weft_peer_rail(op->peer), access = weft_pin_send_access(md, rail);
	const struct weft_pin *pin;
	struct weft_found_pin found;

	if (op->is.readable)
		return true;
	pin = weft_region_pin(region, md, rail, buffer.iov_base, buffer.iov_len, access);
	if (access != WEFT_PIN_BIND) {
		op->is.readable = pin;
		if (pin)
			pins_of(op)->exposed =
				(struct weft_rkey){ weft_pin_iova(pin, buffer.iov_base),
						    pin->rkey };
		return true;
	}
	if (pin)
		return open_window(op, pin, region);
	found = weft_op_pin(op, rail, 0, buffer, access);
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
	for (unsigned int rail = 0; rail < WEFT_RAILS_MAX; rail++) {
		for (size_t i = 0; i < WEFT_IOV_MAX; i++) {
			if (pins->cached[rail][i])
				weft_pin_cache_put(pins->cached[rail][i]);
		}
	}
}

static void close_windows_in(struct weft_list *ops, const struct weft_region *region)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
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
		close_windows_in(&active->awaiting, region);
	}
}

/* Without the lock. If the operation ends meanwhile, whatever is mapped there by then is pinned for nothing. */
static void make_pin(struct weft_worker *worker, struct weft_pin_request *request)
{
	request->pin = weft_pin_cache_add(worker->md, request->rail, request->buffer.iov_base,
					  request->buffer.iov_len, request->access);
}

static void finish_request(struct weft_worker *worker, struct weft_pin_request *request)
{
	weft_stats_add(&worker->stats, WEFT_STAT_transient_pins, request->pin != NULL);
	if (request->op) {
		request->op->pins.cached[request->rail][request->index] = request->pin;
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
