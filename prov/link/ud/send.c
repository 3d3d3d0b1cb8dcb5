/* Cutting messages into packets, and putting packets on the wire. */
#include <weft/base/iov.h>
#include "traffic.h"

enum {
	/* Packets that a flow queues ahead of the wire, and that it sends in one turn. */
	TURN = 32,
	/* An acknowledgement is asked for this often in each window, and at least once a turn. */
	ASKS_IN_WINDOW = 4,
};

static inline uint32_t flight_limit(const struct ud_flow *flow)
{
	return (uint32_t)weft_min(flow->congestion_window, flow->room);
}

static inline size_t packet_room(const struct ud_flow *flow)
{
	return flow->mtu - sizeof(struct ud_header);
}

/* Past the budget a flow still gets an equal share, so peers that are stuck starve nobody. */
static inline bool may_queue(const struct ud_engine *engine, const struct ud_flow *flow)
{
	const struct ud_outgoing *out = &flow->traffic->out;

	if (out->unsent_count && (out->unsent_count >= TURN || out->count >= flight_limit(flow)))
		return false;
	return likely(engine->kept < engine->budget) ||
	       out->count <= engine->budget / engine->agenda.count;
}

void weft_ud_forget(struct ud_engine *engine, struct ud_outgoing *out, struct ud_packet *packet)
{
	out->count--;
	out->flying_count -= packet->flying;
	engine->kept--;
	weft_list_remove(&packet->node);
	weft_list_remove(&packet->stage);
	ud_stock_put(&engine->packets, packet);
}

/* Adds empty packets for that many bytes, or none. Returns the first. */
static inline struct ud_packet *extend(struct ud_engine *engine, struct ud_flow *flow, size_t bytes)
{
	struct ud_outgoing *out = &flow->traffic->out;
	struct ud_packet *packet, *first = NULL;
	uint32_t added = 0;

	for (; added * packet_room(flow) < bytes; added++) {
		packet = ud_stock_get(&engine->packets);
		if (unlikely(!packet)) {
			while (added--)
				weft_ud_forget(
					engine, out,
					weft_list_last(&out->unsent, struct ud_packet, stage));
			return NULL;
		}
		*packet = (struct ud_packet){ .sequence = flow->next + added };
		weft_list_add_tail(&out->packets, &packet->node);
		weft_list_add_tail(&out->unsent, &packet->stage);
		out->count++;
		engine->kept++;
		if (!first)
			first = packet;
	}
	flow->next += added;
	out->unsent_count += added;
	return first;
}

/* Returns the packet that took the last byte. */
static inline struct ud_packet *append(struct ud_packet *packet, size_t room, const void *bytes,
				       size_t length)
{
	while (length) {
		size_t part;

		if (packet->length == room)
			packet = weft_container(packet->node.next, struct ud_packet, node);
		part = weft_min(length, room - packet->length);
		weft_copy(packet->bytes + packet->length, bytes, part);
		packet->length += part;
		bytes = (const char *)bytes + part;
		length -= part;
	}
	return packet;
}

bool weft_ud_flow_send(struct ud_engine *engine, struct ud_flow *flow,
		       const struct weft_message *message)
{
	static const char padding[8];
	struct ud_record record = { .length = (uint32_t)(message->head_length + message->length) };
	size_t size = sizeof(record) + weft_align_up(record.length, 8), room = packet_room(flow);
	struct ud_traffic *traffic = flow->state == UD_STARTED ? ud_traffic(engine, flow) : NULL;
	struct ud_packet *packet;
	size_t left;
	bool shares;

	if (unlikely(!traffic))
		return false;
	/* Messages share a packet until it is first sent. */
	shares = traffic->out.unsent_count;
	packet = weft_container(traffic->out.unsent.prev, struct ud_packet, stage);
	left = shares ? room - packet->length : 0;
	if (size > left) {
		bool was_quiet = ud_all_acknowledged(flow);
		struct ud_packet *first =
			may_queue(engine, flow) ? extend(engine, flow, size - left) : NULL;

		if (!first)
			return false;
		if (!shares)
			packet = first;
		if (was_quiet) {
			ud_end_silence(engine, traffic);
			ud_retry_later(engine, flow);
		}
	}

	packet = append(packet, room, &record, sizeof(record));
	packet = append(packet, room, message->head, message->head_length);
	for (size_t i = 0; i < message->count; i++)
		packet = append(packet, room, message->pieces[i].iov_base,
				message->pieces[i].iov_len);
	packet = append(packet, room, padding, -record.length % 8);
	packet->urgent |= message->flags & WEFT_URGENT;
	weft_stats_add(engine->stats, WEFT_STAT_batched, shares);
	ud_make_ready(engine, traffic);
	return true;
}

/* Every packet acknowledges, and lists what is held if that fits beside its body. Returns the end. */
static inline char *write_header(struct ud_engine *engine, struct ud_flow *flow,
				 struct ud_header *header, enum ud_kind kind, size_t body)
{
	struct ud_traffic *traffic = flow->traffic;
	const struct ud_packet *last = weft_list_last(&traffic->in.held, struct ud_packet, node);
	uint32_t base = ud_report_base(flow->expected);
	uint32_t words = last ? (last->sequence - base) / UD_WORD_BITS + 1 : 0;
	uint64_t *report = (uint64_t *)(header + 1);

	*header = (struct ud_header){ .incarnation = flow->remote_incarnation,
				      .slot = flow->remote_slot,
				      .expected = flow->expected,
				      .echo = flow->echo,
				      .room = ud_room(engine),
				      .kind = kind };
	if (unlikely(words * sizeof(*report) + body > packet_room(flow)))
		return (char *)report;

	header->flags = UD_REPORTS;
	header->words = (uint8_t)words;
	for (uint32_t i = 0; i < words; i++)
		report[i] = traffic->present[(base / UD_WORD_BITS + i) % UD_REPORT_WORDS];
	traffic->debts &= ~UD_OWES_ACK;
	traffic->in.ack_due = WEFT_NEVER;
	return (char *)(report + words);
}

bool weft_ud_say(struct ud_engine *engine, struct ud_flow *flow, enum ud_kind kind, bool full)
{
	char *start = engine->events->reserve(engine), *end;

	if (!start)
		return false;
	/* A probe's length is its meaning, so it has no report. */
	end = write_header(engine, flow, (void *)start, kind,
			   kind == UD_PROBE || kind == UD_ECHO ? packet_room(flow) : 0);
	if (full) {
		memset(end, 0, packet_room(flow));
		end += packet_room(flow);
	}
	engine->events->transmit(engine, flow, (size_t)(end - start),
				 kind == UD_PROBE || kind == UD_FAREWELL);
	return true;
}

static inline bool should_ask(struct ud_flow *flow)
{
	struct ud_outgoing *out = &flow->traffic->out;
	uint32_t limit = flight_limit(flow);

	out->unasked = out->flying_count > 1 ? out->unasked + 1 : 1;
	if (out->unasked < weft_min(weft_max(limit / ASKS_IN_WINDOW, 2), TURN) &&
	    out->flying_count < limit)
		return false;
	out->unasked = 0;
	return true;
}

static inline bool transmit(struct ud_engine *engine, struct ud_flow *flow,
			    struct ud_packet *packet)
{
	struct ud_header *header = engine->events->reserve(engine);
	struct ud_outgoing *out = &flow->traffic->out;
	bool again = packet->sent;
	char *end;

	if (unlikely(!header))
		return false;
	packet->serial = ++flow->serial;
	packet->sent_at = engine->now;
	if (unlikely(again)) {
		weft_count(engine->stats, retransmits);
	} else {
		packet->first_serial = packet->serial;
		packet->first_sent_at = packet->sent_at;
		out->unsent_count--;
		out->sent++;
	}
	out->flying_count += !packet->flying;
	packet->sent = packet->flying = true;
	weft_list_move_tail(&out->flying, &packet->stage);

	end = write_header(engine, flow, header, UD_DATA, packet->length);
	header->sequence = packet->sequence;
	header->serial = packet->serial;
	if (again || should_ask(flow))
		header->flags |= UD_ASKS;
	end = weft_copy(end, packet->bytes, packet->length);
	/* A peer that reports a gap is polling. One that lets the timer run out may not be. */
	engine->events->transmit(engine, flow, (size_t)(end - (char *)header),
				 packet->urgent || flow->traffic->debts & UD_OWES_REPEAT);
	return true;
}

static inline struct ud_packet *next_packet(const struct ud_flow *flow)
{
	const struct ud_outgoing *out = &flow->traffic->out;

	if (flow->state != UD_STARTED)
		return NULL;
	if (unlikely(flow->traffic->debts & UD_OWES_REPEAT) && out->count > out->unsent_count)
		return weft_list_first(&out->packets, struct ud_packet, node);
	if (out->flying_count >= flight_limit(flow))
		return NULL;
	if (unlikely(!weft_list_empty(&out->lost)))
		return weft_list_first(&out->lost, struct ud_packet, stage);
	if (out->sent - ud_report_base(out->acknowledged) >= ud_window(flow->mtu))
		return NULL;
	return weft_list_first(&out->unsent, struct ud_packet, stage);
}

static unsigned int pay_debts(struct ud_engine *engine, struct ud_flow *flow)
{
	static const struct {
		enum ud_debt debt;
		enum ud_kind kind;
		bool full;
	} payments[] = {
		{ UD_OWES_ECHO, UD_ECHO, false },	  { UD_OWES_FULL_ECHO, UD_ECHO, true },
		{ UD_OWES_PROBE, UD_PROBE, false },	  { UD_OWES_FULL_PROBE, UD_PROBE, true },
		{ UD_OWES_FAREWELL, UD_FAREWELL, false }, { UD_OWES_ACK, UD_ACK, false },
	};
	struct ud_traffic *traffic = flow->traffic;
	unsigned int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(payments); i++) {
		if (traffic->debts & payments[i].debt &&
		    weft_ud_say(engine, flow, payments[i].kind, payments[i].full)) {
			traffic->debts &= ~payments[i].debt;
			count++;
		}
	}
	return count;
}

/* Returns how many packets left. */
static inline unsigned int take_turn(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_packet *packet;
	unsigned int count = 0;

	while ((packet = next_packet(flow)) && count < TURN && transmit(engine, flow, packet)) {
		traffic->debts &= ~UD_OWES_REPEAT;
		count++;
	}
	if (count)
		ud_retry_later(engine, flow);
	if (!packet)
		traffic->debts &= ~UD_OWES_REPEAT;
	if (traffic->debts)
		count += pay_debts(engine, flow);
	if (packet || traffic->debts)
		ud_make_ready(engine, traffic);
	return count;
}

unsigned int weft_ud_output(struct ud_engine *engine)
{
	unsigned int count = 0;

	while (ud_has_output(engine) && engine->events->reserve(engine)) {
		struct ud_traffic *traffic =
			weft_list_pop(&engine->ready, struct ud_traffic, ready);

		count += take_turn(engine, traffic->flow);
	}
	return count;
}
