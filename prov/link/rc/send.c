#include <weft/base/iov.h>
#include "credit.h"
#include "send_backlog.h"
#include "send.h"
#include "sq.h"

_Static_assert(sizeof(struct rc_header) + sizeof(struct weft_short_hdr) + WEFT_COPY_SHORT_MAX <=
		       RC_SMALL_SIZE,
	       "a plain message needs no send buffer");
_Static_assert(WEFT_SHORT_PAYLOAD_MAX <= RC_FRAGMENT_MIN, "a short message needs no fragments");

/* Every header takes along what the peer is owed. */
WEFT_INLINE void write_header(struct rc_conn *conn, void *start, enum rc_message_kind kind,
			      uint32_t value)
{
	struct rc_header *header = start;

	*header = conn->credits.header;
	conn->credits.header = (struct rc_header){ 0 };
	if (kind == RC_DATA)
		return;
	header->kind = (uint8_t)kind;
	header->value = value;
}

/* The descriptor holds the whole message. */
WEFT_INLINE void build_send(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *wr,
			    struct ibv_sge *sge, unsigned int flags)
{
	rc_enqueue(conn, desc, wr, flags);
	wr->opcode = IBV_WR_SEND;
	if (flags & WEFT_URGENT)
		wr->send_flags |= IBV_SEND_SOLICITED;
	if (desc->length <= conn->link->max_inline) {
		rc_set_inline(wr, sge, desc->data, desc->length);
	} else {
		rc_count_packets(conn, desc->length);
		rc_set_slab_sge(wr, sge, conn->link, desc->data, desc->length);
	}
}

static bool post_message(struct rc_conn *conn, struct rc_desc *desc, unsigned int flags)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	build_send(conn, desc, &wr, &sge, flags);
	rc_post(conn, &wr, false);
	return true;
}

WEFT_INLINE struct rc_desc *get_desc(struct rc_conn *conn, size_t length)
{
	rc_count_traffic(conn, length, 0);
	return rc_desc_get(conn->link, RC_DESC_MESSAGE, length, NULL);
}

static inline unsigned int spend(struct rc_conn *conn)
{
	if (unlikely(!rc_credits_are_ample(&conn->credits, 1)))
		return weft_rc_credits_spend(conn, false);
	conn->credits.held--;
	return 0;
}

static inline uint32_t usable_credits(struct rc_conn *conn, const struct weft_message *message,
				      uint32_t count)
{
	if (likely(rc_credits_are_ample(&conn->credits, count)))
		return count;
	return weft_rc_credits_usable(conn, count, message->flags & WEFT_URGENT);
}

/* One part of a message. The offset and the length count the message's header, and not rc's. */
struct fragment {
	size_t offset, length;
	enum rc_message_kind kind;
	unsigned int flags;
};

static inline size_t total_length(const struct weft_message *message)
{
	return message->hdr_length + message->length;
}

/* With its header a fragment fills whole packets. The last may use the whole of a buffer. */
static inline size_t fragment_step(const struct rc_conn *conn)
{
	return conn->fragment_size - sizeof(struct rc_header);
}

static inline size_t last_fragment_max(const struct rc_conn *conn)
{
	return fragment_step(conn) + RC_BUFFER_SURPLUS;
}

/* Steps a zeroed fragment through the message. The last is signalled, which frees their buffers. */
static bool next_fragment(const struct rc_conn *conn, const struct weft_message *message,
			  struct fragment *fragment)
{
	size_t offset = fragment->offset + fragment->length, left = total_length(message) - offset;
	bool last = left <= last_fragment_max(conn);

	*fragment = (struct fragment){
		.offset = offset,
		.length = last ? left : fragment_step(conn),
		.kind = offset ? RC_NEXT_FRAGMENT : RC_FIRST_FRAGMENT,
		.flags = (offset ? 0 : message->flags & WEFT_FENCED) |
			 (last ? (message->flags & WEFT_URGENT) | WEFT_SIGNALED : 0),
	};
	return left;
}

static void copy_fragment(char *to, const struct weft_message *message,
			  const struct fragment *fragment)
{
	size_t hdr_length = fragment->offset ? 0 : message->hdr_length;
	size_t offset = fragment->offset + hdr_length - message->hdr_length;
	struct iovec pieces[WEFT_PIECES_MAX];

	to = weft_copy(to + sizeof(struct rc_header), message->hdr, hdr_length);
	weft_iov_gather(
		to, pieces,
		weft_iov_slice(pieces, message->pieces, offset, fragment->length - hdr_length));
}

/* Each leaves while the next is copied. If the NIC is busy anyway, two share a doorbell. */
static void post_fragments(struct rc_conn *conn, const struct weft_message *message)
{
	size_t together = rc_awaits_completion(conn) ? 2 : 1, count = 0;
	struct fragment fragment = { 0 };
	struct ibv_send_wr wrs[2];
	struct ibv_sge sges[2];

	while (next_fragment(conn, message, &fragment)) {
		struct rc_desc *desc = get_desc(conn, sizeof(struct rc_header) + fragment.length);
		unsigned int flags = fragment.flags | spend(conn);

		write_header(conn, desc->data, fragment.kind, (uint32_t)total_length(message));
		copy_fragment(desc->data, message, &fragment);
		build_send(conn, desc, &wrs[count], &sges[count], flags);
		if (count++)
			wrs[0].next = &wrs[1];
		if (count < together && !(flags & WEFT_SIGNALED))
			continue;
		rc_post(conn, wrs, false);
		count = 0;
	}
}

/* The first of them leaves at once, and the others as room comes. */
static bool queue_fragments(struct rc_conn *conn, const struct weft_message *message)
{
	struct rc_saved_msg **place = &conn->backlog;
	struct fragment fragment = { 0 };
	uint32_t count = 0;

	while (next_fragment(conn, message, &fragment)) {
		struct rc_header header = { .kind = (uint8_t)fragment.kind,
					    .value = (uint32_t)total_length(message) };
		struct rc_saved_msg *saved =
			weft_rc_new_saved(sizeof(header) + fragment.length, fragment.flags);

		if (!saved) {
			weft_rc_drop_backlog(conn);
			return false;
		}
		memcpy(saved->data, &header, sizeof(header));
		copy_fragment(saved->data, message, &fragment);
		*place = saved;
		place = &saved->next;
		count++;
	}
	weft_stats_add(conn->link->link.set->stats, WEFT_STAT_fragments_queued, count);
	weft_rc_send_backlog(conn);
	return true;
}

static bool fragments_fit(const struct rc_conn *conn, uint32_t count)
{
	const struct rc_link *link = conn->link;

	return conn->in_flight + count <= conn->depth &&
	       link->free_desc_count >= link->low_descs + count &&
	       link->free_buffer_count >= link->low_buffers + count;
}

/*
 * A message is refused only if what it lacks will come by itself. An empty queue frees no more
 * buffers, and a peer that has been neither asked nor woken grants no more credits.
 */
static WEFT_NOINLINE bool send_fragments(struct rc_conn *conn, const struct weft_message *message)
{
	size_t beyond = total_length(message) - last_fragment_max(conn);
	uint32_t count = 2 + (uint32_t)((beyond - 1) / fragment_step(conn));
	uint32_t usable = usable_credits(conn, message, count);

	if (!usable || (usable < count && usable < conn->credits.held) ||
	    !rc_sq_has_room(conn, 1, conn->fragment_size))
		return false;
	if (!fragments_fit(conn, count))
		return weft_rc_find_room(conn, 1, true) && queue_fragments(conn, message);
	if (usable < count)
		return queue_fragments(conn, message);
	post_fragments(conn, message);
	return true;
}

/* One that needs no fragments. */
WEFT_INLINE bool send_whole(struct rc_conn *conn, const struct weft_message *message)
{
	size_t length = sizeof(struct rc_header) + total_length(message);
	struct rc_desc *desc;
	unsigned int flags;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	char *payload;

	if (unlikely(!usable_credits(conn, message, 1) || !rc_sq_has_room(conn, 1, length)))
		return false;
	desc = get_desc(conn, length);
	flags = message->flags | spend(conn);
	write_header(conn, desc->data, RC_DATA, 0);
	payload =
		weft_copy(desc->data + sizeof(struct rc_header), message->hdr, message->hdr_length);
	weft_iov_gather(payload, message->pieces, message->count);
	build_send(conn, desc, &wr, &sge, flags);
	if (flags & WEFT_INVALIDATE) {
		wr.opcode = IBV_WR_SEND_WITH_INV;
		wr.invalidate_rkey = message->invalidate;
	}
	rc_post(conn, &wr, false);
	return true;
}

static WEFT_NOINLINE bool send_any(struct rc_conn *conn, const struct weft_message *message)
{
	return total_length(message) > last_fragment_max(conn) ? send_fragments(conn, message) :
								 send_whole(conn, message);
}

/* Inline, and with no need to ask for credit. */
static inline bool can_be_plain(const struct rc_conn *conn, size_t length)
{
	return sizeof(struct rc_header) + length <= conn->link->max_inline &&
	       rc_credits_are_ample(&conn->credits, 1) && rc_sq_is_clear(conn);
}

/* The caller copies the message to just behind the header. */
WEFT_INLINE struct rc_desc *get_plain(struct rc_conn *conn, size_t length)
{
	struct rc_desc *desc = get_desc(conn, sizeof(struct rc_header) + length);

	conn->credits.held--;
	write_header(conn, desc->small, RC_DATA, 0);
	return desc;
}

WEFT_INLINE bool post_plain(struct rc_conn *conn, struct rc_desc *desc)
{
	struct ibv_qp_ex *qp = rc_plain_start(conn, desc, false, IBV_SEND_INLINE);

	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, desc->small, desc->length);
	return rc_plain_complete(conn, qp);
}

bool weft_rc_send(struct weft_conn *base, const struct weft_message *message)
{
	struct rc_conn *conn = rc_conn_of(base);
	size_t length = total_length(message);
	struct rc_desc *desc;
	char *to;

	if (length > WEFT_COPY_SHORT_MAX || message->count > 1 ||
	    message->flags & (WEFT_URGENT | WEFT_FENCED | WEFT_SIGNALED | WEFT_INVALIDATE) ||
	    weft_batch_is_open(conn->link->link.set) || !can_be_plain(conn, length))
		return send_any(conn, message);
	desc = get_plain(conn, length);
	to = desc->small + sizeof(struct rc_header);
	weft_copy_short(to, message->hdr, message->hdr_length);
	if (message->count)
		weft_copy_short(to + message->hdr_length, message->pieces->iov_base,
				message->length);
	return post_plain(conn, desc);
}

static WEFT_NOINLINE bool send_any_short(struct rc_conn *conn, struct weft_short_hdr hdr,
					 const void *bytes, size_t length)
{
	struct iovec piece = { (void *)bytes, length };

	return send_whole(conn,
			  &(struct weft_message){ &hdr, sizeof(hdr), &piece, 1, length, 0, 0 });
}

bool weft_rc_send_short(struct weft_conn *base, struct weft_short_hdr hdr, const void *bytes,
			size_t length)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_desc *desc;
	char *to;

	if (unlikely(length > WEFT_COPY_SHORT_MAX || !can_be_plain(conn, sizeof(hdr) + length)))
		return send_any_short(conn, hdr, bytes, length);
	desc = get_plain(conn, sizeof(hdr) + length);
	to = desc->small + sizeof(struct rc_header);
	memcpy(to, &hdr.first, sizeof(hdr.first));
	memcpy(to + sizeof(hdr.first), &hdr.second, sizeof(hdr.second));
	weft_copy_short(to + sizeof(hdr), bytes, length);
	return post_plain(conn, desc);
}

/* An urgent message may be waiting behind it, so it may take the last credit. */
bool weft_rc_send_saved(struct rc_conn *conn, const struct rc_saved_msg *saved)
{
	struct rc_header header;
	struct rc_desc *desc;
	unsigned int flags;

	if (!weft_rc_credits_usable(conn, 1, true) || !rc_sq_has_room(conn, 1, saved->length))
		return false;
	desc = get_desc(conn, saved->length);
	flags = saved->flags | WEFT_SIGNALED | weft_rc_credits_spend(conn, saved->next);
	memcpy(&header, saved->data, sizeof(header));
	memcpy(desc->data, saved->data, saved->length);
	write_header(conn, desc->data, header.kind, header.value);
	return post_message(conn, desc, flags);
}

bool weft_rc_send_control(struct rc_conn *conn, enum rc_message_kind kind, uint32_t value,
			  unsigned int flags)
{
	struct rc_desc *desc =
		weft_rc_control_desc(conn, RC_DESC_CONTROL, sizeof(struct rc_header));

	if (!desc)
		return false;
	if (kind == RC_RECLAIM)
		flags |= spend(conn);
	write_header(conn, desc->data, kind, value);
	return post_message(conn, desc, flags | WEFT_SIGNALED);
}
