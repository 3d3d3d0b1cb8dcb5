/* Messages out of rings, and which of them are polled. */
#include <rdma/fi_errno.h>
#include "shm.h"

enum {
	READ_BATCH = 64,
	/* A ring cools after this many passes without a message, unless it is the only hot one. */
	COOL_PASSES = 1024,
	/* After fewer in a row, the reader is close behind the writer, and would take its lines. */
	BACKLOG_MIN = 6,
	READ_AHEAD = 8,
	/* The processor's own prefetching finds the rest of a longer message. */
	PREFETCH_READ_MAX = 2048,
};

_Static_assert(SHM_BULK_SIZE / 4 + 2 * (SHM_MAX_PAYLOAD + WEFT_HDR_MAX + WEFT_CACHE_LINE) <=
		       SHM_BULK_SIZE,
	       "a reader reaches a checkpoint before its writer can be stuck");

static void checkpoint(struct shm_conn *conn)
{
	struct shm_ring *in = conn->in;

	conn->slots_published = conn->slots_read;
	conn->bulk_published = conn->bulk_read;
	atomic_store_explicit(&in->bulk_read, conn->bulk_read, memory_order_release);
	atomic_store(&in->slots_read, conn->slots_read);
	if (atomic_load(&in->writer_waits)) {
		atomic_store(&in->writer_waits, false);
		shm_notify(conn);
	}
}

static inline bool shared_slot_is_filled(const struct shm_conn *conn)
{
	return !conn->has_shared_slot && atomic_load(&conn->pair->shared_slot.sequence) ==
						 2 * conn->slots_read + !conn->is_client;
}

/* The ring is read first, so that a message sent earlier through the shared slot is seen. */
static inline struct shm_slot *next_message(const struct shm_conn *conn)
{
	struct shm_slot *slot = shm_slot_at(conn->in, conn->slots_read);
	bool filled = atomic_load(&slot->sequence) == conn->slots_read + 1;

	if (shared_slot_is_filled(conn))
		return &conn->pair->shared_slot;
	return filled ? slot : NULL;
}

static WEFT_NOINLINE void receive_bulk(struct shm_conn *conn, uint32_t position, uint32_t length)
{
	const char *message = conn->in->bulk + position % SHM_BULK_SIZE;

	if (unlikely(length > WEFT_HDR_MAX + SHM_MAX_PAYLOAD || position % WEFT_CACHE_LINE ||
		     position % SHM_BULK_SIZE + length > SHM_BULK_SIZE)) {
		weft_channel_fail(conn->conn.channel, FI_EIO, "the peer sent a bad frame");
		return;
	}
	conn->bulk_read = position + shm_bulk_size(length);
	conn->link->link.traffic.received += shm_bulk_size(length);
	/* Otherwise the payload would be fetched only once the header had come. */
	for (uint32_t at = 0; at < weft_min(length, PREFETCH_READ_MAX); at += WEFT_CACHE_LINE)
		__builtin_prefetch(message + at);
	weft_channel_deliver(conn->conn.channel, message, length);
	if (conn->bulk_read - conn->bulk_published >= SHM_BULK_SIZE / 4)
		checkpoint(conn);
}

WEFT_INLINE void receive(struct shm_conn *conn, const struct shm_slot *slot)
{
	uint32_t length = *(const volatile uint16_t *)&slot->length;

	conn->received++;
	if (length > sizeof(slot->message))
		receive_bulk(conn, *(const volatile uint32_t *)&slot->position, length);
	else
		weft_channel_deliver(conn->conn.channel, slot->message, length);
}

/* From a copy, since the handler may answer in it. */
static WEFT_NOINLINE void receive_shared_slot(struct shm_conn *conn)
{
	struct shm_slot copy;

	memcpy(&copy, &conn->pair->shared_slot, sizeof(copy));
	conn->has_shared_slot = true;
	conn->takes_turns = copy.received == conn->sent;
	shm_update_tx_slot(conn);
	receive(conn, &copy);
}

/* As if to write, so that the writer keeps no copy, and can prefetch them in turn. */
static inline void prefetch_slots(struct shm_ring *in, uint32_t next, uint32_t first)
{
	for (uint32_t ahead = first; ahead <= READ_AHEAD; ahead++)
		weft_prefetch_to_write(shm_slot_at(in, next + ahead));
}

static WEFT_NOINLINE unsigned int read_messages(struct shm_conn *conn, const struct shm_slot *slot)
{
	const struct shm_slot *shared_slot = &conn->pair->shared_slot;
	struct shm_ring *in = conn->in;
	unsigned int count = 0;

	while (slot != shared_slot) {
		uint32_t read = ++conn->slots_read;

		if (unlikely(slot->urgent))
			atomic_store(&in->urgent_seen, read);
		if (unlikely(conn->takes_turns != (slot->received == conn->sent))) {
			conn->takes_turns = !conn->takes_turns;
			shm_update_tx_slot(conn);
		}
		receive(conn, slot);
		if (unlikely(read - conn->slots_published >= SHM_SLOTS / 4))
			checkpoint(conn);
		slot = ++count < READ_BATCH ? next_message(conn) : NULL;
		if (!slot)
			return count;
		if (count >= BACKLOG_MIN)
			prefetch_slots(in, read, count == BACKLOG_MIN ? 1 : READ_AHEAD);
	}
	/* After the shared slot, the writer most likely waits for an answer. */
	receive_shared_slot(conn);
	return count + 1;
}

/* Once the channel has failed, messages are read only to be dropped. */
static inline unsigned int note_delivered(struct shm_conn *conn, unsigned int count)
{
	if (likely(!conn->conn.channel->error))
		store_relaxed(&conn->in->delivered, load_relaxed(&conn->in->delivered) + count);
	return count;
}

bool weft_shm_was_read(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);

	return load_relaxed(&conn->out->delivered) == conn->slots_written + conn->shared_written;
}

static WEFT_COLD void end_channel(struct shm_conn *conn)
{
	conn->conn.channel->fin_received = atomic_load(&conn->in->fin);
	weft_channel_fail(conn->conn.channel, FI_ECONNRESET, "the peer has closed or died");
}

static inline void note_answer(struct shm_conn *conn)
{
	if (conn->slots_answered == conn->slots_written)
		return;
	conn->streamed = shm_is_stream(conn);
	conn->slots_answered = conn->slots_written;
}

static inline unsigned int read_ring(struct shm_conn *conn)
{
	const struct shm_slot *slot = next_message(conn);
	unsigned int count = 0;

	if (slot == &conn->pair->shared_slot) {
		receive_shared_slot(conn);
		count = note_delivered(conn, 1);
	} else if (slot) {
		count = note_delivered(conn, read_messages(conn, slot));
	} else if (unlikely(shm_chunks_left(load_relaxed(&conn->in->job.chunks)))) {
		count = weft_shm_help(conn);
	}
	if (count) {
		conn->last_active = conn->link->passes;
		note_answer(conn);
	} else if (unlikely(conn->hung_up)) {
		end_channel(conn);
	}
	return count;
}

void weft_shm_make_hot(struct shm_conn *conn)
{
	conn->last_active = conn->link->passes;
	if (weft_list_linked(&conn->hot))
		return;
	store_relaxed(&conn->in->cold, false);
	weft_list_add_tail(&conn->link->hot, &conn->hot);
}

/* It stays hot if its writer may have missed the change. */
static void cool(struct shm_conn *conn)
{
	atomic_store(&conn->in->cold, true);
	weft_list_remove(&conn->hot);
	if (next_message(conn) || conn->hung_up)
		weft_shm_make_hot(conn);
}

static WEFT_NOINLINE void answer_doorbell(struct shm_link *link)
{
	struct shm_doorbell *doorbell = link->doorbell;

	for (uint64_t words = atomic_exchange(&doorbell->summary, 0); words; words &= words - 1) {
		unsigned int word = (unsigned int)__builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&doorbell->words[word], 0); bits;
		     bits &= bits - 1) {
			uint32_t bell = word * 64 + (uint32_t)__builtin_ctzll(bits);

			if (bell < link->capacity && link->conns[bell] &&
			    link->conns[bell]->started)
				weft_shm_make_hot(link->conns[bell]);
		}
	}
}

static WEFT_NOINLINE void cool_rings(struct shm_link *link, bool all)
{
	struct weft_list hot = WEFT_LIST_INIT(hot);
	struct shm_conn *conn;

	weft_list_splice(&hot, &link->hot);
	while ((conn = weft_list_pop(&hot, struct shm_conn, hot))) {
		bool alone = weft_list_empty(&hot) && weft_list_empty(&link->hot);

		if (all || (!alone && link->passes - conn->last_active >= COOL_PASSES))
			cool(conn);
		else
			weft_list_add_tail(&link->hot, &conn->hot);
	}
}

unsigned int weft_shm_progress(struct weft_link *base)
{
	struct shm_link *link = weft_container(base, struct shm_link, link);
	struct shm_conn *conn;
	unsigned int work = 0;

	/* That counts as work even with nothing to read: whoever has armed must cool the rings again. */
	if (unlikely(atomic_load(&link->doorbell->summary))) {
		answer_doorbell(link);
		work++;
	}
	weft_list_for_each(conn, &link->hot, hot)
		work += read_ring(conn);
	if (unlikely(++link->passes % COOL_PASSES == 0))
		cool_rings(link, false);
	return work;
}

/* Only this takes wake-up bytes from the sockets, and it always asks for the next. */
void weft_shm_arm(struct weft_link *base, bool urgent_only)
{
	struct shm_link *link = weft_container(base, struct shm_link, link);

	weft_poller_dispatch(&link->bells);
	if (urgent_only)
		return;
	if (link->wakes_control && weft_progress_is_automatic(base->set)) {
		weft_poller_remove(&base->set->control_fds, link->bells.fd, NULL);
		link->wakes_control = false;
	}
	atomic_fetch_add(&link->doorbell->sleeps, 1);
	cool_rings(link, true);
}
