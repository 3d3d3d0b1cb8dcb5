#include <weft/base/alloc.h>
#include "proto/core/ctrl_queue.h"
#include "aliases.h"
#include "unexpected.h"

/* Where the payload of a readable RTS is. */
struct remote_buffer {
	uint64_t length, iova;
	uint32_t rkey, epoch;
};

_Static_assert(sizeof(struct weft_unexpected) <= WEFT_RECORD_SIZE - 16,
	       "credit is charged for this and an index");
_Static_assert(WEFT_PAYLOAD_MAX + WEFT_HDR_MAX < 1 << 19, "a record holds any eager length");

static struct weft_unexpected *message_of(struct weft_record *record)
{
	return (struct weft_unexpected *)record;
}

static struct weft_sender *sender_of(const struct weft_unexpected_queue *unexpected,
				     const struct weft_unexpected *msg)
{
	return weft_pool_at(&unexpected->senders, msg->record.sender);
}

static struct weft_unmatched *kind_of(struct weft_unexpected_queue *unexpected,
				      const struct weft_unexpected *msg)
{
	return &unexpected->unmatched[!!(msg->flags & WEFT_IS_TAGGED)];
}

void weft_unexpected_queue_init(struct weft_unexpected_queue *unexpected, uint64_t seed)
{
	const struct weft_unmatched empty = { .records = &unexpected->records,
					      .senders = &unexpected->senders,
					      .oldest = WEFT_NO_RECORD,
					      .seed = seed };

	*unexpected = (struct weft_unexpected_queue){ .unmatched = { empty, empty }, .seed = seed };
	weft_pool_init(&unexpected->records, sizeof(struct weft_unexpected),
		       offsetof(struct weft_unexpected, record.index));
	weft_pool_init(&unexpected->bodies, WEFT_RECORD_SIZE, WEFT_POOL_NO_INDEX);
	weft_pool_init(&unexpected->senders, sizeof(struct weft_sender),
		       offsetof(struct weft_sender, index));
}

void weft_unexpected_queue_fini(struct weft_unexpected_queue *unexpected)
{
	weft_map_clear(&unexpected->claimed);
	weft_pool_fini(&unexpected->records);
	weft_pool_fini(&unexpected->bodies);
	weft_pool_fini(&unexpected->senders);
}

struct weft_unexpected *weft_unexpected_find(struct weft_unexpected_queue *unexpected, bool tagged,
					     uint64_t source, uint64_t tag, uint64_t ignore)
{
	return message_of(weft_unmatched_find(&unexpected->unmatched[tagged], source, tag, ignore));
}

/* The peer chooses the id, and must not be able to choose its place in a map. */
static uint64_t offer_key(const struct weft_unexpected_queue *unexpected, uint32_t id)
{
	return id ^ unexpected->seed;
}

static int list_offer(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg)
{
	struct weft_peer *peer = sender_of(unexpected, msg)->peer;

	if (!msg->rndv || msg->orphaned || !peer)
		return 0;
	return weft_map_put_dense(&peer->active->msg.rts_by_id, offer_key(unexpected, msg->id),
				  msg);
}

static void forget_offer(struct weft_unexpected_queue *unexpected,
			 const struct weft_unexpected *msg)
{
	struct weft_peer *peer = sender_of(unexpected, msg)->peer;
	uint64_t key = offer_key(unexpected, msg->id);

	if (peer && weft_map_get(&peer->active->msg.rts_by_id, key) == msg)
		weft_map_remove(&peer->active->msg.rts_by_id, key);
}

/* Puts a copy into the record, or beside it. False when memory has run out. */
static bool attach(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg,
		   const void *bytes, size_t length)
{
	void *copy = msg->bytes;

	if (length > sizeof(msg->bytes)) {
		copy = length > WEFT_RECORD_SIZE ? weft_malloc(length) :
						   weft_pool_get(&unexpected->bodies);
		if (!copy)
			return false;
		msg->more = copy;
	}
	msg->outside = copy != msg->bytes;
	memcpy(copy, bytes, length);
	return true;
}

static void detach(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg)
{
	if (msg->outside && msg->length > WEFT_RECORD_SIZE)
		free(msg->more);
	else if (msg->outside)
		weft_pool_put(&unexpected->bodies, msg->more);
}

static bool attach_arrival(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg,
			   const struct weft_arrival *arrival)
{
	const struct weft_rts *rts = &arrival->rts;

	if (!msg->rndv) {
		msg->length = rts->length;
		return attach(unexpected, msg, arrival->payload, rts->length);
	}
	msg->rts_length = rts->length;
	return !(msg->flags & WEFT_READABLE) ||
	       attach(unexpected, msg,
		      &(struct remote_buffer){ rts->length, rts->iova, rts->rkey, rts->epoch },
		      sizeof(struct remote_buffer));
}

static struct weft_sender *new_sender(struct weft_unexpected_queue *unexpected,
				      struct weft_peer *peer)
{
	struct weft_sender *sender =
		weft_peer_activate(peer) ? weft_pool_get(&unexpected->senders) : NULL;

	if (!sender)
		return NULL;
	sender->ep = peer->ep;
	weft_list_add_tail(&peer->ep->senders, &sender->node);
	sender->peer = peer;
	sender->aliased = unlikely(peer->ep->rxq->aliases.count) ? weft_aliases_hold(peer) : NULL;
	sender->source = peer->channel.name_id;
	sender->name = *(peer->ep->peer_name ?: &peer->channel.name);
	sender->link = weft_channel_link(&peer->channel);
	sender->messages = 0;
	peer->active->msg.sender = sender;
	return sender;
}

static void answer_fence(struct weft_peer *peer, uint32_t id)
{
	/* An endpoint that closes drops its messages, and matches none. */
	if (!peer->ep->closing)
		weft_reply(peer, id, 0, WEFT_OK, 0, NULL, 0);
}

static void release_sender(struct weft_unexpected_queue *unexpected, struct weft_sender *sender)
{
	struct weft_peer *peer = sender->peer;

	if (sender->messages)
		return;
	if (peer && peer->active->msg.fenced_sender == sender) {
		peer->active->msg.fenced_sender = NULL;
		answer_fence(peer, sender->fence_id);
	} else if (peer) {
		peer->active->msg.sender = NULL;
	}
	if (unlikely(sender->aliased))
		weft_aliases_release(sender->ep->rxq, sender->aliased);
	weft_list_remove(&sender->node);
	weft_pool_put(&unexpected->senders, sender);
}

/* Its payload is here from now on, or no longer. */
static void count_payload(struct weft_worker *worker, const struct weft_unexpected *msg,
			  int64_t sign)
{
	if (msg->charged)
		worker->msg.budget -= sign * weft_credit_cost(msg->length);
	weft_stats_add(&worker->stats, WEFT_STAT_unexpected_bytes, sign * msg->length);
}

bool weft_unexpected_add(struct weft_unexpected_queue *unexpected,
			 const struct weft_arrival *arrival)
{
	const struct weft_eager *eager = &arrival->rts.eager;
	struct weft_peer *peer = arrival->peer;
	struct weft_sender *sender = peer->active->msg.sender ?: new_sender(unexpected, peer);
	struct weft_unexpected *msg = sender ? weft_pool_get(&unexpected->records) : NULL;
	bool rndv = weft_arrival_is_rts(arrival);

	if (msg)
		*msg = (struct weft_unexpected){ .record = { .tag = eager->tag,
							     .index = msg->record.index,
							     .sender = sender->index },
						 .id = eager->hdr.id,
						 .flags = eager->hdr.flags,
						 .rndv = rndv,
						 .charged = !rndv,
						 .data = eager->data };
	if (unlikely(!msg || !attach_arrival(unexpected, msg, arrival))) {
		if (msg)
			weft_pool_put(&unexpected->records, msg);
		if (sender)
			release_sender(unexpected, sender);
		return false;
	}
	/* Maps that lack one are filled again when they are needed. */
	if (unexpected->lists_offers && list_offer(unexpected, msg))
		unexpected->lists_offers = false;
	sender->messages++;
	weft_unmatched_add(kind_of(unexpected, msg), &msg->record);
	count_payload(weft_worker_of(peer), msg, 1);
	weft_count(weft_peer_stats(peer), unexpected);
	return true;
}

void weft_unexpected_view(const struct weft_unexpected_queue *unexpected,
			  const struct weft_unexpected *msg, struct weft_arrival *arrival)
{
	const struct weft_sender *sender = sender_of(unexpected, msg);
	const void *body = msg->outside ? msg->more : msg->bytes;
	const struct remote_buffer *remote_buffer = body;

	*arrival = (struct weft_arrival){
		.ep = sender->ep,
		.peer = msg->orphaned ? NULL : sender->peer,
		.name = &sender->name,
		.source = sender->source,
		.rts = { .eager = { .hdr = { .type = msg->rndv ? WEFT_TYPE_RTS : WEFT_OP_SEND,
					     .flags = msg->flags,
					     .id = msg->id },
				    .tag = msg->record.tag,
				    .data = msg->data },
			 .length = msg->rndv ? msg->rts_length : msg->length },
		.payload = body,
	};
	if (msg->rndv && msg->outside) {
		arrival->rts.length = remote_buffer->length;
		arrival->rts.iova = remote_buffer->iova;
		arrival->rts.rkey = remote_buffer->rkey;
		arrival->rts.epoch = remote_buffer->epoch;
	}
}

bool weft_unexpected_claim(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg,
			   uint64_t key)
{
	if (weft_map_put(&unexpected->claimed, key, msg))
		return false;
	weft_unmatched_remove(kind_of(unexpected, msg), &msg->record);
	msg->claimed = true;
	return true;
}

void weft_unexpected_free(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg)
{
	struct weft_sender *sender = sender_of(unexpected, msg);

	if (!msg->claimed)
		weft_unmatched_remove(kind_of(unexpected, msg), &msg->record);
	if (msg->rndv)
		forget_offer(unexpected, msg);
	count_payload(sender->ep->worker, msg, -1);
	detach(unexpected, msg);
	weft_pool_put(&unexpected->records, msg);
	sender->messages--;
	release_sender(unexpected, sender);
}

static void drop_claimed(struct weft_unexpected_queue *unexpected, const struct weft_ep_state *ep)
{
	struct weft_map_slot *slot;
	size_t index = 0;

	/* A removal may move another entry into the slot, so that one is looked at again. */
	while ((slot = weft_map_scan(&unexpected->claimed, index))) {
		index = (size_t)(slot - unexpected->claimed.slots);
		if (sender_of(unexpected, slot->value)->ep == ep)
			weft_unexpected_free(unexpected,
					     weft_map_remove(&unexpected->claimed, slot->key));
		else
			index++;
	}
}

static void rename_sender(struct weft_sender *sender, const struct weft_aliased *aliased,
			  const struct weft_name *name)
{
	if (sender->aliased != aliased)
		return;
	sender->name = *name;
	sender->source = weft_name_id(name);
}

void weft_unexpected_rename(struct weft_unexpected_queue *unexpected,
			    const struct weft_aliased *aliased, const struct weft_name *name)
{
	struct weft_map_slot *slot;
	struct weft_record *record;

	for (size_t i = 0; i < ARRAY_SIZE(unexpected->unmatched); i++) {
		weft_unmatched_unindex(&unexpected->unmatched[i]);
		weft_unmatched_for_each(record, &unexpected->unmatched[i])
			rename_sender(sender_of(unexpected, message_of(record)), aliased, name);
	}
	weft_map_for_each(slot, &unexpected->claimed)
		rename_sender(sender_of(unexpected, slot->value), aliased, name);
}

/* The oldest messages need no index, and are all of them unless the queue is shared. */
void weft_unexpected_drop_ep(struct weft_unexpected_queue *unexpected, struct weft_ep_state *ep)
{
	struct weft_unmatched *kind,
		*end = unexpected->unmatched + ARRAY_SIZE(unexpected->unmatched);
	struct weft_sender *sender, *next;
	struct weft_unexpected *msg;

	for (kind = unexpected->unmatched; kind < end; kind++) {
		while ((msg = weft_pool_at(&unexpected->records, kind->oldest)) &&
		       sender_of(unexpected, msg)->ep == ep)
			weft_unexpected_free(unexpected, msg);
	}
	for (kind = unexpected->unmatched; kind < end; kind++) {
		weft_list_for_each_safe(sender, next, &ep->senders, node) {
			uint32_t index = sender->index;

			while ((msg = message_of(weft_unmatched_of_sender(kind, index))))
				weft_unexpected_free(unexpected, msg);
		}
	}
	if (!weft_list_empty(&ep->senders))
		drop_claimed(unexpected, ep);
}

/* Few senders ever ask about their rendezvous sends, so these are listed only once one has. */
static int list_offers(struct weft_unexpected_queue *unexpected)
{
	struct weft_map_slot *slot;
	struct weft_record *record;
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(unexpected->unmatched); i++) {
		weft_unmatched_for_each(record, &unexpected->unmatched[i])
			err = err ?: list_offer(unexpected, message_of(record));
	}
	weft_map_for_each(slot, &unexpected->claimed)
		err = err ?: list_offer(unexpected, slot->value);
	unexpected->lists_offers = !err;
	return err;
}

struct weft_unexpected *weft_unexpected_find_rts(struct weft_peer *peer, uint32_t id)
{
	struct weft_unexpected_queue *unexpected = &peer->ep->rxq->unexpected;

	if (!peer->active->msg.sender && !peer->active->msg.fenced_sender)
		return NULL;
	if (!unexpected->lists_offers && list_offers(unexpected)) {
		weft_peer_out_of_memory(peer);
		return NULL;
	}
	return weft_map_get(&peer->active->msg.rts_by_id, offer_key(unexpected, id));
}

uint64_t weft_unexpected_rts_length(const struct weft_unexpected *msg)
{
	return msg->outside ? ((const struct remote_buffer *)msg->more)->length : msg->rts_length;
}

bool weft_unexpected_fill(struct weft_peer *peer, struct weft_unexpected *msg, const void *payload,
			  size_t length, bool charged)
{
	struct weft_unexpected_queue *unexpected = &peer->ep->rxq->unexpected;
	struct weft_unexpected former = *msg;

	if (!attach(unexpected, msg, payload, length))
		return false;
	detach(unexpected, &former);
	forget_offer(unexpected, msg);
	msg->charged = charged;
	msg->rndv = false;
	msg->flags &= WEFT_IS_TAGGED | WEFT_HAS_DATA;
	msg->length = length;
	count_payload(weft_worker_of(peer), msg, 1);
	return true;
}

void weft_unexpected_orphan(struct weft_peer *peer, struct weft_unexpected *msg)
{
	forget_offer(&peer->ep->rxq->unexpected, msg);
	msg->orphaned = true;
}

/* A fenced send starts only when the one before has ended. Later messages get a new sender. */
void weft_unexpected_fence(struct weft_peer *peer, uint32_t id)
{
	struct weft_sender *sender = peer->active->msg.sender;

	if (peer->active->msg.fenced_sender) {
		weft_peer_reject(peer);
	} else if (sender) {
		sender->fence_id = id;
		peer->active->msg.fenced_sender = sender;
		peer->active->msg.sender = NULL;
	} else {
		answer_fence(peer, id);
	}
}

void weft_unexpected_forget_peer(struct weft_peer *peer)
{
	struct weft_peer_active *active = peer->active;

	if (!active->msg.sender && !active->msg.fenced_sender)
		return;
	if (active->msg.sender)
		active->msg.sender->peer = NULL;
	if (active->msg.fenced_sender)
		active->msg.fenced_sender->peer = NULL;
	active->msg.sender = active->msg.fenced_sender = NULL;
	weft_map_clear(&active->msg.rts_by_id);
}
