/* Checking packets from the network, putting them in order, and finding the messages in them. */
#include <weft/base/iov.h>
#include "traffic.h"

/* A peer shares in the capacity for this long after its last data. */
#define SENDER_TIME (4 * WEFT_MILLISECOND)

enum {
	/* By then the sender may take a gap for a loss, so the gap is reported once more. */
	PACKETS_PAST_GAP = 3
};

static void drop_held(struct ud_engine *engine, struct ud_incoming *in, struct ud_packet *packet)
{
	weft_list_remove(&packet->node);
	in->held_count--;
	engine->held--;
	ud_stock_put(&engine->packets, packet);
}

void weft_ud_drop_incoming(struct ud_engine *engine, struct ud_incoming *in)
{
	struct ud_packet *packet, *next;

	weft_list_for_each_safe(packet, next, &in->held, node)
		drop_held(engine, in, packet);
	if (in->message)
		ud_stock_put(&engine->messages, in->message);
	engine->senders -= in->sender_until != WEFT_NEVER;
}

/* These two return how many bytes they took. */
static inline size_t continue_message(struct ud_engine *engine, struct ud_flow *flow,
				      const char *bytes, size_t length)
{
	struct ud_incoming *in = &flow->traffic->in;
	size_t missing = weft_align_up(in->length, 8) - in->filled;
	size_t part = weft_min(length, missing);

	weft_copy(in->message + in->filled, bytes, part);
	in->filled += part;
	if (part == missing) {
		engine->events->deliver(flow, in->message, in->length);
		ud_stock_put(&engine->messages, in->message);
		in->message = NULL;
	}
	return part;
}

static inline size_t begin_message(struct ud_engine *engine, struct ud_flow *flow,
				   const char *bytes, size_t length)
{
	const struct ud_record *record = (const void *)bytes;
	size_t size = sizeof(*record) + weft_align_up(record->length, 8);
	struct ud_incoming *in = &flow->traffic->in;

	if (unlikely(record->length > UD_MESSAGE_MAX || record->zero)) {
		weft_ud_end(engine, flow, UD_GARBLED);
		return length;
	}
	if (size <= length) {
		engine->events->deliver(flow, record + 1, record->length);
		return size;
	}
	in->message = ud_stock_get(&engine->messages);
	if (unlikely(!in->message)) {
		weft_ud_end(engine, flow, UD_NO_MEMORY);
		return length;
	}
	in->length = record->length;
	in->filled = 0;
	return sizeof(*record);
}

/* The length is a multiple of 8, so a record's header is never cut. */
static inline void consume(struct ud_engine *engine, struct ud_flow *flow, const char *bytes,
			   size_t length)
{
	while (length) {
		size_t taken = flow->traffic->in.message ?
				       continue_message(engine, flow, bytes, length) :
				       begin_message(engine, flow, bytes, length);

		bytes += taken;
		length -= taken;
	}
	flow->expected += flow->state != UD_ENDED;
}

static inline uint64_t *word_of(struct ud_traffic *traffic, uint32_t sequence)
{
	return &traffic->present[sequence / UD_WORD_BITS % UD_REPORT_WORDS];
}

static inline uint64_t bit_of(uint32_t sequence)
{
	return UINT64_C(1) << sequence % UD_WORD_BITS;
}

static void consume_held(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_packet *packet, *next;

	weft_list_for_each_safe(packet, next, &traffic->in.held, node) {
		if (packet->sequence != flow->expected || flow->state == UD_ENDED)
			break;
		*word_of(traffic, packet->sequence) &= ~bit_of(packet->sequence);
		consume(engine, flow, packet->bytes, packet->length);
		drop_held(engine, &traffic->in, packet);
	}
	ud_owe(engine, traffic, UD_OWES_ACK);
}

/* The packet that is due needs no budget, so dropping the others only slows their flows. */
static bool may_hold(const struct ud_engine *engine, const struct ud_incoming *in)
{
	return engine->held < engine->budget ||
	       in->held_count < engine->budget / engine->agenda.count;
}

static inline uint32_t sequence_at(struct weft_list *node)
{
	return weft_container(node, struct ud_packet, node)->sequence;
}

static void hold(struct ud_engine *engine, struct ud_flow *flow, uint32_t sequence,
		 const char *bytes, size_t length)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_incoming *in = &traffic->in;
	uint32_t last = in->held_count ? sequence_at(in->held.prev) : flow->expected;
	struct ud_packet *packet = may_hold(engine, in) ? ud_stock_get(&engine->packets) : NULL;
	struct weft_list *later = &in->held;

	in->since_gap = in->held_count && sequence == last + 1 ? in->since_gap + 1 : 1;
	if (in->since_gap == 1 || in->since_gap == PACKETS_PAST_GAP)
		ud_owe(engine, traffic, UD_OWES_ACK);
	if (!packet)
		return;

	packet->sequence = sequence;
	packet->length = (uint16_t)length;
	memcpy(packet->bytes, bytes, length);
	if (!in->held_count) {
		memset(traffic->present, 0, sizeof(traffic->present));
	} else if (ud_before(sequence, last)) {
		for (later = later->next; ud_before(sequence_at(later), sequence);)
			later = later->next;
	}
	weft_list_add_tail(later, &packet->node);
	*word_of(traffic, sequence) |= bit_of(sequence);
	in->held_count++;
	engine->held++;
}

static inline void take_data(struct ud_engine *engine, struct ud_flow *flow,
			     const struct ud_header *header, const char *bytes, size_t length)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_incoming *in = &traffic->in;
	uint32_t sequence = header->sequence;

	flow->used = true;
	if (ud_before(flow->echo, header->serial))
		flow->echo = header->serial;
	engine->senders += in->sender_until == WEFT_NEVER;
	in->sender_until = engine->now + SENDER_TIME;
	ud_set_timer(engine, traffic, &in->ack_due, engine->now + UD_ACK_DELAY);
	if (header->flags & UD_ASKS)
		ud_owe(engine, traffic, UD_OWES_ACK);

	if (likely(sequence == flow->expected)) {
		consume(engine, flow, bytes, length);
		if (unlikely(in->held_count))
			consume_held(engine, flow);
	} else if (ud_before(sequence, flow->expected) ||
		   (in->held_count && *word_of(traffic, sequence) & bit_of(sequence))) {
		weft_count(engine->stats, datagrams_duplicate);
	} else {
		hold(engine, flow, sequence, bytes, length);
	}
}

static void take_control(struct ud_engine *engine, struct ud_flow *flow, enum ud_kind kind,
			 bool full)
{
	struct ud_traffic *traffic = flow->traffic;

	if (kind == UD_PROBE) {
		ud_owe(engine, traffic, full ? UD_OWES_FULL_ECHO : UD_OWES_ECHO);
	} else if (kind == UD_ECHO) {
		traffic->passage =
			weft_max(traffic->passage, full ? WEFT_PASSED_ALL : WEFT_PASSED_SMALL);
	} else if (kind == UD_FAREWELL) {
		traffic->parting = UD_WAS_LEFT;
		weft_ud_end(engine, flow, UD_CLOSED);
	} else if (kind == UD_FAREWELL_SEEN && traffic->parting == UD_LEAVING) {
		traffic->parting = UD_LEFT;
		flow->state = UD_ENDED;
	}
}

static inline bool is_sound(const struct ud_flow *flow, const struct ud_header *header,
			    size_t length)
{
	size_t body = length - sizeof(*header), report = header->words * sizeof(uint64_t);
	uint32_t sent = flow->traffic ? flow->traffic->out.sent : flow->next;

	if (length > flow->mtu || length % 8 || header->kind >= UD_KINDS ||
	    header->flags & ~(UD_ASKS | UD_REPORTS) || header->words > UD_REPORT_WORDS ||
	    report > body || !header->room || header->room > UD_WINDOW)
		return false;
	/* It cannot have seen what was never sent. */
	if (sent - header->expected > INT32_MAX || flow->serial - header->echo > INT32_MAX)
		return false;
	if (header->kind != UD_DATA)
		return true;
	return body > report &&
	       (ud_before(header->sequence, flow->expected) ||
		header->sequence - ud_report_base(flow->expected) < ud_window(flow->mtu));
}

static inline struct ud_flow *authenticate(struct ud_engine *engine, const struct ud_header *header,
					   size_t length)
{
	struct ud_flow *flow =
		length >= sizeof(*header) ? engine->events->find(engine, header->slot) : NULL;

	if (!flow || flow->incarnation != header->incarnation ||
	    (flow->state != UD_JOINED && flow->state != UD_STARTED))
		return NULL;
	return is_sound(flow, header, length) ? flow : NULL;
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
	if (unlikely(!ud_traffic(engine, flow)))
		return NULL;

	/* While packets are owed an acknowledgement, hearing other things is no comfort. */
	news = weft_ud_take_report(engine, flow, header);
	if (flow->state == UD_STARTED && (news || ud_all_acknowledged(flow))) {
		ud_end_silence(engine, flow->traffic);
		if (news)
			ud_retry_later(engine, flow);
	}

	start = sizeof(*header) + header->words * sizeof(uint64_t);
	if (likely(header->kind == UD_DATA))
		take_data(engine, flow, header, (const char *)packet + start, length - start);
	else
		take_control(engine, flow, header->kind, length == flow->mtu);
	return news || (header->kind == UD_ECHO && flow->state == UD_STARTED) ? flow : NULL;
}
