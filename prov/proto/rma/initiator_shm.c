#include "initiator_self.h"
#include "initiator_shm.h"

/* False if it has failed, or is not over. */
static bool copy(struct weft_op *op, const struct weft_buffers *local,
		 struct weft_neighbour_range remote, bool write)
{
	struct weft_conn *conn = op->peer->channel.conn;
	bool done;

	if (conn->copy_pending || !weft_shm_begin(op->peer))
		return false;
	for (size_t i = 0; i < local->count; i++)
		weft_pin_cache_share(local->iov[i].iov_base, local->iov[i].iov_len);
	conn->copy_alone = op->peer->ep->copies_alone;
	done = weft_neighbour_copy(conn, weft_buffers_pieces(local), remote, op->request.length,
				   write);
	/* The neighbour takes its share under its own lock, so its memory cannot close meanwhile. */
	weft_neighbour_access_end(conn);
	op->is.copying = conn->copy_pending;
	return done && !op->is.copying;
}

static bool finish_copy(struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;
	bool done = weft_neighbour_finish_copy(conn);

	op->is.copying = conn->copy_pending;
	return done;
}

/* False if it has to go as a message after all. */
static inline bool access_mapped(struct weft_peer *peer, const struct weft_remote_mr *mr,
				 const struct weft_request *request, enum weft_status *status)
{
	char *bytes = weft_rkey_mapped_at(mr, request->range->address);

	if (unlikely(!weft_shm_begin(peer)))
		return false;
	*status = WEFT_OK;
	if (weft_opcode_is_atomic(request->opcode))
		*status = weft_update_request(NULL, bytes, request);
	else if (request->opcode == WEFT_OP_WRITE)
		weft_buffers_read(bytes, &request->source, 0, request->length);
	else
		weft_buffers_write(&request->result, 0, bytes, request->length);
	weft_neighbour_access_end(peer->channel.conn);
	weft_count_direct(peer, WEFT_LINK_SHM, request->opcode, request->length);
	return true;
}

static inline struct iovec mapped_range(const struct weft_remote_mr *mr,
					const struct weft_request *request)
{
	return (struct iovec){ weft_rkey_mapped_at(mr, request->range->address), request->length };
}

static inline bool update_under_latch(struct weft_peer *peer, const struct weft_remote_mr *mr,
				      const struct weft_request *request, enum weft_status *status)
{
	struct weft_link_set *links = peer->channel.set;
	const struct weft_file *file = &mr->map.file_map->file;
	struct iovec range = mapped_range(mr, request);
	int err = weft_latch_take(weft_latch_of_file(file->device, file->inode), &range, 1,
				  links->config.timeout);
	bool done;

	if (err == -FI_EAGAIN) {
		weft_progress_tick_at(links, weft_now() + WEFT_MILLISECOND);
		*status = WEFT_LATCHED;
		return false;
	}
	if (err) {
		*status = WEFT_ARBITER_FAILED;
		return true;
	}
	done = access_mapped(peer, mr, request, status);
	weft_latch_drop();
	return done;
}

/* The same, or if it has to wait for a latch. */
static inline bool access_or_latch(struct weft_peer *peer, const struct weft_remote_mr *mr,
				   const struct weft_request *request, enum weft_status *status)
{
	if (unlikely(weft_opcode_is_atomic(request->opcode) &&
		     weft_range_needs_latch(mapped_range(mr, request),
					    weft_datatype_size(request->datatype))))
		return update_under_latch(peer, mr, request, status);
	return access_mapped(peer, mr, request, status);
}

bool weft_shm_access(struct weft_peer *peer, const struct weft_request *request,
		     const struct weft_choice *choice)
{
	enum weft_status status;

	if (!access_or_latch(peer, choice->mr, request, &status))
		return false;
	weft_count_path(peer, request->opcode, WEFT_PATH_MAPPED);
	weft_request_report(peer, request, weft_error_of(status));
	return true;
}

static bool begin(struct weft_op *op, const struct weft_choice *choice, enum weft_status *status)
{
	const struct weft_request *request = &op->request;
	struct weft_neighbour_range remote = {
		weft_rkey_at(choice->mr, request->range->address).iova, request->range->key, false
	};
	bool writes = request->opcode == WEFT_OP_WRITE;

	/* The rkey may be gone when the copy ends. */
	op->is.rma.notifies = choice->notifies;
	if (choice->path == WEFT_PATH_MAPPED)
		return access_or_latch(op->peer, choice->mr, request, status);
	return copy(op, writes ? &request->source : &request->result, remote, writes);
}

enum weft_shm_result weft_shm_step(struct weft_op *op, const struct weft_choice *choice)
{
	enum weft_status status = WEFT_OK;

	if (op->is.copying ? !finish_copy(op) : !begin(op, choice, &status)) {
		op->is.rma.latched = status == WEFT_LATCHED;
		return op->is.copying || op->is.rma.latched ? WEFT_SHM_LATER : WEFT_SHM_BY_MESSAGE;
	}
	weft_count_path(op->peer, op->request.opcode, choice->path);
	if (!op->is.rma.notifies) {
		weft_op_finish(op, weft_error_of(status));
		return WEFT_SHM_DONE;
	}
	op->sent = op->request.length;
	op->is.rma.placed = true;
	return WEFT_SHM_BY_MESSAGE;
}

bool weft_shm_get(struct weft_op *op, uint32_t rts_id)
{
	struct weft_neighbour_range remote = { op->remote.iova, rts_id, true };

	if (op->is.copying)
		return finish_copy(op);
	return op->peer->channel.conn->single_copy && op->request.length >= WEFT_SINGLE_COPY_MIN &&
	       copy(op, &op->request.result, remote, false);
}
