#include <weft/base/iov.h>
#include "congestion.h"
#include "flow_impl.h"
#include "receive.h"

/* A peer shares in the capacity for this long after its last data. */
#define SENDER_TIME (4 * WEFT_MILLISECOND)

enum {
	/* By then the sender may take a gap for a loss, so the gap is reported once more. */
	PACKETS_PAST_GAP = 3
};

static void drop_ooo(struct ud_engine *engine, struct ud_rx *rx, struct ud_packet *packet)
{
	weft_list_remove(&packet->node);
	rx->ooo_count--;
	engine->ooo--;
	weft_freelist_put(&engine->packets, packet);
}

void weft_ud_drop_rx(struct ud_engine *engine, struct ud_rx *rx)
{
	struct ud_packet *packet, *next;

	weft_list_for_each_safe(packet, next, &rx->ooo, node)
		drop_ooo(engine, rx, packet);
	if (rx->message)
		weft_freelist_put(&engine->messages, rx->message);
	engine->senders -= rx->sender_until != WEFT_NEVER;
}

/* These two return how many bytes they took. */
static inline size_t continue_message(struct ud_engine *engine, struct ud_flow *flow,
				      const char *bytes, size_t length)
{
	struct ud_rx *rx = &flow->active->rx;
	size_t missing = weft_align_up(rx->length, 8) - rx->filled;
	size_t part = weft_min(length, missing);

	weft_copy(rx->message + rx->filled, bytes, part);
	rx->filled += part;
	if (part == missing) {
		engine->events->deliver(flow, rx->message, rx->length);
		weft_freelist_put(&engine->messages, rx->message);
		rx->message = NULL;
	}
	return part;
}

static inline size_t begin_message(struct ud_engine *engine, struct ud_flow *flow,
				   const char *bytes, size_t length)
{
	const struct ud_record *record = (const void *)bytes;
	size_t size = sizeof(*record) + weft_align_up(record->length, 8);
	struct ud_rx *rx = &flow->active->rx;

	if (unlikely(record->length > UD_MESSAGE_MAX || record->zero)) {
		weft_ud_flow_fail(engine, flow, UD_ERR_PROTOCOL);
		return length;
	}
	if (size <= length) {
		engine->events->deliver(flow, record + 1, record->length);
		return size;
	}
	rx->message = weft_freelist_get(&engine->messages);
	if (unlikely(!rx->message)) {
		weft_ud_flow_fail(engine, flow, UD_ERR_NO_MEMORY);
		return length;
	}
	rx->length = record->length;
	rx->filled = 0;
	return sizeof(*record);
}

/* The length is a multiple of 8, so a record's header is never cut. */
static inline void consume(struct ud_engine *engine, struct ud_flow *flow, const char *bytes,
			   size_t length)
{
	while (length) {
		size_t taken = flow->active->rx.message ?
				       continue_message(engine, flow, bytes, length) :
				       begin_message(engine, flow, bytes, length);

		bytes += taken;
		length -= taken;
	}
	flow->expected += flow->state != UD_ENDED;
}

static inline uint64_t *word_of(struct ud_flow_active *active, uint32_t sequence)
{
	return &active->ooo_bitmap[sequence / UD_WORD_BITS % UD_SACK_WORDS];
}

static inline uint64_t bit_of(uint32_t sequence)
{
	return UINT64_C(1) << sequence % UD_WORD_BITS;
}

static void consume_ooo(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;
	struct ud_packet *packet, *next;

	weft_list_for_each_safe(packet, next, &active->rx.ooo, node) {
		if (packet->sequence != flow->expected || flow->state == UD_ENDED)
			break;
		*word_of(active, packet->sequence) &= ~bit_of(packet->sequence);
		consume(engine, flow, packet->bytes, packet->length);
		drop_ooo(engine, &active->rx, packet);
	}
	ud_set_pending(engine, active, UD_PENDING_ACK);
}

/* The packet that is due needs no budget, so dropping the others only slows their flows. */
static bool may_queue_ooo(const struct ud_engine *engine, const struct ud_rx *rx)
{
	return engine->ooo < engine->budget || rx->ooo_count < engine->budget / engine->heap.count;
}

static inline uint32_t sequence_at(struct weft_list *node)
{
	return weft_container(node, struct ud_packet, node)->sequence;
}

static void queue_ooo(struct ud_engine *engine, struct ud_flow *flow, uint32_t sequence,
		      const char *bytes, size_t length)
{
	struct ud_flow_active *active = flow->active;
	struct ud_rx *rx = &active->rx;
	uint32_t last = rx->ooo_count ? sequence_at(rx->ooo.prev) : flow->expected;
	struct ud_packet *packet =
		may_queue_ooo(engine, rx) ? weft_freelist_get(&engine->packets) : NULL;
	struct weft_list *later = &rx->ooo;

	rx->since_gap = rx->ooo_count && sequence == last + 1 ? rx->since_gap + 1 : 1;
	if (rx->since_gap == 1 || rx->since_gap == PACKETS_PAST_GAP)
		ud_set_pending(engine, active, UD_PENDING_ACK);
	if (!packet)
		return;

	packet->sequence = sequence;
	packet->length = (uint16_t)length;
	memcpy(packet->bytes, bytes, length);
	if (!rx->ooo_count) {
		memset(active->ooo_bitmap, 0, sizeof(active->ooo_bitmap));
	} else if (ud_before(sequence, last)) {
		for (later = later->next; ud_before(sequence_at(later), sequence);)
			later = later->next;
	}
	weft_list_add_tail(later, &packet->node);
	*word_of(active, sequence) |= bit_of(sequence);
	rx->ooo_count++;
	engine->ooo++;
}

static inline void handle_data(struct ud_engine *engine, struct ud_flow *flow,
			       const struct ud_header *header, const char *bytes, size_t length)
{
	struct ud_flow_active *active = flow->active;
	struct ud_rx *rx = &active->rx;
	uint32_t sequence = header->sequence;

	flow->used = true;
	if (ud_before(flow->echo, header->serial))
		flow->echo = header->serial;
	engine->senders += rx->sender_until == WEFT_NEVER;
	rx->sender_until = engine->now + SENDER_TIME;
	ud_set_timer(engine, active, &rx->ack_due, engine->now + UD_ACK_DELAY);
	if (header->flags & UD_ACK_REQ)
		ud_set_pending(engine, active, UD_PENDING_ACK);

	if (likely(sequence == flow->expected)) {
		consume(engine, flow, bytes, length);
		if (unlikely(rx->ooo_count))
			consume_ooo(engine, flow);
	} else if (ud_before(sequence, flow->expected) ||
		   (rx->ooo_count && *word_of(active, sequence) & bit_of(sequence))) {
		weft_count(engine->stats, datagrams_duplicate);
	} else {
		queue_ooo(engine, flow, sequence, bytes, length);
	}
}

static void handle_control(struct ud_engine *engine, struct ud_flow *flow, enum ud_kind kind,
			   bool full)
{
	struct ud_flow_active *active = flow->active;

	if (kind == UD_PROBE) {
		ud_set_pending(engine, active, full ? UD_PENDING_FULL_ECHO : UD_PENDING_ECHO);
	} else if (kind == UD_ECHO) {
		active->probe_result = weft_max(active->probe_result,
						full ? WEFT_PROBE_OK : WEFT_PROBE_SMALL_ONLY);
	} else if (kind == UD_FIN) {
		active->fin_state = UD_FIN_RECEIVED;
		weft_ud_flow_fail(engine, flow, UD_ERR_CLOSED);
	} else if (kind == UD_FIN_ACK && active->fin_state == UD_FIN_WAIT) {
		active->fin_state = UD_FIN_ACKED;
		flow->state = UD_ENDED;
	}
}

static inline bool is_valid(const struct ud_flow *flow, const struct ud_header *header,
			    size_t length)
{
	size_t body = length - sizeof(*header), sack = header->sack_words * sizeof(uint64_t);
	uint32_t sent = flow->active ? flow->active->tx.sent : flow->next;

	if (length > flow->mtu || length % 8 || header->kind >= UD_KINDS ||
	    header->flags & ~(UD_ACK_REQ | UD_SACK) || header->sack_words > UD_SACK_WORDS ||
	    sack > body || !header->rwnd || header->rwnd > UD_WINDOW)
		return false;
	/* It cannot have seen what was never sent. */
	if (sent - header->expected > INT32_MAX || flow->serial - header->echo > INT32_MAX)
		return false;
	if (header->kind != UD_DATA)
		return true;
	return body > sack &&
	       (ud_before(header->sequence, flow->expected) ||
		header->sequence - ud_sack_base(flow->expected) < ud_window(flow->mtu));
}

static inline struct ud_flow *authenticate(struct ud_engine *engine, const struct ud_header *header,
					   size_t length)
{
	struct ud_flow *flow =
		length >= sizeof(*header) ? engine->events->find(engine, header->slot) : NULL;

	if (!flow || flow->incarnation != header->incarnation ||
	    (flow->state != UD_JOINED && flow->state != UD_STARTED))
		return NULL;
	return is_valid(flow, header, length) ? flow : NULL;
}

struct ud_flow *weft_ud_input(struct ud_engine *engine, const void *packet, size_t length)
{
	const struct ud_header *header = packet;
	struct ud_flow *flow = authenticate(engine, header, length);
	size_t start;
	bool news;

	if (unlikely(!flow)) {
		weft_count(engine->stats, datagrams_refused);
		return NULL;
	}
	if (unlikely(!ud_get_active(engine, flow)))
		return NULL;

	/* While packets are owed an acknowledgement, nothing else shows that the path works. */
	news = weft_ud_handle_ack(engine, flow, header);
	if (flow->state == UD_STARTED && (news || ud_all_acknowledged(flow))) {
		ud_reset_backoff(engine, flow->active);
		if (news)
			ud_arm_rto(engine, flow);
	}

	start = sizeof(*header) + header->sack_words * sizeof(uint64_t);
	if (likely(header->kind == UD_DATA))
		handle_data(engine, flow, header, (const char *)packet + start, length - start);
	else
		handle_control(engine, flow, header->kind, length == flow->mtu);
	return news || (header->kind == UD_ECHO && flow->state == UD_STARTED) ? flow : NULL;
}
