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
	PREFETCH_AHEAD = 4,
	CLAIM_SLOTS = 8,
	/* The processor's own prefetching finds the rest of a longer message. */
	PREFETCH_READ_MAX = 2048,
	/* It does not cross a boundary of this size. */
	PREFETCH_REACH = 4096,
};

_Static_assert(SHM_BULK_SIZE / 4 + 2 * (SHM_MAX_PAYLOAD + WEFT_HEAD_MAX + WEFT_CACHE_LINE) <=
		       SHM_BULK_SIZE,
	       "a reader reaches a checkpoint before its writer can be stuck");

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
static WEFT_NOINLINE void claim_slots(const struct shm_conn *conn)
{
	uint32_t count = weft_min(conn->slots_limit - conn->slots_written, CLAIM_SLOTS);

	for (uint32_t i = 0; i < count; i++)
		shm_slot_at(conn->out, conn->slots_written + i)->urgent = false;
}

static inline void publish(struct shm_conn *conn, struct shm_slot *slot, size_t length, bool urgent)
{
	slot->length = (uint16_t)length;
	slot->urgent = urgent;
	if (slot == &conn->pair->baton) {
		conn->has_baton = false;
		atomic_store(&slot->sequence, 2 * conn->slots_written + conn->calling);
		return;
	}
	atomic_store(&slot->sequence, ++conn->slots_written);
	/* The reader's prefetches take lines that are not written yet. */
	weft_prefetch_to_write(shm_slot_at(conn->out, conn->slots_written + PREFETCH_AHEAD / 2));
	if (conn->slots_written % CLAIM_SLOTS == 0)
		claim_slots(conn);
}

static inline struct shm_slot *next_slot(struct shm_conn *conn, bool urgent)
{
	return conn->has_baton && !urgent ? &conn->pair->baton :
					    shm_slot_at(conn->out, conn->slots_written);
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
	if (size && (message->length < SHM_FILL_MIN || weft_shm_fill_wants_lines(&conn->filler)))
		prefetch_bulk(conn, size);
	return true;
}

bool weft_shm_send(struct weft_conn *base, const struct weft_message *message)
{
	struct shm_conn *conn = shm_conn_of(base);
	size_t head_length = message->head_length, length = head_length + message->length;
	struct shm_slot *slot = next_slot(conn, false);

	if (unlikely(length > sizeof(slot->message) || message->count > 1 ||
		     message->flags & WEFT_URGENT || conn->slots_written == conn->slots_limit))
		return send_any(conn, message);
	weft_copy_short(slot->message, message->head, head_length);
	if (message->count)
		weft_copy_short(slot->message + head_length, message->pieces->iov_base,
				length - head_length);
	publish(conn, slot, length, false);
	notify(conn);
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

static inline void receive(struct shm_conn *conn, const struct shm_slot *slot)
{
	uint32_t length = *(const volatile uint16_t *)&slot->length;
	_Alignas(uint64_t) char copy[sizeof(slot->message)];
	const char *message = slot->message;
	bool is_baton = slot == &conn->pair->baton;

	if (is_baton) {
		/* The handler may answer in it. */
		message = memcpy(copy, slot->message, sizeof(copy));
		conn->has_baton = true;
	} else {
		conn->slots_read++;
		if (unlikely(slot->urgent))
			atomic_store(&conn->in->urgent_seen, conn->slots_read);
	}
	if (length > sizeof(slot->message)) {
		uint32_t position = *(const volatile uint32_t *)&slot->position;

		if (unlikely(length > WEFT_HEAD_MAX + SHM_MAX_PAYLOAD ||
			     position % WEFT_CACHE_LINE ||
			     position % SHM_BULK_SIZE + length > SHM_BULK_SIZE)) {
			weft_channel_fail(conn->conn.channel, FI_EIO, "the peer sent a bad frame");
			return;
		}
		message = conn->in->bulk + position % SHM_BULK_SIZE;
		conn->bulk_read = position + bulk_size(length);
		/* Otherwise the payload would be fetched only once the head had come. */
		for (uint32_t at = 0; at < weft_min(length, PREFETCH_READ_MAX);
		     at += WEFT_CACHE_LINE)
			__builtin_prefetch(message + at);
	}
	weft_channel_deliver(conn->conn.channel, message, length);
	if (unlikely(conn->slots_read - conn->slots_told >= SHM_SLOTS / 4 ||
		     conn->bulk_read - conn->bulk_told >= SHM_BULK_SIZE / 4))
		checkpoint(conn);
}

static WEFT_NOINLINE unsigned int read_messages(struct shm_conn *conn, const struct shm_slot *slot)
{
	unsigned int count = 0;

	for (;;) {
		receive(conn, slot);
		/* After the baton, the writer most likely waits for an answer. */
		if (++count == READ_BATCH || slot == &conn->pair->baton)
			break;
		slot = next_message(conn);
		if (!slot)
			break;
		/* As if to write, so that the writer keeps no copy, and can prefetch them in turn. */
		for (uint32_t ahead = count == 1 ? 1 : PREFETCH_AHEAD; ahead <= PREFETCH_AHEAD;
		     ahead++)
			weft_prefetch_to_write(shm_slot_at(conn->in, conn->slots_read + ahead));
	}
	conn->heard = conn->link->passes;
	return count;
}

static inline unsigned int read_ring(struct shm_conn *conn)
{
	const struct shm_slot *slot = next_message(conn);
	unsigned int count;

	if (slot)
		return read_messages(conn, slot);
	count = unlikely(shm_chunks_left(load_relaxed(&conn->in->job.chunks))) ?
			weft_shm_help(conn) :
			0;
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
