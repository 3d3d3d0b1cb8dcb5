#include <weft/base/alloc.h>
#include "link_impl.h"
#include "replay.h"

#define POLL_TIME_MIN WEFT_MILLISECOND
#define POLL_TIME_MAX (16 * WEFT_MILLISECOND)

enum {
	/* The connection manager counts only the breaks that this side is the first to notice. */
	FRUITLESS_REPLAYS_MAX = 8,
};

/* Starts each chunk. */
static const uint8_t chunk_header[8] = { WEFT_CHUNK_MARK };

/* The end of the outgoing stream, up to the channel's position. */
struct outgoing {
	char *bytes;
	size_t start, next, end, capacity; /* the first three in this order; next is what to send */
	bool complete;			   /* connections since have carried only a part of this */
	bool unreadable;		   /* what came before the start could not be copied */
	uint64_t last_move;
};

/* The incoming message that the channel's position lies in. */
struct incoming {
	uint32_t length;
	size_t length_bytes; /* that have arrived, while there is no message yet */
	char *message;
	size_t kept, missing;
};

struct replay {
	struct weft_channel *channel;
	struct weft_list node;
	struct outgoing out;
	struct incoming in;
};

static void out_of_memory(struct weft_channel *channel)
{
	weft_channel_fail(channel, FI_ENOMEM, "no memory for a reconnect");
}

static struct replay *find(const struct weft_channel *channel)
{
	return channel->has_replay ? weft_map_get(&channel->set->replays, (uintptr_t)channel) :
				     NULL;
}

/* NULL if the channel is ending, if only for want of memory for this. */
static struct replay *get(struct weft_channel *channel)
{
	struct replay *replay;

	if (channel->error)
		return NULL;
	if (channel->has_replay)
		return find(channel);
	replay = weft_calloc(1, sizeof(*replay));
	if (!replay || weft_map_put(&channel->set->replays, (uintptr_t)channel, replay)) {
		free(replay);
		out_of_memory(channel);
		return NULL;
	}
	replay->channel = channel;
	weft_list_init(&replay->node);
	channel->has_replay = true;
	return replay;
}

void weft_replay_drop(struct weft_channel *channel)
{
	struct replay *replay = find(channel);

	if (!replay)
		return;
	weft_map_remove(&channel->set->replays, (uintptr_t)channel);
	channel->has_replay = false;
	weft_list_remove(&replay->node);
	free(replay->out.bytes);
	free(replay->in.message);
	free(replay);
}

static bool has_partial(const struct incoming *in)
{
	return in->message || in->length_bytes;
}

static void drop_if_empty(struct replay *replay)
{
	if (!replay->out.bytes && !replay->out.unreadable && !has_partial(&replay->in))
		weft_replay_drop(replay->channel);
}

static void append(struct replay *replay, const void *bytes, size_t length)
{
	struct outgoing *out = &replay->out;

	if (out->end + length > out->capacity) {
		size_t capacity = out->end + length + out->capacity / 2;
		char *grown = weft_reallocarray(out->bytes, capacity, 1);

		if (!grown) {
			out_of_memory(replay->channel);
			return;
		}
		out->bytes = grown;
		out->capacity = capacity;
	}
	if (length)
		memcpy(out->bytes + out->end, bytes, length);
	out->end += length;
}

void weft_channel_hand_back(struct weft_channel *channel, const void *bytes, size_t length,
			    size_t total)
{
	struct replay *replay = get(channel);
	size_t skipped = 0;

	if (!replay || replay->out.complete)
		return;
	if (total && weft_is_chunk(bytes))
		skipped = sizeof(chunk_header);
	else if (total)
		append(replay, &(uint32_t){ (uint32_t)total }, sizeof(uint32_t));
	append(replay, (const char *)bytes + skipped, length - skipped);
}

/* A peer that has this message has all before it. */
void weft_channel_hand_back_unreadable(struct weft_channel *channel)
{
	struct replay *replay = get(channel);

	if (!replay || replay->out.complete)
		return;
	replay->out.end = 0;
	replay->out.unreadable = true;
}

static void clear_outgoing(struct replay *replay)
{
	weft_list_remove(&replay->node);
	free(replay->out.bytes);
	replay->out = (struct outgoing){ 0 };
	drop_if_empty(replay);
}

bool weft_replay_seek(struct weft_channel *channel, uint32_t position)
{
	struct replay *replay = find(channel);
	size_t lacks = channel->sent - position;
	size_t has = replay ? replay->out.end - replay->out.start : 0;

	if (lacks > has && replay && replay->out.unreadable)
		weft_channel_fail(channel, FI_EFAULT, "a buffer could not be read");
	else if (lacks > has)
		weft_channel_fail(channel, FI_EIO, "the peer lacks messages that it had confirmed");
	if (channel->error)
		return false;
	if (!replay)
		return true;
	if (lacks < has)
		weft_channel_path_ok(channel);
	if (lacks) {
		replay->out.start = replay->out.next = replay->out.end - lacks;
		replay->out.complete = true;
	} else {
		clear_outgoing(replay);
	}
	return true;
}

/* An urgent message may be anywhere in the replay, or be waiting behind it. */
static bool send_chunk(struct replay *replay)
{
	struct weft_conn *conn = replay->channel->conn;
	struct outgoing *out = &replay->out;
	struct iovec piece = { out->bytes + out->next,
			       weft_min(out->end - out->next, conn->ops->max_payload) };
	struct weft_message chunk = { chunk_header,  sizeof(chunk_header), &piece, 1,
				      piece.iov_len, WEFT_URGENT,	   0 };

	if (!conn->ops->send(conn, &chunk))
		return false;
	out->next += piece.iov_len;
	return true;
}

/* The application has no reason to poll for sends that have completed. */
static void await_room(struct replay *replay, bool moved)
{
	struct weft_link_set *set = replay->channel->set;
	uint64_t now = weft_now();

	if (moved)
		replay->out.last_move = now;
	set->flushing |= WEFT_FLUSH_REPLAYS;
	weft_progress_tick_at(
		set, now + weft_min(POLL_TIME_MIN + now - replay->out.last_move, POLL_TIME_MAX));
}

/* A send may break the connection. Returns how many chunks have left. */
static unsigned int send_chunks(struct replay *replay)
{
	struct weft_channel *channel = replay->channel;
	unsigned int count = 0;

	while (channel->replaying && replay->out.next < replay->out.end && send_chunk(replay))
		count++;
	if (!channel->replaying) {
		weft_list_remove(&replay->node);
	} else if (replay->out.next < replay->out.end) {
		await_room(replay, count);
	} else {
		channel->replaying = false;
		channel->up = true;
		clear_outgoing(replay);
	}
	return count;
}

void weft_replay_start(struct weft_channel *channel)
{
	struct replay *replay = find(channel);

	channel->was_read = false;
	if (!replay || !replay->out.complete) {
		channel->up = true;
	} else if (++channel->replays > FRUITLESS_REPLAYS_MAX) {
		weft_channel_fail(channel, FI_EHOSTUNREACH,
				  "the connection keeps breaking before it carries anything");
	} else {
		channel->replaying = true;
		replay->out.last_move = weft_now();
		weft_list_move_tail(&channel->set->replaying, &replay->node);
		send_chunks(replay);
	}
}

unsigned int weft_replay_continue(struct weft_link_set *set)
{
	struct replay *replay, *next;
	unsigned int count = 0;

	set->flushing &= ~WEFT_FLUSH_REPLAYS;
	weft_list_for_each_safe(replay, next, &set->replaying, node)
		count += send_chunks(replay);
	return count;
}

bool weft_channel_has_replay(const struct weft_channel *channel)
{
	const struct replay *replay = find(channel);

	return replay && replay->out.end;
}

bool weft_channel_drained(struct weft_channel *channel)
{
	return channel->conn->ops->drained(channel->conn) && !weft_channel_has_replay(channel);
}

static void reject(struct weft_channel *channel)
{
	weft_channel_fail(channel, FI_EIO, "the peer sent a bad replay");
}

static void begin_message(struct replay *replay, size_t length)
{
	if (!length || length > WEFT_HDR_MAX + WEFT_PAYLOAD_MAX) {
		reject(replay->channel);
		return;
	}
	replay->in = (struct incoming){ .message = weft_malloc(length), .missing = length };
	if (!replay->in.message)
		out_of_memory(replay->channel);
}

/* These two return how many bytes they took. */
static size_t take_length(struct replay *replay, const char *bytes, size_t length)
{
	struct incoming *in = &replay->in;
	size_t part = weft_min(length, sizeof(in->length) - in->length_bytes);

	memcpy((char *)&in->length + in->length_bytes, bytes, part);
	in->length_bytes += part;
	if (in->length_bytes == sizeof(in->length))
		begin_message(replay, in->length);
	return part;
}

static size_t take_message(struct replay *replay, const char *bytes, size_t length)
{
	struct weft_channel *channel = replay->channel;
	struct incoming *in = &replay->in;
	size_t part = weft_min(length, in->missing);

	memcpy(in->message + in->kept, bytes, part);
	in->kept += part;
	in->missing -= part;
	if (!in->missing) {
		channel->set->events->receive(channel, in->message, in->kept);
		free(in->message);
		in->message = NULL;
	}
	return part;
}

void weft_channel_deliver_chunk(struct weft_channel *channel, const void *chunk, size_t length)
{
	struct replay *replay;

	if (length < sizeof(chunk_header))
		reject(channel);
	replay = get(channel);
	if (!replay)
		return;
	channel->received += (uint32_t)(length - sizeof(chunk_header));
	for (size_t at = sizeof(chunk_header); at < length && !channel->error;)
		at += (replay->in.message ? take_message : take_length)(
			replay, (const char *)chunk + at, length - at);
	drop_if_empty(replay);
}

void weft_channel_keep_partial(struct weft_channel *channel, const void *bytes, size_t kept,
			       size_t missing)
{
	struct replay *replay;

	if (weft_is_chunk(bytes)) {
		weft_channel_deliver_chunk(channel, bytes, kept);
		return;
	}
	replay = get(channel);
	if (replay && has_partial(&replay->in))
		reject(channel);
	else if (replay)
		begin_message(replay, kept + missing);
	if (!replay || channel->error)
		return;
	channel->received += weft_stream_size(kept);
	take_message(replay, bytes, kept);
	drop_if_empty(replay);
}
