#include <weft/proto/kernels.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "ctrl_queue.h"

/* More than a peer that keeps to its own limits can be owed. */
#define ENTRIES_MAX (2 * WEFT_RX_SIZE_MAX)

/* What fits one cache line of a neighbour's ring, after the header. */
#define FURTHER_BYTES 40

enum entry_kind {
	ENTRY_MESSAGE,
	ENTRY_SHARED_REPLY,
	ENTRY_STREAM,
};

struct entry {
	struct weft_list node;
	enum entry_kind kind;
	union {
		struct {
			struct weft_rkey_info first; /* room for the longest header */
			size_t hdr_length;
			unsigned int flags;
			uint32_t invalidate, epoch; /* a window dies with its epoch */
			weft_ctrl_check *is_wanted; /* or NULL */
			struct iovec bytes;	    /* in small, or from malloc */
			char small[WEFT_ELEMENT_MAX];
		} message;
		struct {
			struct weft_ctrl_msg hdr;
			size_t length;
			char further[FURTHER_BYTES];
		} shared;
		struct weft_stream stream;
	};
};

static const struct iovec nothing;

void weft_ctrl_pool_init(struct weft_pool *pool)
{
	weft_pool_init(pool, sizeof(struct entry), WEFT_POOL_NO_INDEX);
}

static struct entry *append(struct weft_peer *peer, enum entry_kind kind)
{
	struct entry *entry;

	if (peer->active->ctrl_count >= ENTRIES_MAX) {
		weft_peer_reject(peer);
		return NULL;
	}
	entry = weft_peer_activate(peer) ? weft_pool_get(&weft_worker_of(peer)->ctrl) : NULL;
	if (!entry) {
		weft_peer_out_of_memory(peer);
		return NULL;
	}
	entry->kind = kind;
	peer->active->ctrl_count++;
	weft_list_add_tail(&peer->active->ctrl, &entry->node);
	weft_peer_add_backlog(peer);
	return entry;
}

static void release(struct weft_peer *peer, struct entry *entry)
{
	if (entry->kind == ENTRY_MESSAGE) {
		peer->active->ctrl_bytes -= entry->message.bytes.iov_len;
		if (entry->message.bytes.iov_base != entry->message.small)
			free(entry->message.bytes.iov_base);
	}
	peer->active->ctrl_count--;
	weft_list_remove(&entry->node);
	weft_pool_put(&weft_worker_of(peer)->ctrl, entry);
}

static WEFT_COLD void enqueue(struct weft_peer *peer, const struct weft_message *message,
			      weft_ctrl_check *is_wanted)
{
	const struct iovec *bytes = message->pieces;
	struct entry *entry;
	void *copy;

	if (peer->active->ctrl_bytes + bytes->iov_len > WEFT_FETCH_WINDOW) {
		weft_peer_reject(peer);
		return;
	}
	entry = append(peer, ENTRY_MESSAGE);
	if (!entry)
		return;
	memcpy(&entry->message.first, message->hdr, message->hdr_length);
	entry->message.hdr_length = message->hdr_length;
	entry->message.flags = message->flags;
	entry->message.invalidate = message->invalidate;
	entry->message.epoch = peer->channel.epoch;
	entry->message.is_wanted = is_wanted;
	copy = bytes->iov_len > sizeof(entry->message.small) ? weft_malloc(bytes->iov_len) :
							       entry->message.small;
	entry->message.bytes = (struct iovec){ copy, bytes->iov_len };
	peer->active->ctrl_bytes += bytes->iov_len;
	if (!copy)
		weft_peer_out_of_memory(peer);
	else if (bytes->iov_len)
		memcpy(copy, bytes->iov_base, bytes->iov_len);
	/* Outside a pass, nobody may be about to send it. */
	weft_progress_wake(peer->channel.set);
}

static inline struct weft_ctrl_msg reply_hdr(uint32_t id, unsigned int flags,
					     enum weft_status status, size_t offset)
{
	return (struct weft_ctrl_msg){ .hdr = { .type = WEFT_TYPE_REPLY,
						.flags = (uint8_t)flags,
						.status = (uint8_t)status,
						.id = id },
				       .value = offset };
}

static bool send_shared(struct weft_peer *peer, struct entry *entry)
{
	struct iovec further = { entry->shared.further, entry->shared.length };

	return weft_peer_send(peer, &entry->shared.hdr, sizeof(entry->shared.hdr), &further,
			      further.iov_len != 0, further.iov_len, 0);
}

/* Sends what waited only for company. Returns whether nothing is left to wait behind. */
static bool make_way(struct weft_peer *peer)
{
	struct entry *entry;

	while ((entry = weft_list_first(&peer->active->ctrl, struct entry, node))) {
		if (entry->kind != ENTRY_SHARED_REPLY || !send_shared(peer, entry))
			return false;
		release(peer, entry);
	}
	return true;
}

/* It has one piece, which is counted unless it is empty. */
static inline void send_or_enqueue(struct weft_peer *peer, const struct weft_message *message,
				   weft_ctrl_check *is_wanted)
{
	if (unlikely((!weft_list_empty(&peer->active->ctrl) && !make_way(peer)) ||
		     !weft_channel_send(&peer->channel, message)))
		enqueue(peer, message, is_wanted);
}

static inline struct weft_message message_of(const void *hdr, size_t hdr_length,
					     const struct iovec *piece, unsigned int flags,
					     uint32_t invalidate)
{
	return (struct weft_message){ hdr,   hdr_length, piece, piece->iov_len != 0, piece->iov_len,
				      flags, invalidate };
}

void weft_ctrl_send(struct weft_peer *peer, const void *hdr, size_t length, unsigned int flags)
{
	struct weft_message message = message_of(hdr, length, &nothing, flags, 0);

	send_or_enqueue(peer, &message, NULL);
}

void weft_ctrl_send_if(struct weft_peer *peer, const struct weft_hdr *hdr, unsigned int flags,
		       weft_ctrl_check *is_wanted)
{
	struct weft_message message = message_of(hdr, sizeof(*hdr), &nothing, flags, 0);

	send_or_enqueue(peer, &message, is_wanted);
}

void weft_reply(struct weft_peer *peer, uint32_t id, unsigned int flags, enum weft_status status,
		size_t offset, const void *bytes, size_t length)
{
	struct weft_ctrl_msg hdr = reply_hdr(id, flags, status, offset);
	struct iovec piece = { (void *)bytes, length };
	struct weft_message message = message_of(&hdr, sizeof(hdr), &piece, 0, 0);

	send_or_enqueue(peer, &message, NULL);
}

void weft_reply_invalidating(struct weft_peer *peer, uint32_t id, uint32_t rkey)
{
	struct weft_ctrl_msg hdr = reply_hdr(id, WEFT_LAST, WEFT_OK, 0);
	struct weft_message message =
		message_of(&hdr, sizeof(hdr), &nothing, WEFT_INVALIDATE, rkey);

	send_or_enqueue(peer, &message, NULL);
}

WEFT_INLINE void add_to_shared(struct weft_peer *peer, uint32_t id, unsigned int flags,
			       uint64_t word)
{
	size_t size = sizeof(id) + (flags & WEFT_WORDS ? sizeof(word) : 0);
	struct weft_list *ctrl = &peer->active->ctrl;
	struct entry *entry = weft_container(ctrl->prev, struct entry, node);
	char *end;

	if (weft_list_empty(ctrl) || entry->kind != ENTRY_SHARED_REPLY ||
	    entry->shared.hdr.hdr.flags != flags || entry->shared.length + size > FURTHER_BYTES) {
		entry = append(peer, ENTRY_SHARED_REPLY);
		if (!entry)
			return;
		entry->shared.hdr = reply_hdr(id, flags, WEFT_OK, word);
		entry->shared.length = 0;
		return;
	}
	end = entry->shared.further + entry->shared.length;
	memcpy(end, &id, sizeof(id));
	memcpy(end + sizeof(id), &word, size - sizeof(id));
	entry->shared.length += size;
	entry->shared.hdr.hdr.count++;
	weft_count(weft_peer_stats(peer), replies_shared);
}

void weft_reply_applied(struct weft_peer *peer, uint32_t id)
{
	add_to_shared(peer, id, WEFT_LAST, 0);
}

void weft_reply_word(struct weft_peer *peer, uint32_t id, uint64_t word)
{
	add_to_shared(peer, id, WEFT_LAST | WEFT_WORDS, word);
}

struct weft_stream *weft_stream_open(struct weft_peer *peer, uint32_t id, size_t offset, size_t end,
				     weft_stream_next *next)
{
	struct entry *entry = append(peer, ENTRY_STREAM);

	if (!entry)
		return NULL;
	entry->stream.id = id;
	entry->stream.offset = offset;
	entry->stream.end = end;
	entry->stream.next = next;
	return &entry->stream;
}

enum weft_step weft_stream_send(struct weft_peer *peer, struct weft_stream *stream,
				const struct weft_buffers *buffers, size_t length,
				enum weft_status status, unsigned int flags)
{
	bool last = status || stream->offset + length == stream->end;
	struct weft_ctrl_msg hdr =
		reply_hdr(stream->id, last ? WEFT_LAST : 0, status, stream->offset);
	struct iovec pieces[WEFT_IOV_MAX];

	if (status)
		length = 0;
	if (!last || peer->active->ctrl_count > 1)
		flags |= WEFT_MORE;
	if (!weft_peer_send(peer, &hdr, sizeof(hdr), pieces,
			    weft_buffers_slice(pieces, buffers, stream->offset, length), length,
			    flags))
		return WEFT_STEP_BLOCKED;
	stream->offset += length;
	return last ? WEFT_STEP_DONE : WEFT_STEP_YIELD;
}

static bool send_message(struct weft_peer *peer, const struct entry *entry)
{
	struct weft_message message =
		message_of(&entry->message.first, entry->message.hdr_length, &entry->message.bytes,
			   entry->message.flags, entry->message.invalidate);

	if (entry->message.epoch != peer->channel.epoch)
		message.flags &= ~WEFT_INVALIDATE;
	if (entry->message.is_wanted &&
	    !entry->message.is_wanted(peer, entry->message.first.hdr.id))
		return true;
	return weft_channel_send(&peer->channel, &message);
}

static enum weft_step send_next(struct weft_peer *peer, struct entry *entry)
{
	struct weft_stream *stream = &entry->stream;
	bool sent;

	if (entry->kind == ENTRY_STREAM)
		return stream->next(peer, stream,
				    weft_min(stream->end - stream->offset,
					     weft_channel_max_payload(&peer->channel)));
	sent = entry->kind == ENTRY_MESSAGE ? send_message(peer, entry) : send_shared(peer, entry);
	return sent ? WEFT_STEP_DONE : WEFT_STEP_BLOCKED;
}

bool weft_ctrl_drain(struct weft_peer *peer)
{
	struct entry *entry;
	bool moved = false;
	int burst = 0;

	while (peer->channel.up && burst < WEFT_BURST &&
	       (entry = weft_list_first(&peer->active->ctrl, struct entry, node))) {
		enum weft_step result = send_next(peer, entry);

		if (result == WEFT_STEP_BLOCKED)
			break;
		moved = true;
		if (result == WEFT_STEP_DONE)
			release(peer, entry);
		else
			burst++;
	}
	return moved;
}

void weft_ctrl_drop(struct weft_peer *peer)
{
	struct entry *entry;

	while ((entry = weft_list_pop(&peer->active->ctrl, struct entry, node)))
		release(peer, entry);
}
