/* Writing, reading and watching rings. */
#include <sys/socket.h>
#include <rdma/fi_errno.h>
#include <weft/base/iov.h>
#include <weft/base/shortage.h>
#include "shm.h"

enum {
	READ_BATCH = 64,
	/* A ring cools after this many passes without a message, unless it is the only hot one. */
	COOL_PASSES = 1024,
	/* After fewer in a row, the reader is on the writer's heels, and would take its lines. */
	BACKLOG_MIN = 6,
	READ_AHEAD = 8,
	WRITE_AHEAD = 2,
	CLAIM_SLOTS = 8,
	/* The processor's own prefetching finds the rest of a longer message. */
	PREFETCH_READ_MAX = 2048,
	/* It does not cross a boundary of this size. */
	PREFETCH_REACH = 4096,
};

_Static_assert(SHM_BULK_SIZE / 4 + 2 * (SHM_MAX_PAYLOAD + WEFT_HEAD_MAX + WEFT_CACHE_LINE) <=
		       SHM_BULK_SIZE,
	       "a reader reaches a checkpoint before its writer can be stuck");

#define OFFSETS_1(count) ((count) * ((count) + 1) / 2 % SHM_SLOTS * sizeof(struct shm_slot))
#define OFFSETS_4(n) OFFSETS_1(n), OFFSETS_1((n) + 1), OFFSETS_1((n) + 2), OFFSETS_1((n) + 3)
#define OFFSETS_16(n) OFFSETS_4(n), OFFSETS_4((n) + 4), OFFSETS_4((n) + 8), OFFSETS_4((n) + 12)
#define OFFSETS_64(n) \
	OFFSETS_16(n), OFFSETS_16((n) + 16), OFFSETS_16((n) + 32), OFFSETS_16((n) + 48)

const uint16_t weft_shm_slot_offsets[] = { OFFSETS_64(0), OFFSETS_64(64), OFFSETS_64(128),
					   OFFSETS_64(192) };

/* About what a wake-up would cost this side. */
#define URGENT_PATIENCE (3 * WEFT_MICROSECOND)

static void wake(struct shm_conn *conn)
{
	static const char byte;

	/* A socket that is full is readable already, and one that has ended is noticed elsewhere. */
	if (send(conn->socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 &&
	    weft_is_shortage(weft_errno()))
		weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory to wake the peer");
	weft_count(conn->link->link.hub->stats, wakeups);
}

static void press_doorbell(struct shm_conn *conn)
{
	struct shm_doorbell *doorbell = conn->doorbell;
	uint32_t word = conn->their_bell / 64;

	atomic_fetch_or(&doorbell->words[word], UINT64_C(1) << conn->their_bell % 64);
	atomic_fetch_or(&doorbell->summary, UINT64_C(1) << word);
}

void weft_shm_knock(struct shm_conn *conn)
{
	if (atomic_load(&conn->out->cold))
		press_doorbell(conn);
}

static WEFT_NOINLINE void ring_doorbell(struct shm_conn *conn)
{
	uint64_t naps;

	press_doorbell(conn);
	naps = atomic_load(&conn->doorbell->naps);
	if (naps != conn->woken_for) {
		conn->woken_for = naps;
		wake(conn);
	}
}

/* Comes after a sequentially consistent store: the reader either sees that, or is seen to be cold. */
static inline void notify(struct shm_conn *conn)
{
	if (unlikely(atomic_load(&conn->out->cold)))
		ring_doorbell(conn);
}

/*
 * Only a reader that is not polling needs its service thread, which would take a poller's CPU. A
 * thread that has yet to reach the message that it was last woken for reads on to this one.
 */
static WEFT_NOINLINE void urge(struct shm_conn *conn)
{
	uint64_t deadline = weft_now() + URGENT_PATIENCE;

	if ((int32_t)(atomic_load(&conn->out->urgent_seen) - conn->urgent_awaited) < 0)
		return;
	conn->urgent_awaited = conn->slots_written;
	while (weft_now() < deadline) {
		if (atomic_load(&conn->out->urgent_seen) == conn->urgent_awaited)
			return;
	}
	wake(conn);
}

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

static inline uint32_t bulk_size(size_t length)
{
	return (uint32_t)weft_align_up(length, WEFT_CACHE_LINE);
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

static inline struct shm_slot *next_slot(struct shm_conn *conn, bool urgent)
{
	return conn->has_baton && !urgent ? &conn->pair->baton :
					    shm_slot_at(conn->out, conn->slots_written);
}

static inline void offer_room(struct shm_conn *conn)
{
	conn->conn.room = likely(conn->slots_written != conn->slots_limit) ?
				  next_slot(conn, false)->message :
				  NULL;
}

/* The slot has all but its length and sequence. */
WEFT_INLINE void publish(struct shm_conn *conn, struct shm_slot *slot, size_t length, bool urgent)
{
	struct shm_ring *out = conn->out;
	uint32_t written = conn->slots_written;

	slot->length = (uint16_t)length;
	slot->urgent = urgent;
	if (slot == &conn->pair->baton) {
		atomic_store(&slot->sequence, 2 * written + conn->calling);
		conn->has_baton = false;
		offer_room(conn);
		return;
	}
	atomic_store(&slot->sequence, ++written);
	conn->slots_written = written;
	offer_room(conn);
	/* The reader's prefetches take lines that are not written yet. */
	weft_prefetch_to_write(shm_slot_at(out, written + WRITE_AHEAD));
	if (written % CLAIM_SLOTS == 0)
		claim_slots(conn);
}

void weft_shm_commit(struct weft_conn *base, size_t length)
{
	struct shm_conn *conn = shm_conn_of(base);

	publish(conn, weft_container(base->room, struct shm_slot, message), length, false);
	notify(conn);
}

static WEFT_NOINLINE bool send_any(struct shm_conn *conn, const struct weft_message *message)
{
	bool urgent = message->flags & WEFT_URGENT;
	struct shm_slot *slot = next_slot(conn, urgent);
	size_t length = message->head_length + message->length;
	uint32_t position = conn->bulk_written, size = 0;
	char *bytes = slot->message;

	if (length > sizeof(slot->message)) {
		size = bulk_size(length);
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
		slot->position = position;
	}
	publish(conn, slot, length, urgent);
	notify(conn);
	if (unlikely(urgent))
		urge(conn);
	if (size && (message->length < SHM_FILL_MIN ||
		     weft_shm_fill_wants_lines(&conn->filler, message->length)))
		prefetch_bulk(conn, size);
	return true;
}

bool weft_shm_send(struct weft_conn *base, const struct weft_message *message)
{
	struct shm_conn *conn = shm_conn_of(base);
	size_t head_length = message->head_length, length = head_length + message->length;
	char *room = base->room;

	if (unlikely(!room || length > WEFT_ROOM_SIZE || message->count > 1 ||
		     message->flags & WEFT_URGENT))
		return send_any(conn, message);
	weft_copy_short(room, message->head, head_length);
	if (message->count)
		weft_copy_short(room + head_length, message->pieces->iov_base,
				length - head_length);
	weft_shm_commit(base, length);
	return true;
}

static void checkpoint(struct shm_conn *conn)
{
	struct shm_ring *in = conn->in;

	conn->slots_told = conn->slots_read;
	conn->bulk_told = conn->bulk_read;
	atomic_store_explicit(&in->bulk_read, conn->bulk_read, memory_order_release);
	atomic_store(&in->slots_read, conn->slots_read);
	if (atomic_load(&in->writer_waits)) {
		atomic_store(&in->writer_waits, false);
		notify(conn);
	}
}

static inline bool baton_has_come(const struct shm_conn *conn)
{
	return !conn->has_baton &&
	       atomic_load(&conn->pair->baton.sequence) == 2 * conn->slots_read + !conn->calling;
}

/* The ring is looked at first, so that a baton which was sent before its message is seen. */
static inline struct shm_slot *next_message(const struct shm_conn *conn)
{
	struct shm_slot *slot = shm_slot_at(conn->in, conn->slots_read);
	bool filled = atomic_load(&slot->sequence) == conn->slots_read + 1;

	if (baton_has_come(conn))
		return &conn->pair->baton;
	return filled ? slot : NULL;
}

static WEFT_NOINLINE void receive_bulk(struct shm_conn *conn, uint32_t position, uint32_t length)
{
	const char *message = conn->in->bulk + position % SHM_BULK_SIZE;

	if (unlikely(length > WEFT_HEAD_MAX + SHM_MAX_PAYLOAD || position % WEFT_CACHE_LINE ||
		     position % SHM_BULK_SIZE + length > SHM_BULK_SIZE)) {
		weft_channel_fail(conn->conn.channel, FI_EIO, "the peer sent a bad frame");
		return;
	}
	conn->bulk_read = position + bulk_size(length);
	/* Otherwise the payload would be fetched only once the head had come. */
	for (uint32_t at = 0; at < weft_min(length, PREFETCH_READ_MAX); at += WEFT_CACHE_LINE)
		__builtin_prefetch(message + at);
	weft_channel_deliver(conn->conn.channel, message, length);
	if (conn->bulk_read - conn->bulk_told >= SHM_BULK_SIZE / 4)
		checkpoint(conn);
}

WEFT_INLINE void receive(struct shm_conn *conn, const struct shm_slot *slot)
{
	uint32_t length = *(const volatile uint16_t *)&slot->length;

	if (length > sizeof(slot->message))
		receive_bulk(conn, *(const volatile uint32_t *)&slot->position, length);
	else
		weft_channel_deliver(conn->conn.channel, slot->message, length);
}

/* From a copy, since the handler may answer in it. */
static WEFT_NOINLINE void receive_baton(struct shm_conn *conn)
{
	struct shm_slot copy;

	memcpy(&copy, &conn->pair->baton, sizeof(copy));
	conn->has_baton = true;
	offer_room(conn);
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
	const struct shm_slot *baton = &conn->pair->baton;
	struct shm_ring *in = conn->in;
	unsigned int count = 0;

	while (slot != baton) {
		uint32_t read = ++conn->slots_read;

		if (unlikely(slot->urgent))
			atomic_store(&in->urgent_seen, read);
		receive(conn, slot);
		if (unlikely(read - conn->slots_told >= SHM_SLOTS / 4))
			checkpoint(conn);
		slot = ++count < READ_BATCH ? next_message(conn) : NULL;
		if (!slot)
			return count;
		if (count >= BACKLOG_MIN)
			prefetch_slots(in, read, count == BACKLOG_MIN ? 1 : READ_AHEAD);
	}
	/* After the baton, the writer most likely waits for an answer. */
	receive_baton(conn);
	return count + 1;
}

static inline unsigned int read_ring(struct shm_conn *conn)
{
	const struct shm_slot *slot = next_message(conn);
	unsigned int count = 0;

	if (slot == &conn->pair->baton) {
		receive_baton(conn);
		count = 1;
	} else if (slot) {
		count = read_messages(conn, slot);
	} else if (unlikely(shm_chunks_left(load_relaxed(&conn->in->job.chunks)))) {
		count = weft_shm_help(conn);
	}
	if (count)
		conn->heard = conn->link->passes;
	else if (unlikely(conn->hung_up))
		weft_channel_fail(conn->conn.channel, FI_ECONNRESET, "the peer has closed or died");
	return count;
}

void weft_shm_heat(struct shm_conn *conn)
{
	conn->heard = conn->link->passes;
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
		weft_shm_heat(conn);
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
				weft_shm_heat(link->conns[bell]);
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

		if (all || (!alone && link->passes - conn->heard >= COOL_PASSES))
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
	if (link->wakes_control)
		weft_poller_remove(&base->hub->control, link->bells.fd, NULL);
	link->wakes_control = false;
	atomic_fetch_add(&link->doorbell->naps, 1);
	cool_rings(link, true);
}
