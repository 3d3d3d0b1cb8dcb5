#include <weft/base/alloc.h>
#include "aliases.h"
#include "allowance.h"
#include "receive.h"
#include "reply.h"

#define NONE UINT32_MAX

/* So few are found sooner than they are indexed. */
enum {
	SCANNED_MAX = 16
};

/* Where the payload of a readable offer is. */
struct whereabouts {
	uint64_t length, iova;
	uint32_t rkey;
};

_Static_assert(sizeof(struct weft_kept) == WEFT_RECORD_SIZE, "allowances are charged for this");
_Static_assert(WEFT_PAYLOAD_MAX + WEFT_HEAD_MAX < 1 << 19, "a record holds any eager length");

static struct weft_kept *record_at(const struct weft_store *store, uint32_t index)
{
	return weft_pool_at(&store->records, index);
}

static struct weft_sender *sender_of(const struct weft_store *store, const struct weft_kept *kept)
{
	return weft_pool_at(&store->senders, kept->sender);
}

static struct weft_unmatched *kind_of(struct weft_store *store, const struct weft_kept *kept)
{
	return &store->unmatched[!!(kept->flags & WEFT_IS_TAGGED)];
}

void weft_store_init(struct weft_store *store)
{
	*store = (struct weft_store){ .unmatched = { { .oldest = NONE }, { .oldest = NONE } } };
	weft_pool_init(&store->records, sizeof(struct weft_kept),
		       offsetof(struct weft_kept, index));
	weft_pool_init(&store->bodies, WEFT_RECORD_SIZE, WEFT_POOL_NO_INDEX);
	weft_pool_init(&store->senders, sizeof(struct weft_sender),
		       offsetof(struct weft_sender, index));
}

void weft_store_fini(struct weft_store *store)
{
	weft_map_clear(&store->claimed);
	weft_pool_fini(&store->records);
	weft_pool_fini(&store->bodies);
	weft_pool_fini(&store->senders);
}

static void ring_add(struct weft_store *store, uint32_t *oldest, struct weft_kept *kept,
		     enum weft_ring ring)
{
	struct weft_kept *first = *oldest == NONE ? kept : record_at(store, *oldest);
	uint32_t last = first == kept ? kept->index : first->rings[ring].prev;

	kept->rings[ring].next = *oldest = first->index;
	kept->rings[ring].prev = last;
	record_at(store, last)->rings[ring].next = kept->index;
	first->rings[ring].prev = kept->index;
}

static void ring_remove(struct weft_store *store, uint32_t *oldest, const struct weft_kept *kept,
			enum weft_ring ring)
{
	uint32_t next = kept->rings[ring].next, prev = kept->rings[ring].prev;

	record_at(store, next)->rings[ring].prev = prev;
	record_at(store, prev)->rings[ring].next = next;
	if (*oldest == kept->index)
		*oldest = next == kept->index ? NONE : next;
}

static struct weft_kept *ring_next(const struct weft_store *store, uint32_t oldest,
				   const struct weft_kept *kept, enum weft_ring ring)
{
	return kept->rings[ring].next == oldest ? NULL : record_at(store, kept->rings[ring].next);
}

/* NONE is outside every pool. */
#define for_each_in_ring(kept, store, oldest, ring)     \
	for ((kept) = record_at(store, oldest); (kept); \
	     (kept) = ring_next(store, oldest, kept, ring))

static uint32_t *bucket_of(const struct weft_unmatched *kind, enum weft_ring ring, uint64_t source,
			   uint64_t tag)
{
	uint64_t key = ring == WEFT_BY_SENDER ? weft_hash(source) + tag : tag;

	return &kind->buckets[(size_t)ring * kind->bucket_count +
			      (weft_hash(key) & (kind->bucket_count - 1))];
}

static void index_record(struct weft_store *store, struct weft_kept *kept)
{
	uint64_t source = sender_of(store, kept)->source;

	for (enum weft_ring ring = 0; ring < WEFT_BY_AGE; ring++)
		ring_add(store, bucket_of(kind_of(store, kept), ring, source, kept->tag), kept,
			 ring);
}

static void drop_index(struct weft_unmatched *kind)
{
	free(kind->buckets);
	kind->buckets = NULL;
}

/* Without memory, searches take longer. */
static void make_index(struct weft_store *store, struct weft_unmatched *kind)
{
	struct weft_kept *kept;
	size_t size;

	kind->bucket_count = 1U << (32 - __builtin_clz(kind->count - 1));
	size = (size_t)WEFT_BY_AGE * kind->bucket_count * sizeof(*kind->buckets);
	kind->buckets = weft_alloc_lines(size);
	if (!kind->buckets)
		return;
	memset(kind->buckets, 0xff, size);
	for_each_in_ring(kept, store, kind->oldest, WEFT_BY_AGE) index_record(store, kept);
}

static void enlist(struct weft_store *store, struct weft_kept *kept)
{
	struct weft_unmatched *kind = kind_of(store, kept);

	ring_add(store, &kind->oldest, kept, WEFT_BY_AGE);
	kind->count++;
	if (kind->buckets && kind->count > 2 * kind->bucket_count)
		drop_index(kind);
	if (kind->buckets)
		index_record(store, kept);
}

static void delist(struct weft_store *store, struct weft_kept *kept)
{
	struct weft_unmatched *kind = kind_of(store, kept);

	ring_remove(store, &kind->oldest, kept, WEFT_BY_AGE);
	if (!--kind->count && kind->buckets)
		drop_index(kind);
	for (enum weft_ring ring = 0; kind->buckets && ring < WEFT_BY_AGE; ring++)
		ring_remove(store, bucket_of(kind, ring, sender_of(store, kept)->source, kept->tag),
			    kept, ring);
}

static bool fits(const struct weft_store *store, const struct weft_kept *kept, uint64_t source,
		 uint64_t tag, uint64_t ignore)
{
	return !((kept->tag ^ tag) & ~ignore) &&
	       (!source || source == sender_of(store, kept)->source);
}

struct weft_kept *weft_store_search(struct weft_store *store, bool tagged, uint64_t source,
				    uint64_t tag, uint64_t ignore)
{
	struct weft_unmatched *kind = &store->unmatched[tagged];
	struct weft_kept *kept = record_at(store, kind->oldest);
	enum weft_ring ring = WEFT_BY_AGE;
	uint32_t oldest = kind->oldest;

	if (!kept || fits(store, kept, source, tag, ignore))
		return kept;
	if (!ignore && !kind->buckets && kind->count > SCANNED_MAX)
		make_index(store, kind);
	if (!ignore && kind->buckets) {
		ring = source ? WEFT_BY_SENDER : WEFT_BY_TAG;
		oldest = *bucket_of(kind, ring, source, tag);
	}
	for_each_in_ring(kept, store, oldest, ring)
	{
		if (fits(store, kept, source, tag, ignore))
			break;
	}
	return kept;
}

/* Puts a copy into the record, or beside it. False when memory has run out. */
static bool attach(struct weft_store *store, struct weft_kept *kept, const void *bytes,
		   size_t length)
{
	void *copy = kept->bytes;

	if (length > sizeof(kept->bytes)) {
		copy = length > WEFT_RECORD_SIZE ? weft_malloc(length) :
						   weft_pool_get(&store->bodies);
		if (!copy)
			return false;
		kept->more = copy;
		kept->outside = true;
	}
	memcpy(copy, bytes, length);
	return true;
}

static void detach(struct weft_store *store, struct weft_kept *kept)
{
	if (kept->outside && kept->length > WEFT_RECORD_SIZE)
		free(kept->more);
	else if (kept->outside)
		weft_pool_put(&store->bodies, kept->more);
}

static bool attach_arrival(struct weft_store *store, struct weft_kept *kept,
			   const struct weft_arrival *arrival)
{
	const struct weft_offer *offer = &arrival->offer;

	if (!kept->offered) {
		kept->length = offer->length;
		return attach(store, kept, arrival->payload, offer->length);
	}
	kept->offer_length = offer->length;
	return !(kept->flags & WEFT_READABLE) ||
	       attach(store, kept, &(struct whereabouts){ offer->length, offer->iova, offer->rkey },
		      sizeof(struct whereabouts));
}

static struct weft_sender *new_sender(struct weft_store *store, struct weft_peer *peer)
{
	struct weft_sender *sender = weft_peer_engage(peer) ? weft_pool_get(&store->senders) : NULL;

	if (!sender)
		return NULL;
	sender->port = peer->port;
	sender->peer = peer;
	sender->source = peer->channel.name_id;
	sender->name = *(peer->port->peer_name ?: &peer->channel.name);
	sender->link = peer->channel.conn->ops->kind;
	sender->messages = 0;
	peer->busy->sender = sender;
	return sender;
}

static void answer_fence(struct weft_peer *peer, uint32_t id)
{
	/* A port that closes drops its messages, and matches none. */
	if (!peer->port->muted)
		weft_reply(peer, id, 0, WEFT_OK, 0, NULL, 0);
}

static void release_sender(struct weft_store *store, struct weft_sender *sender)
{
	struct weft_peer *peer = sender->peer;

	if (sender->messages)
		return;
	if (peer && peer->busy->fenced_sender == sender) {
		peer->busy->fenced_sender = NULL;
		answer_fence(peer, sender->fence_id);
	} else if (peer) {
		peer->busy->sender = NULL;
	} else if (sender->aliased) {
		weft_aliases_release(sender->port->inbox, sender->aliased);
	}
	weft_pool_put(&store->senders, sender);
}

/* Its payload is here from now on, or no longer. */
static void count_payload(struct weft_transport *transport, const struct weft_kept *kept,
			  int64_t sign)
{
	if (kept->charged)
		transport->budget -= sign * weft_allowance_cost(kept->length);
	weft_stats_add(&transport->stats, WEFT_STAT_unexpected_bytes, sign * kept->length);
}

bool weft_store_keep(struct weft_store *store, const struct weft_arrival *arrival)
{
	const struct weft_eager *eager = &arrival->offer.eager;
	struct weft_peer *peer = arrival->peer;
	struct weft_sender *sender = peer->busy->sender ?: new_sender(store, peer);
	struct weft_kept *kept = sender ? weft_pool_get(&store->records) : NULL;
	bool offered = weft_arrival_is_offer(arrival);

	if (kept)
		*kept = (struct weft_kept){ .index = kept->index,
					    .sender = sender->index,
					    .id = eager->head.id,
					    .flags = eager->head.flags,
					    .offered = offered,
					    .charged = !offered,
					    .tag = eager->tag,
					    .data = eager->data };
	if (unlikely(!kept || !attach_arrival(store, kept, arrival))) {
		if (kept)
			weft_pool_put(&store->records, kept);
		if (sender)
			release_sender(store, sender);
		return false;
	}
	/* A map that lacks one is made again when it is needed. */
	if (offered && peer->busy->kept_offers.count &&
	    weft_map_put_dense(&peer->busy->kept_offers, kept->id, kept))
		weft_map_clear(&peer->busy->kept_offers);
	sender->messages++;
	store->count++;
	enlist(store, kept);
	count_payload(peer->transport, kept, 1);
	weft_count(&peer->transport->stats, unexpected);
	return true;
}

void weft_kept_view(const struct weft_store *store, const struct weft_kept *kept,
		    struct weft_arrival *arrival)
{
	const struct weft_sender *sender = sender_of(store, kept);
	const void *body = kept->outside ? kept->more : kept->bytes;
	const struct whereabouts *whereabouts = body;

	*arrival = (struct weft_arrival){
		.port = sender->port,
		.peer = kept->orphaned ? NULL : sender->peer,
		.name = &sender->name,
		.source = sender->source,
		.offer = { .eager = { .head = { .type = kept->offered ? WEFT_TYPE_OFFER : WEFT_SEND,
						.flags = kept->flags,
						.id = kept->id },
				      .tag = kept->tag,
				      .data = kept->data },
			   .length = kept->offered ? kept->offer_length : kept->length },
		.payload = body,
	};
	if (kept->offered && kept->outside) {
		arrival->offer.length = whereabouts->length;
		arrival->offer.iova = whereabouts->iova;
		arrival->offer.rkey = whereabouts->rkey;
	}
}

bool weft_kept_claim(struct weft_store *store, struct weft_kept *kept, uint64_t key)
{
	if (weft_map_put(&store->claimed, key, kept))
		return false;
	delist(store, kept);
	kept->claimed = true;
	return true;
}

static void forget_offer(struct weft_peer *peer, const struct weft_kept *kept)
{
	if (peer && weft_map_get(&peer->busy->kept_offers, kept->id) == kept)
		weft_map_remove(&peer->busy->kept_offers, kept->id);
}

void weft_kept_free(struct weft_store *store, struct weft_kept *kept)
{
	struct weft_sender *sender = sender_of(store, kept);

	if (!kept->claimed)
		delist(store, kept);
	if (kept->offered)
		forget_offer(sender->peer, kept);
	count_payload(sender->port->transport, kept, -1);
	detach(store, kept);
	weft_pool_put(&store->records, kept);
	store->count--;
	sender->messages--;
	release_sender(store, sender);
}

static void drop_claimed(struct weft_store *store, const struct weft_port *port)
{
	struct weft_map_slot *slot;
	size_t index = 0;

	/* A removal may move another entry into the slot, so that one is looked at again. */
	while ((slot = weft_map_scan(&store->claimed, index))) {
		index = (size_t)(slot - store->claimed.slots);
		if (sender_of(store, slot->value)->port == port)
			weft_kept_free(store, weft_map_remove(&store->claimed, slot->key));
		else
			index++;
	}
}

void weft_store_drop_port(struct weft_store *store, const struct weft_port *port)
{
	for (size_t i = 0; i < ARRAY_SIZE(store->unmatched); i++) {
		uint32_t next = store->unmatched[i].oldest;

		for (uint32_t left = store->unmatched[i].count; left; left--) {
			struct weft_kept *kept = record_at(store, next);

			next = kept->rings[WEFT_BY_AGE].next;
			if (sender_of(store, kept)->port == port)
				weft_kept_free(store, kept);
		}
	}
	drop_claimed(store, port);
}

static int list_offer(struct weft_store *store, struct weft_peer *peer, struct weft_kept *kept)
{
	if (!kept->offered || kept->orphaned || sender_of(store, kept)->peer != peer)
		return 0;
	return weft_map_put_dense(&peer->busy->kept_offers, kept->id, kept);
}

/* Few senders ever ask about their offers, so these are listed only then. */
static int list_offers(struct weft_store *store, struct weft_peer *peer)
{
	struct weft_map_slot *slot;
	struct weft_kept *kept;
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(store->unmatched); i++) {
		for_each_in_ring(kept, store, store->unmatched[i].oldest, WEFT_BY_AGE) err =
			err ?: list_offer(store, peer, kept);
	}
	weft_map_for_each(slot, &store->claimed)
		err = err ?: list_offer(store, peer, slot->value);
	return err;
}

struct weft_kept *weft_kept_offer(struct weft_peer *peer, uint32_t id)
{
	if (!peer->busy->sender && !peer->busy->fenced_sender)
		return NULL;
	if (!peer->busy->kept_offers.count && list_offers(&peer->port->inbox->store, peer)) {
		weft_peer_out_of_memory(peer);
		return NULL;
	}
	return weft_map_get(&peer->busy->kept_offers, id);
}

bool weft_kept_fill(struct weft_peer *peer, struct weft_kept *kept, const void *payload,
		    size_t length)
{
	if (!attach(&peer->port->inbox->store, kept, payload, length))
		return false;
	forget_offer(peer, kept);
	kept->offered = false;
	kept->flags &= WEFT_IS_TAGGED | WEFT_HAS_DATA;
	kept->length = length;
	count_payload(peer->transport, kept, 1);
	return true;
}

void weft_kept_orphan(struct weft_peer *peer, struct weft_kept *kept)
{
	forget_offer(peer, kept);
	kept->orphaned = true;
}

/* A fenced send starts only when the one before has ended. Later messages get a new sender. */
void weft_kept_fence(struct weft_peer *peer, uint32_t id)
{
	struct weft_sender *sender = peer->busy->sender;

	if (peer->busy->fenced_sender) {
		weft_peer_reject(peer);
	} else if (sender) {
		sender->fence_id = id;
		peer->busy->fenced_sender = sender;
		peer->busy->sender = NULL;
	} else {
		answer_fence(peer, id);
	}
}

static void outlive_peer(struct weft_sender *sender)
{
	if (!sender)
		return;
	sender->aliased = weft_aliases_hold(sender->peer);
	sender->peer = NULL;
}

void weft_kept_forget_peer(struct weft_peer *peer)
{
	struct weft_busy *busy = peer->busy;

	if (!busy->sender && !busy->fenced_sender)
		return;
	outlive_peer(busy->sender);
	outlive_peer(busy->fenced_sender);
	busy->sender = busy->fenced_sender = NULL;
	weft_map_clear(&busy->kept_offers);
}
