#include "exchange.h"

#define ADDS 4
#define MARKS 4
#define BULK (384 * KIB + 3 * WORD)
/* A copy may store a word twice, so it is left alone for this long. */
#define SETTLING (RIG_SECOND / 20)
#define TAKEN UINT64_C(0x7a4e7a4e7a4e7a4e)

static const size_t sizes[] = { 8, 200, LARGE, 5000, 40000, 1, LARGE + 7, 64 };
#define MESSAGES RIG_COUNT(sizes)

/* A rank's window. */
struct window {
	uint64_t added, fetched;
	uint64_t marks[MARKS];
	char written[BULK], readable[BULK];
	char write_from[BULK], read_into[BULK];
};

#define AT(to, field) (to)->addr, (to)->base + offsetof(struct window, field), (to)->key

static struct {
	uint64_t round;
	char out[MESSAGES][LARGE + 7], in[MESSAGES][LARGE + 7], expected[BULK];
	uint64_t marks[MARKS], fetched[ADDS];
	/* When each word that the other rank writes was first seen. */
	uint64_t seen[MARKS];
	bool taken[MARKS];
} own;

enum content {
	CONTENT_WRITE = MESSAGES,
	CONTENT_READ,
	CONTENT_MARKS,
	CONTENTS,
};

static uint64_t seed_of(int rank, size_t content)
{
	return (own.round * RIG_MAX_RANKS + rank) * CONTENTS + content + 1;
}

static void expect_content(const void *bytes, size_t size, int rank, size_t content)
{
	rig_note("round %llu, content %zu", (unsigned long long)own.round, content);
	rig_fill(own.expected, size, seed_of(rank, content));
	rig_same(bytes, own.expected, size);
}

static size_t post_messages(struct rig_ep *ep, int rank)
{
	fi_addr_t other = ep->peer[rank ^ 1].addr;

	for (size_t i = 0; i < MESSAGES; i++) {
		rig_fill(own.out[i], sizes[i], seed_of(rank, i));
		post_receive(ep, own.in[i], sizes[i], other, 0);
		rig_post(ep, fi_tsend(ep->fid, own.out[i], sizes[i], NULL, other, 0, own.out[i]));
	}
	return 2 * MESSAGES;
}

/* Every other round passes descriptors. */
static size_t post_accesses(struct rig_ep *ep, int rank)
{
	static const uint64_t one = 1;
	void *desc = own.round % 2 ? fi_mr_desc(ep->window.mr) : NULL;
	struct window *window = (void *)ep->window.memory;
	const struct rig_remote *to = &ep->peer[rank ^ 1];

	rig_fill(own.marks, sizeof(own.marks), seed_of(rank, CONTENT_MARKS));
	rig_fill(window->write_from, BULK, seed_of(rank, CONTENT_WRITE));
	for (size_t i = 0; i < MARKS; i++)
		rig_post(ep, fi_write(ep->fid, &own.marks[i], WORD, NULL, AT(to, marks[i]), ep));
	for (size_t i = 0; i < ADDS; i++)
		rig_post(ep,
			 fi_atomic(ep->fid, &one, 1, NULL, AT(to, added), FI_UINT64, FI_SUM, ep));
	rig_post(ep, fi_write(ep->fid, window->write_from, BULK, desc, AT(to, written), ep));
	rig_post(ep, fi_read(ep->fid, window->read_into, BULK, desc, AT(to, readable), ep));
	for (size_t i = 0; i < ADDS; i++)
		rig_post(ep, fi_fetch_atomic(ep->fid, &one, 1, NULL, &own.fetched[i], NULL,
					     AT(to, fetched), FI_UINT64, FI_SUM, &own.fetched[i]));
	return MARKS + 2 * ADDS + 2;
}

/* As a program would that waits for a flag and then resets it. A repeated write would undo that. */
static void take_marks(struct window *window, int writer)
{
	uint64_t marks[MARKS], now = rig_now();

	rig_fill(marks, sizeof(marks), seed_of(writer, CONTENT_MARKS));
	for (size_t i = 0; i < MARKS; i++) {
		if (own.taken[i] || rig_watch_word(&window->marks[i]) != marks[i])
			continue;
		own.seen[i] = own.seen[i] ?: now;
		own.taken[i] = now - own.seen[i] > SETTLING;
		if (own.taken[i])
			window->marks[i] = TAKEN;
	}
}

static void judge(struct rig *rig, const struct fi_cq_err_entry *entry)
{
	uint64_t *result = entry->op_context;
	bool is_fetch = result >= own.fetched && result < own.fetched + ADDS;

	if (entry->err == FI_EIO && is_fetch && rig_lends(rig->link))
		*result = UINT64_MAX;
	else
		rig_check(!entry->err, "an operation with flags %#llx failed: %s",
			  (unsigned long long)entry->flags,
			  fi_cq_strerror(rig->ep.cq, entry->prov_errno, entry->err_data, NULL, 0));
}

static void await_entries(struct rig *rig, size_t count)
{
	struct fi_cq_err_entry entry;

	rig_wait_for("the operations of a round", count) {
		take_marks((void *)rig->ep.window.memory, rig->rank ^ 1);
		if (rig_poll(&rig->ep, &entry)) {
			judge(rig, &entry);
			count--;
		} else {
			rig_nap();
		}
	}
}

static void audit(struct rig *rig)
{
	const struct window *window = (void *)rig->ep.window.memory;
	int other = rig->rank ^ 1;
	uint64_t marks[MARKS];
	unsigned int olds = 0;

	for (size_t i = 0; i < MESSAGES; i++)
		expect_content(own.in[i], sizes[i], other, i);
	expect_content(window->written, BULK, other, CONTENT_WRITE);
	expect_content(window->read_into, BULK, other, CONTENT_READ);
	rig_fill(marks, sizeof(marks), seed_of(other, CONTENT_MARKS));
	for (size_t i = 0; i < MARKS; i++)
		rig_check(window->marks[i] == (own.taken[i] ? TAKEN : marks[i]), "a write was %s",
			  own.taken[i] ? "repeated" : "lost");
	rig_equal(window->added, (own.round + 1) * ADDS);
	rig_equal(window->fetched, (own.round + 1) * ADDS);
	for (size_t i = 0; i < ADDS; i++) {
		uint64_t old = own.fetched[i] - own.round * ADDS;

		if (own.fetched[i] == UINT64_MAX)
			continue;
		rig_true(old < ADDS && !(olds & 1U << old));
		olds |= 1U << old;
	}
}

void exchange(struct rig *rig, void (*mishap)(void))
{
	struct window *window = (void *)rig->ep.window.memory;
	size_t count;

	memset(own.seen, 0, sizeof(own.seen));
	memset(own.taken, 0, sizeof(own.taken));
	rig_fill(window->readable, BULK, seed_of(rig->rank, CONTENT_READ));
	rig_barrier(rig);
	count = post_messages(&rig->ep, rig->rank);
	count += post_accesses(&rig->ep, rig->rank);
	if (mishap && rig->rank == 0) {
		for (uint64_t until = rig_now() + 3 * SETTLING; rig_now() < until; rig_nap()) {
			rig_idle();
			take_marks(window, 1);
		}
		mishap();
	}
	await_entries(rig, count);
	op_flush(&rig->ep, &rig->ep.peer[rig->rank ^ 1]);
	rig_barrier(rig);
	audit(rig);
	own.round++;
}

bool everywhere(struct rig *rig, bool condition)
{
	bool all = true;

	rig->board[rig->rank] = condition;
	rig_barrier(rig);
	for (int rank = 0; rank < rig->ranks; rank++)
		all &= rig->board[rank];
	rig_barrier(rig);
	return all;
}
