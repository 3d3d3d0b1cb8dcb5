/* Between a side's links and its protocols: changes what arrives, and checks what leaves. */
#include <stdlib.h>
#include <string.h>
#include <weft/base/iov.h>
#include "link/tcp/tcp.h"
#include "proto/msg/recv.h"
#include "proto/rma/target.h"
#include "side.h"

static struct weft_link_events events, inner;
static struct weft_link_ops checked[WEFT_LINK_KINDS];
/* Copies, since a table may be a link's own, and end with one side. */
static struct weft_link_ops originals[WEFT_LINK_KINDS];

/* The message that a neighbour could change right now, or NULL. */
static struct iovec *in_ring;

static bool send_checked(struct weft_conn *conn, const struct weft_message *message)
{
	size_t length = 0;

	require(message->hdr_length <= WEFT_HDR_MAX && message->count <= WEFT_PIECES_MAX &&
			message->length <= conn->ops->max_payload,
		"a link is given no more than it takes");
	for (size_t i = 0; i < message->count; i++)
		length += message->pieces[i].iov_len;
	require(length == message->length, "a message is as long as its pieces");
	return originals[conn->ops->kind].send(conn, message);
}

static void opened(struct weft_channel *channel)
{
	enum weft_link_kind kind = channel->conn->ops->kind;

	require(!setup.keys_differ, "nobody connects without the key");
	checked[kind] = originals[kind] = *channel->conn->ops;
	checked[kind].send = send_checked;
	channel->conn->ops = &checked[kind];
	inner.opened(channel);
}

/* In memory of just its size, so that the sanitizer sees a read past its end. */
static void deliver(struct weft_channel *channel, const void *message, size_t length)
{
	struct iovec copy = { malloc(length ?: 1), length }, *outer = in_ring;

	require(copy.iov_base, "there is memory");
	weft_copy(copy.iov_base, message, length);
	in_ring = weft_channel_is_neighbour(channel) ? &copy : NULL;
	if (!channel->error)
		inner.receive(channel, copy.iov_base, length);
	in_ring = outer;
	free(copy.iov_base);
}

static void note_change(const struct weft_hdr *hdr)
{
	if (hdr->type <= WEFT_OP_COMPARE && hdr->flags & WEFT_ALONE)
		tally.sights[SAW_LONE_ACCESS_CHANGED]++;
	if (hdr->type == WEFT_TYPE_REPLY && hdr->count)
		tally.sights[hdr->flags & WEFT_WORDS ? SAW_SHARED_WORDS_CHANGED :
						       SAW_SHARED_REPLY_CHANGED]++;
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	size_t capacity = weft_max(WEFT_HDR_MAX + weft_channel_max_payload(channel), length);
	uint64_t changes = tally.changes[AT_MESSAGE];
	enum passage passage;
	uint8_t *changed;

	if (length < sizeof(struct weft_hdr) || !tamper_is_planned(AT_MESSAGE)) {
		deliver(channel, message, length);
		return;
	}
	changed = malloc(capacity);
	require(changed, "there is memory");
	memcpy(changed, message, length);
	passage = tamper(AT_MESSAGE, *changed, changed, &length, capacity);
	if (tally.changes[AT_MESSAGE] != changes)
		note_change(message);
	if (passage != PASS_NEVER)
		deliver(channel, changed, length);
	if (passage == PASS_TWICE)
		deliver(channel, changed, length);
	free(changed);
}

void messages_intercept(struct side *side)
{
	events = inner = *side->worker->links.events;
	events.opened = opened;
	events.receive = receive;
	side->worker->links.events = &events;
}

void message_forge(struct side *side)
{
	struct weft_channel *channel = side_channel(side);
	uint64_t words[WEFT_HDR_MAX / sizeof(uint64_t)];
	size_t length = take_below(sizeof(words) + 1);
	struct weft_hdr hdr = { .type = (uint8_t)take_below(WEFT_TYPES + 1) };

	hdr.flags = (uint8_t)take_byte();
	hdr.count = (uint8_t)take_below(WEFT_IOV_MAX + 2);
	hdr.status = (uint8_t)take_below(WEFT_STATUSES + 1);
	hdr.id = (uint32_t)take_number();
	memcpy(words, &hdr, sizeof(hdr));
	for (size_t i = 1; i * sizeof(*words) < length; i++)
		words[i] = take_number();
	if (!channel)
		return;
	honest = false;
	/* It takes a third endpoint, or a second rail, for these to arise by themselves. */
	if (hdr.type == WEFT_TYPE_CREDIT_RECLAIM || hdr.type == WEFT_TYPE_CREDIT_RETURN ||
	    hdr.type == WEFT_TYPE_PIECE_REQUEST || hdr.type == WEFT_TYPE_PIECE_RTS ||
	    hdr.type == WEFT_TYPE_RETIRE)
		tally.changed_types |= UINT64_C(1) << hdr.type;
	weft_owner_enter(channel->set->lock);
	deliver(channel, words, length);
	weft_owner_exit(channel->set->lock);
}

bool link_refers_to(struct side *side, const struct block *block)
{
	struct weft_channel *channel = side_channel(side);

	if (!channel || channel->conn->ops->kind != WEFT_LINK_TCP)
		return false;
	for (struct tcp_page *page = tcp_conn_of(channel->conn)->out.first; page;
	     page = page->next) {
		for (size_t i = 1; i < page->count; i++) {
			if (block_find(page->pieces[i].iov_base, 1) == block)
				return true;
		}
	}
	return false;
}

void message_midway(void)
{
	size_t length = in_ring ? in_ring->iov_len : 0;

	if (length)
		tamper(AT_MIDWAY, 0, in_ring->iov_base, &length, length);
}

/* These calls come between the check of a field and its use. */
WRAP(weft_rts_arrived);
void __wrap_weft_rts_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	message_midway();
	__real_weft_rts_arrived(peer, message, length);
}

WRAP(weft_eager_arrived);
void __wrap_weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	message_midway();
	__real_weft_eager_arrived(peer, message, length);
}

WRAP(weft_kernel_find);
weft_kernel *__wrap_weft_kernel_find(enum weft_atomic_family family, unsigned int datatype,
				     unsigned int op)
{
	message_midway();
	return __real_weft_kernel_find(family, datatype, op);
}

WRAP(weft_op_find);
struct weft_op *__wrap_weft_op_find(struct weft_peer *peer, uint32_t id)
{
	message_midway();
	return __real_weft_op_find(peer, id);
}

WRAP(weft_target_find);
enum weft_status __wrap_weft_target_find(struct weft_target *target,
					 const struct weft_ep_state *state,
					 const struct weft_range *ranges, size_t count,
					 uint64_t access)
{
	message_midway();
	return __real_weft_target_find(target, state, ranges, count, access);
}
