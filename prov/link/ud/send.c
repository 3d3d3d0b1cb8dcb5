#include <weft/base/iov.h>
#include "flow_impl.h"
#include "send.h"

enum {
	/* Packets that a flow queues ahead of the wire, and that it sends in one burst. */
	BURST = 32,
	/* An acknowledgement is asked for this often in each window, and at least once a burst. */
	ACK_REQS_PER_WINDOW = 4,
};

static inline uint32_t flight_limit(const struct ud_flow *flow)
{
	return (uint32_t)weft_min(flow->cwnd, flow->rwnd);
}

static inline size_t packet_room(const struct ud_flow *flow)
{
	return flow->mtu - sizeof(struct ud_header);
}

/* Past the budget a flow still gets an equal share, so peers that are stuck starve nobody. */
static inline bool may_queue(const struct ud_engine *engine, const struct ud_flow *flow)
{
	const struct ud_tx *tx = &flow->active->tx;

	if (tx->unsent_count && (tx->unsent_count >= BURST || tx->count >= flight_limit(flow)))
		return false;
	return likely(engine->queued < engine->budget) ||
	       tx->count + tx->sacked_count <= engine->budget / engine->heap.count;
}

static inline void unlink_packet(struct ud_tx *tx, struct ud_packet *packet)
{
	tx->count--;
	tx->in_flight_count -= packet->in_flight;
	weft_list_remove(&packet->node);
	weft_list_remove(&packet->stage);
}

void weft_ud_free_packet(struct ud_engine *engine, struct ud_tx *tx, struct ud_packet *packet)
{
	unlink_packet(tx, packet);
	engine->queued--;
	weft_freelist_put(&engine->packets, packet);
}

void weft_ud_keep_sacked(struct ud_tx *tx, struct ud_packet *packet)
{
	struct weft_list *later = &tx->sacked;

	unlink_packet(tx, packet);
	while (later->prev != &tx->sacked &&
	       ud_before(packet->sequence,
			 weft_container(later->prev, struct ud_packet, node)->sequence))
		later = later->prev;
	weft_list_add_tail(later, &packet->node);
	tx->sacked_count++;
}

void weft_ud_free_sacked(struct ud_engine *engine, struct ud_tx *tx, uint32_t sequence)
{
	struct ud_packet *packet;

	while ((packet = weft_list_first(&tx->sacked, struct ud_packet, node)) &&
	       ud_before(packet->sequence, sequence)) {
		weft_list_remove(&packet->node);
		tx->sacked_count--;
		engine->queued--;
		weft_freelist_put(&engine->packets, packet);
	}
}

/*
 * Adds empty packets for a message of that length, or none. So many bytes of its record and itself go
 * into the last packet. Returns the first.
 */
static inline struct ud_packet *extend(struct ud_engine *engine, struct ud_flow *flow,
				       size_t length, size_t before)
{
	size_t end = sizeof(struct ud_record) + length;
	struct ud_tx *tx = &flow->active->tx;
	struct ud_packet *packet, *first = NULL;
	uint32_t added = 0;

	for (; before < end; before += packet_room(flow), added++) {
		packet = weft_freelist_get(&engine->packets);
		if (unlikely(!packet)) {
			while (added--)
				weft_ud_free_packet(
					engine, tx,
					weft_list_last(&tx->unsent, struct ud_packet, stage));
			return NULL;
		}
		*packet = (struct ud_packet){ .sequence = flow->next + added,
					      .carried = (uint16_t)(before ? end - before : 0),
					      .carried_whole = before == sizeof(struct ud_record) };
		weft_list_add_tail(&tx->packets, &packet->node);
		weft_list_add_tail(&tx->unsent, &packet->stage);
		tx->count++;
		engine->queued++;
		if (!first)
			first = packet;
	}
	flow->next += added;
	tx->unsent_count += added;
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
	struct ud_record record = { .length = (uint32_t)(message->hdr_length + message->length) };
	size_t size = sizeof(record) + weft_align_up(record.length, 8), room = packet_room(flow);
	struct ud_flow_active *active =
		flow->state == UD_STARTED ? ud_get_active(engine, flow) : NULL;
	struct ud_packet *packet;
	size_t left;
	bool shares;

	if (unlikely(!active))
		return false;
	/* Messages share a packet until it is first sent. */
	shares = active->tx.unsent_count;
	packet = weft_container(active->tx.unsent.prev, struct ud_packet, stage);
	left = shares ? room - packet->length : 0;
	if (size > left) {
		bool was_quiet = ud_all_acknowledged(flow);
		struct ud_packet *first =
			may_queue(engine, flow) ? extend(engine, flow, record.length, left) : NULL;

		if (!first)
			return false;
		if (!shares)
			packet = first;
		if (was_quiet) {
			ud_reset_backoff(engine, active);
			ud_arm_rto(engine, flow);
		}
	}

	packet = append(packet, room, &record, sizeof(record));
	packet = append(packet, room, message->hdr, message->hdr_length);
	for (size_t i = 0; i < message->count; i++)
		packet = append(packet, room, message->pieces[i].iov_base,
				message->pieces[i].iov_len);
	packet = append(packet, room, padding, -record.length % 8);
	packet->urgent |= message->flags & WEFT_URGENT;
	weft_stats_add(engine->stats, WEFT_STAT_batched, shares);
	ud_make_ready(engine, active);
	return true;
}

/* Every packet acknowledges, and has the SACK bitmap if that fits beside its body. Returns the end. */
static inline char *write_header(struct ud_engine *engine, struct ud_flow *flow,
				 struct ud_header *header, enum ud_kind kind, size_t body)
{
	struct ud_flow_active *active = flow->active;
	const struct ud_packet *last = weft_list_last(&active->rx.ooo, struct ud_packet, node);
	uint32_t base = ud_sack_base(flow->expected);
	uint32_t sack_words = last ? (last->sequence - base) / UD_WORD_BITS + 1 : 0;
	uint64_t *sack = (uint64_t *)(header + 1);

	*header = (struct ud_header){ .incarnation = flow->remote_incarnation,
				      .slot = flow->remote_slot,
				      .expected = flow->expected,
				      .echo = flow->echo,
				      .rwnd = ud_rwnd(engine),
				      .kind = kind };
	if (unlikely(sack_words * sizeof(*sack) + body > packet_room(flow)))
		return (char *)sack;

	header->flags = UD_SACK;
	header->sack_words = (uint8_t)sack_words;
	for (uint32_t i = 0; i < sack_words; i++)
		sack[i] = active->ooo_bitmap[(base / UD_WORD_BITS + i) % UD_SACK_WORDS];
	active->pending &= ~UD_PENDING_ACK;
	active->rx.ack_due = WEFT_NEVER;
	return (char *)(sack + sack_words);
}

bool weft_ud_send_control(struct ud_engine *engine, struct ud_flow *flow, enum ud_kind kind,
			  bool full)
{
	char *start = engine->events->reserve(engine), *end;

	if (!start)
		return false;
	/* A probe's length is its meaning, so it has no bitmap. */
	end = write_header(engine, flow, (void *)start, kind,
			   kind == UD_PROBE || kind == UD_ECHO ? packet_room(flow) : 0);
	if (full) {
		memset(end, 0, packet_room(flow));
		end += packet_room(flow);
	}
	engine->events->transmit(engine, flow, (size_t)(end - start),
				 kind == UD_PROBE || kind == UD_FIN);
	return true;
}

static inline bool should_request_ack(struct ud_flow *flow)
{
	struct ud_tx *tx = &flow->active->tx;
	uint32_t limit = flight_limit(flow);

	tx->since_ack_req = tx->in_flight_count > 1 ? tx->since_ack_req + 1 : 1;
	if (tx->since_ack_req < weft_min(weft_max(limit / ACK_REQS_PER_WINDOW, 2), BURST) &&
	    tx->in_flight_count < limit)
		return false;
	tx->since_ack_req = 0;
	return true;
}

static inline bool transmit(struct ud_engine *engine, struct ud_flow *flow,
			    struct ud_packet *packet)
{
	struct ud_header *header = engine->events->reserve(engine);
	struct ud_tx *tx = &flow->active->tx;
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
		tx->unsent_count--;
		tx->sent++;
	}
	tx->in_flight_count += !packet->in_flight;
	packet->sent = packet->in_flight = true;
	weft_list_move_tail(&tx->in_flight, &packet->stage);

	end = write_header(engine, flow, header, UD_DATA, packet->length);
	header->sequence = packet->sequence;
	header->serial = packet->serial;
	if (again || should_request_ack(flow))
		header->flags |= UD_ACK_REQ;
	end = weft_copy(end, packet->bytes, packet->length);
	/* A peer that reports a gap is polling. One that lets the timer run out may not be. */
	engine->events->transmit(engine, flow, (size_t)(end - (char *)header),
				 packet->urgent || flow->active->pending & UD_PENDING_RETRANSMIT);
	return true;
}

static inline struct ud_packet *next_packet(const struct ud_flow *flow)
{
	const struct ud_tx *tx = &flow->active->tx;

	if (flow->state != UD_STARTED)
		return NULL;
	if (unlikely(flow->active->pending & UD_PENDING_RETRANSMIT) && tx->count > tx->unsent_count)
		return weft_list_first(&tx->packets, struct ud_packet, node);
	if (tx->in_flight_count >= flight_limit(flow))
		return NULL;
	if (unlikely(!weft_list_empty(&tx->lost)))
		return weft_list_first(&tx->lost, struct ud_packet, stage);
	if (tx->sent - ud_sack_base(tx->acknowledged) >= ud_window(flow->mtu))
		return NULL;
	return weft_list_first(&tx->unsent, struct ud_packet, stage);
}

static unsigned int send_pending(struct ud_engine *engine, struct ud_flow *flow)
{
	static const struct {
		enum ud_pending pending;
		enum ud_kind kind;
		bool full;
	} packets[] = {
		{ UD_PENDING_ECHO, UD_ECHO, false },   { UD_PENDING_FULL_ECHO, UD_ECHO, true },
		{ UD_PENDING_PROBE, UD_PROBE, false }, { UD_PENDING_FULL_PROBE, UD_PROBE, true },
		{ UD_PENDING_FIN, UD_FIN, false },     { UD_PENDING_ACK, UD_ACK, false },
	};
	struct ud_flow_active *active = flow->active;
	unsigned int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(packets); i++) {
		if (active->pending & packets[i].pending &&
		    weft_ud_send_control(engine, flow, packets[i].kind, packets[i].full)) {
			active->pending &= ~packets[i].pending;
			count++;
		}
	}
	return count;
}

/* Returns how many packets left. */
static inline unsigned int send_burst(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;
	struct ud_packet *packet;
	unsigned int count = 0;

	while ((packet = next_packet(flow)) && count < BURST && transmit(engine, flow, packet)) {
		active->pending &= ~UD_PENDING_RETRANSMIT;
		count++;
	}
	if (count)
		ud_arm_rto(engine, flow);
	if (!packet)
		active->pending &= ~UD_PENDING_RETRANSMIT;
	if (active->pending)
		count += send_pending(engine, flow);
	if (packet || active->pending)
		ud_make_ready(engine, active);
	return count;
}

unsigned int weft_ud_output(struct ud_engine *engine)
{
	unsigned int count = 0;

	while (ud_has_output(engine) && engine->events->reserve(engine)) {
		struct ud_flow_active *active =
			weft_list_pop(&engine->ready, struct ud_flow_active, ready);

		count += send_burst(engine, active->flow);
	}
	return count;
}
