/* Messages into a ring. */
#include <weft/base/iov.h>
#include "shm.h"

enum {
	WRITE_AHEAD = 2,
	CLAIM_SLOTS = 8,
	/* The processor's own prefetching does not cross a boundary of this size. */
	PREFETCH_REACH = 4096,
};

#define OFFSETS_1(count) ((count) * ((count) + 1) / 2 % SHM_SLOTS * sizeof(struct shm_slot))
#define OFFSETS_4(n) OFFSETS_1(n), OFFSETS_1((n) + 1), OFFSETS_1((n) + 2), OFFSETS_1((n) + 3)
#define OFFSETS_16(n) OFFSETS_4(n), OFFSETS_4((n) + 4), OFFSETS_4((n) + 8), OFFSETS_4((n) + 12)
#define OFFSETS_64(n) \
	OFFSETS_16(n), OFFSETS_16((n) + 16), OFFSETS_16((n) + 32), OFFSETS_16((n) + 48)

const uint16_t weft_shm_slot_offsets[] = { OFFSETS_64(0), OFFSETS_64(64), OFFSETS_64(128),
					   OFFSETS_64(192) };

static inline bool fits(const struct shm_conn *conn, uint32_t bulk_end)
{
	return conn->slots_written != conn->slots_limit &&
	       (int32_t)(conn->bulk_limit - bulk_end) >= 0;
}

static bool refresh_room(struct shm_conn *conn, uint32_t bulk_end)
{
	conn->slots_limit = atomic_load(&conn->out->slots_read) + SHM_SLOTS;
	conn->bulk_limit = atomic_load(&conn->out->bulk_read) + SHM_BULK_SIZE;
	return fits(conn, bulk_end);
}

static WEFT_NOINLINE bool find_room(struct shm_conn *conn, uint32_t bulk_end)
{
	if (refresh_room(conn, bulk_end))
		return true;
	if (atomic_load(&conn->out->writer_waits))
		return false;
	atomic_store(&conn->out->writer_waits, true);
	return refresh_room(conn, bulk_end);
}

/*
 * While the bulk area is half empty, each message starts a page. Otherwise the reader's processor,
 * as it fetches ahead, takes the lines of the next message from under the writer.
 */
static uint32_t place_in_bulk(struct shm_conn *conn, uint32_t size)
{
	uint32_t position = (uint32_t)weft_align_up(conn->bulk_written, PREFETCH_REACH);
	uint32_t half_beyond = position + SHM_BULK_SIZE / 2;

	if (size > 2 * PREFETCH_REACH ||
	    !(fits(conn, half_beyond) || refresh_room(conn, half_beyond)))
		position = conn->bulk_written;
	if (position % SHM_BULK_SIZE + size > SHM_BULK_SIZE)
		position = (uint32_t)weft_align_up(position, SHM_BULK_SIZE);
	return position;
}

/* Takes the lines for another message of that size back from the reader, while nobody waits for them. */
static inline void prefetch_bulk(struct shm_conn *conn, uint32_t size)
{
	uint32_t position = place_in_bulk(conn, size), end = position + size;

	if (!fits(conn, end))
		return;
	for (; position != end; position += WEFT_CACHE_LINE)
		weft_prefetch_to_write(conn->out->bulk + position % SHM_BULK_SIZE);
}

/*
 * Takes the next lines back from the reader together, where each message would wait for its own.
 * It takes a store: some processors ignore a prefetch for a line that they share.
 */
static inline void claim_slots(const struct shm_conn *conn)
{
	uint32_t first = conn->slots_written / CLAIM_SLOTS * CLAIM_SLOTS % SHM_SLOTS;
	struct shm_ring *out = conn->out;

	if (conn->slots_limit - conn->slots_written < CLAIM_SLOTS)
		return;
#pragma GCC unroll 8
	for (uint32_t i = 0; i < CLAIM_SLOTS; i++)
		shm_slot_at(out, first + i)->urgent = false;
}

/*
 * Sequentially consistent, for shm_notify(). On x86 that would be an exchange, which starts only after
 * the slot's other stores, and so lets the reader take the line back in between.
 */
static inline void store_sequence(struct shm_slot *slot, uint32_t sequence)
{
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
	atomic_store_explicit(&slot->sequence, sequence, memory_order_release);
	atomic_thread_fence(memory_order_seq_cst);
#else
	atomic_store(&slot->sequence, sequence);
#endif
}

/* The slot has all but its length and sequence. */
WEFT_INLINE void publish(struct shm_conn *conn, struct shm_slot *slot, size_t length, bool urgent)
{
	struct shm_ring *out = conn->out;
	uint32_t written = conn->slots_written;

	slot->length = (uint16_t)length;
	slot->urgent = urgent;
	slot->received = conn->received;
	conn->sent++;
	if (slot == &conn->pair->shared_slot) {
		store_sequence(slot, 2 * written + conn->is_client);
		conn->has_shared_slot = false;
		conn->shared_written++;
		shm_update_tx_slot(conn);
		return;
	}
	store_sequence(slot, ++written);
	conn->slots_written = written;
	shm_update_tx_slot(conn);
	/*
	 * Outside a stream the reader is better left with its copies of the next slots: it looks at
	 * the first of them before it returns this message to its program.
	 */
	if (!conn->streamed && !shm_is_stream(conn))
		return;
	/* The reader's prefetches take lines that are not written yet. */
	weft_prefetch_to_write(shm_slot_at(out, written + WRITE_AHEAD));
	if (written % CLAIM_SLOTS == 0)
		claim_slots(conn);
}

void weft_shm_commit(struct weft_conn *base, size_t length)
{
	struct shm_conn *conn = shm_conn_of(base);

	publish(conn, weft_container(base->tx_slot, struct shm_slot, message), length, false);
	shm_notify(conn);
}

static WEFT_NOINLINE bool send_any(struct shm_conn *conn, const struct weft_message *message)
{
	bool urgent = message->flags & WEFT_URGENT;
	struct shm_slot *slot = shm_next_slot(conn, urgent);
	size_t length = message->hdr_length + message->length;
	uint32_t position = conn->bulk_written, size = 0;
	char *bytes = slot->message;

	if (length > sizeof(slot->message)) {
		size = shm_bulk_size(length);
		position = place_in_bulk(conn, size);
		bytes = conn->out->bulk + position % SHM_BULK_SIZE;
	}
	if (unlikely(!fits(conn, position + size)) && !find_room(conn, position + size))
		return false;

	if (message->length >= SHM_FILL_MIN)
		weft_shm_fill(&conn->filler, bytes, message);
	else
		shm_copy_plainly(bytes, message);
	if (size) {
		conn->bulk_written = position + size;
		conn->link->link.traffic.sent += size;
		slot->position = position;
	}
	publish(conn, slot, length, urgent);
	shm_notify(conn);
	if (unlikely(urgent))
		weft_shm_notify_urgent(conn);
	if (size && (message->length < SHM_FILL_MIN ||
		     weft_shm_fill_wants_lines(&conn->filler, message->length)))
		prefetch_bulk(conn, size);
	return true;
}

bool weft_shm_send(struct weft_conn *base, const struct weft_message *message)
{
	struct shm_conn *conn = shm_conn_of(base);
	size_t hdr_length = message->hdr_length, length = hdr_length + message->length;
	char *tx_slot = base->tx_slot;

	if (unlikely(!tx_slot || length > WEFT_TX_SLOT_SIZE || message->count > 1 ||
		     message->flags & WEFT_URGENT))
		return send_any(conn, message);
	weft_copy_short(tx_slot, message->hdr, hdr_length);
	if (message->count)
		weft_copy_short(tx_slot + hdr_length, message->pieces->iov_base,
				length - hdr_length);
	weft_shm_commit(base, length);
	return true;
}
