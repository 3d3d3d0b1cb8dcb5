#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <rdma/fi_tagged.h>
#include "bulk.h"
#include "pages.h"
#include "traffic.h"

#define SLOTS 6 /* for each peer */
/* More than all senders can keep waiting, so that no message is left unmatched for long. */
#define RECEIVES (2 * RANKS * SLOTS)
#define BURST 8
#define LETTER_MAX 300007
/* Leaves a rank that is down alone for a while, which saves accounts. */
#define BACK_OFF 100
#define INJECT_MAX 256
#define EAGER_EVERYWHERE 8000
/* The rank this far on gets only sends that complete at once, so no other failure can hide a loss. */
#define ONE_WAY_DISTANCE 3
/* A copy may store a word twice, so a word that was written is left alone for this long. */
#define SETTLING 50

enum kind {
	KIND_SEND,
	KIND_BUFFERED_SEND,
	KIND_ADD,   /* the NIC can do it */
	KIND_XOR,   /* a message, and on lent memory the loopback */
	KIND_ADD32, /* a message, and the CPU */
	KIND_WRITE,
	KIND_READ,
	KIND_MOVING_WRITE,
	KIND_MOVING_READ,
	KIND_BULK,	 /* this and the next only with --rails */
	KIND_COMMON_ADD, /* with no result */
	KIND_RECEIVE,
};

/* The context of one operation at a time. */
struct slot {
	enum kind kind;
	bool busy;
	int target;
	uint32_t posted;
	uint32_t landed;	    /* when its write was first seen at the target, or 0 */
	uint32_t trouble[TROUBLES]; /* when it was posted */
	bool calm[TROUBLES];	    /* the connection was then known to be past that trouble */
	char *bytes;
	uint64_t tag;
	struct pages_access moving;
	struct account *accounts[WINDOWS], *account;
	uint64_t operand, result;
};

static struct {
	int rank;
	struct member *own;
	struct fid_ep *ep;
	uint64_t random;
	bool cancelling;
	uint32_t receives_posted;
	struct peer {
		struct slot slots[SLOTS];
		uint32_t outlived[TROUBLES]; /* the latest state that the connection is past */
		uint32_t answered_in;	     /* the same for lethal trouble, by an answer alone */
		uint32_t
			stranded_in; /* the state of the cable at the last one-way send without it */
		uint32_t rest_until;
		struct bulk bulk;
	} peers[RANKS];
	struct slot receives[RECEIVES];
	char expected[LETTER_MAX];
} traffic;

static uint64_t draw(uint64_t bound)
{
	return rig_random(&traffic.random) % bound;
}

static size_t draw_size(void)
{
	static const size_t most[32] = { LETTER_MAX, 100000, 100000, 20000, 8000, 8000, 8000 };
	size_t bound = most[draw(RIG_COUNT(most))] ?: INJECT_MAX;

	return bound - draw(bound > INJECT_MAX ? bound / 8 : bound + 1);
}

static void post_receive(struct slot *slot)
{
	slot->kind = KIND_RECEIVE;
	slot->tag = traffic.receives_posted++;
	slot->busy = true;
	rig_ok(fi_trecv(traffic.ep, slot->bytes, LETTER_MAX, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX,
			slot));
}

static void begin(struct slot *slot, enum kind kind)
{
	const struct peer *peer = &traffic.peers[slot->target];

	slot->kind = kind;
	slot->busy = true;
	slot->posted = chaos_now();
	slot->landed = 0;
	for (enum trouble trouble = 0; trouble < TROUBLES; trouble++) {
		uint32_t state = traffic.own->trouble[slot->target][trouble];

		slot->trouble[trouble] = state;
		slot->calm[trouble] = !trouble_is_on(state) && state == peer->outlived[trouble];
	}
}

static struct letter *write_letter(struct slot *slot, enum kind kind, size_t size)
{
	struct letter *letter;

	begin(slot, kind);
	slot->tag = ledger->letter_count++;
	rig_check(slot->tag < ledger->letters_max, "the ledger is full");
	rig_fill(slot->bytes, size, slot->tag);
	letter = &ledger->letters[slot->tag];
	letter->previous = traffic.own->last_letter[slot->target];
	letter->size = (uint32_t)size;
	letter->target = (uint8_t)slot->target;
	letter->posted = slot->posted;
	letter->calm = slot->calm[TROUBLE_LETHAL];
	memcpy(letter->trouble, slot->trouble, sizeof(letter->trouble));
	traffic.own->last_letter[slot->target] = slot->tag;
	return letter;
}

static void post_send(struct slot *slot, enum kind kind, size_t size)
{
	static const uint64_t levels[] = { FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					   FI_MATCH_COMPLETE };
	struct iovec iov = { slot->bytes, size };
	struct fi_msg_tagged msg = { &iov, NULL, 1, (fi_addr_t)slot->target, 0, 0, slot, 0 };

	write_letter(slot, kind, size);
	msg.tag = slot->tag;
	rig_ok(fi_tsendmsg(traffic.ep, &msg,
			   kind == KIND_SEND ? levels[draw(RIG_COUNT(levels))] :
					       FI_INJECT_COMPLETE));
}

static void seal(struct letter *letter, enum fate fate)
{
	letter->ended = chaos_now();
	letter->fate = fate;
}

static void inject(int target)
{
	char bytes[INJECT_MAX];
	struct slot slot = { .target = target, .bytes = bytes };
	struct letter *letter = write_letter(&slot, KIND_BUFFERED_SEND, draw(INJECT_MAX + 1));
	ssize_t status = fi_tinject(traffic.ep, bytes, letter->size, (fi_addr_t)target, slot.tag);

	rig_true(!status || status == -FI_EAGAIN);
	seal(letter, status ? FATE_FAILED : FATE_BUFFERED);
}

void traffic_take_leave(void)
{
	for (int target = 0; target < RANKS; target++)
		inject(target);
}

static struct account *account_of(struct slot *slot, enum window window)
{
	struct member *owner = &ledger->member[slot->target];
	struct account *account = slot->accounts[window];
	uint32_t life = owner->life, index;

	if (account && (window == WINDOW_SHARED || account->life == life))
		return account;
	index = owner->account_count++;
	rig_check(index < COMMON_WORD, "the ledger is out of accounts");
	account = &owner->accounts[index];
	account->life = life;
	account->window = window;
	return slot->accounts[window] = account;
}

static uint64_t apply(enum kind kind, uint64_t value, uint64_t operand)
{
	switch (kind) {
	case KIND_ADD:
		return value + operand;
	case KIND_XOR:
		return value ^ operand;
	case KIND_ADD32:
		return (value & ~(uint64_t)UINT32_MAX) | (uint32_t)(value + operand);
	case KIND_WRITE:
		return operand;
	default:
		return value;
	}
}

static void post_transfer(struct slot *slot, bool writes, uint64_t offset, uint64_t key)
{
	struct iovec iov = { &slot->operand, sizeof(slot->operand) };
	struct fi_rma_iov range = { offset, iov.iov_len, key };
	fi_addr_t to = (fi_addr_t)slot->target;

	if (writes)
		rig_ok(fi_writemsg(traffic.ep,
				   &(struct fi_msg_rma){ &iov, NULL, 1, to, &range, 1, slot, 0 },
				   FI_DELIVERY_COMPLETE));
	else
		rig_ok(fi_read(traffic.ep, &slot->result, range.len, NULL, to, offset, key, slot));
}

static void post_access(struct slot *slot, enum kind kind)
{
	struct account *account = account_of(slot, draw(WINDOWS));
	uint64_t offset = (account - ledger->member[slot->target].accounts) * sizeof(uint64_t);
	uint64_t key = traffic_key(account->window, account->life);

	begin(slot, kind);
	slot->account = account;
	slot->operand = rig_random(&traffic.random);
	slot->result = ~account->settled;
	account->hoped = apply(kind, account->settled, slot->operand);
	if (kind == KIND_WRITE || kind == KIND_READ)
		post_transfer(slot, kind == KIND_WRITE, offset, key);
	else
		rig_ok(fi_fetch_atomic(traffic.ep, &slot->operand, 1, NULL, &slot->result, NULL,
				       (fi_addr_t)slot->target, offset, key,
				       kind == KIND_ADD32 ? FI_UINT32 : FI_UINT64,
				       kind == KIND_XOR ? FI_BXOR : FI_SUM, slot));
}

static void post_moving_access(struct slot *slot, bool writes)
{
	begin(slot, writes ? KIND_MOVING_WRITE : KIND_MOVING_READ);
	slot->account = NULL;
	slot->operand = rig_random(&traffic.random);
	slot->result = 0;
	slot->moving = pages_begin(slot->target, writes);
	post_transfer(slot, writes, slot->moving.word * sizeof(uint64_t), TRAFFIC_MOVING_KEY);
}

static void post_common_add(struct slot *slot)
{
	begin(slot, KIND_COMMON_ADD);
	slot->operand = rig_random(&traffic.random);
	ledger->member[slot->target].common_sum += slot->operand;
	rig_ok(fi_atomicmsg(
		traffic.ep,
		&(struct fi_msg_atomic){ &(struct fi_ioc){ &slot->operand, 1 }, NULL, 1,
					 (fi_addr_t)slot->target,
					 &(struct fi_rma_ioc){ COMMON_WORD * sizeof(uint64_t), 1,
							       traffic_key(WINDOW_PRIVATE, 0) },
					 1, FI_UINT64, FI_SUM, slot, 0 },
		FI_DELIVERY_COMPLETE));
}

static struct slot *free_slot(struct peer *peer)
{
	for (struct slot *slot = peer->slots; slot < peer->slots + SLOTS; slot++) {
		if (!slot->busy)
			return slot;
	}
	return NULL;
}

static void post_any(struct peer *peer, struct slot *slot)
{
	static const enum kind mix[] = { KIND_SEND,  KIND_SEND,	 KIND_SEND, KIND_BUFFERED_SEND,
					 KIND_ADD,   KIND_ADD,	 KIND_ADD,  KIND_XOR,
					 KIND_ADD32, KIND_WRITE, KIND_READ };
	enum kind kind = mix[draw(RIG_COUNT(mix))];

	/* Only a peer that gets many is striped to. */
	if (chaos.rails && !peer->bulk.busy &&
	    !draw(slot->target == (traffic.rank + 1) % RANKS ? 2 : 48)) {
		begin(slot, KIND_BULK);
		bulk_post(&peer->bulk, traffic.ep, slot, &traffic.random);
	} else if (chaos.rails && !draw(6)) {
		post_common_add(slot);
	} else if (pages_move(slot->target) && !draw(3)) {
		post_moving_access(slot, draw(2));
	} else if (kind > KIND_BUFFERED_SEND) {
		post_access(slot, kind);
	} else {
		post_send(slot, kind, draw_size());
		slot = kind == KIND_BUFFERED_SEND ? free_slot(peer) : NULL;
		if (slot)
			post_send(slot, KIND_SEND, draw_size());
	}
}

/* One send for each pull: later ones would fail with the connection, and so tell of the loss. */
static void post_one_way(struct peer *peer, struct slot *slot)
{
	uint32_t cut = traffic.own->trouble[slot->target][TROUBLE_CUT];

	if (trouble_is_on(cut)) {
		if (peer->stranded_in == cut)
			return;
		peer->stranded_in = cut;
		ledger->member[slot->target].tally[TALLY_STRANDED]++;
	}
	if (draw(2))
		post_send(slot, KIND_BUFFERED_SEND, draw(EAGER_EVERYWHERE) >> draw(8));
	else
		inject(slot->target);
}

void traffic_burst(void)
{
	for (int i = 0; i < BURST; i++) {
		struct peer *peer = &traffic.peers[draw(RANKS)];
		struct slot *slot = free_slot(peer);

		if (!slot || chaos_now() < peer->rest_until)
			continue;
		if (slot->target != (traffic.rank + ONE_WAY_DISTANCE) % RANKS)
			post_any(peer, slot);
		else
			post_one_way(peer, slot);
	}
}

static bool is_unchanged(const struct slot *slot, enum trouble trouble)
{
	return slot->trouble[trouble] == traffic.own->trouble[slot->target][trouble];
}

static bool is_pull_overdone(void)
{
	uint32_t overdone_at = ledger->overdone_at;

	return overdone_at && chaos_now() > overdone_at;
}

static bool was_spared(const struct slot *slot, enum trouble trouble)
{
	return !is_pull_overdone() && slot->calm[trouble] && is_unchanged(slot, trouble);
}

/*
 * After a trouble, operations may still meet the old connection. Once one of them has failed, or a
 * message has been answered, those that follow have no excuse.
 */
static void outlive(const struct slot *slot, enum trouble trouble)
{
	if (is_unchanged(slot, trouble))
		traffic.peers[slot->target].outlived[trouble] = slot->trouble[trouble];
}

static void judge_failure(const struct slot *slot, const struct fi_cq_err_entry *entry)
{
	_Atomic uint64_t *tally = ledger->member[slot->target].tally;
	bool by_nic = chaos.is_rc && (slot->kind == KIND_ADD || slot->kind == KIND_WRITE);
	const struct account *account = slot->kind > KIND_BUFFERED_SEND ? slot->account : NULL;

	traffic.peers[slot->target].rest_until = chaos_now() + BACK_OFF;
	/* The key of the life before says nothing about the connection. */
	if (entry->err == FI_EKEYREJECTED && account && account->window == WINDOW_PRIVATE &&
	    account->life != ledger->member[slot->target].life)
		return;
	if (entry->err == FI_EIO && by_nic && was_spared(slot, TROUBLE_LETHAL) &&
	    !was_spared(slot, TROUBLE_JOLT)) {
		tally[TALLY_IN_DOUBT]++;
		return;
	}
	rig_check(
		!was_spared(slot, TROUBLE_LETHAL),
		"an operation of kind %d to rank %d, posted at %u ms, failed for no reason: %s (%.*s)",
		slot->kind, slot->target, slot->posted, fi_strerror(entry->err),
		(int)entry->err_data_size, (const char *)entry->err_data);
	tally[TALLY_FAILED]++;
	traffic.own->last_letter[slot->target] = NO_LETTER;
	if (trouble_is_on(traffic.own->trouble[slot->target][TROUBLE_CUT]))
		tally[TALLY_CUT_OFF]++;
	if (entry->err != FI_EIO)
		outlive(slot, TROUBLE_LETHAL);
}

static void judge_failure_on_rails(struct slot *slot, const struct fi_cq_err_entry *entry)
{
	rig_check(entry->err == FI_EIO && slot->kind == KIND_ADD && chaos.is_rc,
		  "an operation of kind %d to rank %d, posted at %u ms, failed at %u ms: %s (%.*s)",
		  slot->kind, slot->target, slot->posted, chaos_now(), fi_strerror(entry->err),
		  (int)entry->err_data_size, (const char *)entry->err_data);
	ledger->member[slot->target].tally[TALLY_IN_DOUBT]++;
	slot->result = slot->account->settled;
}

static void judge_success(const struct slot *slot)
{
	_Atomic uint64_t *tally = ledger->member[slot->target].tally;
	bool answered = slot->kind != KIND_BUFFERED_SEND;
	bool was_cut = answered && trouble_is_on(slot->trouble[TROUBLE_CUT]);

	rig_check(!was_cut || !is_unchanged(slot, TROUBLE_CUT),
		  "an operation of kind %d reached rank %d without a cable", slot->kind,
		  slot->target);
	if (!answered)
		return;
	tally[slot->kind == KIND_SEND ? TALLY_MESSAGES : TALLY_ACCESSES]++;
	if (was_spared(slot, TROUBLE_LETHAL)) {
		tally[TALLY_PROTECTED]++;
		tally[TALLY_PATIENT] += chaos_now() - slot->posted > chaos.timeout;
		tally[TALLY_DELAYED] += was_cut;
	}
	if (slot->kind == KIND_SEND) {
		outlive(slot, TROUBLE_LETHAL);
		outlive(slot, TROUBLE_JOLT);
		if (is_unchanged(slot, TROUBLE_LETHAL))
			traffic.peers[slot->target].answered_in = slot->trouble[TROUBLE_LETHAL];
	}
}

void traffic_hear_of_loss(const struct fi_cq_err_entry *entry, const char *text)
{
	uint32_t state;
	int target;

	rig_check(!chaos.rails, "sends that had completed failed: %s", text);
	target = network_rank_in(text);
	state = traffic.own->trouble[target][TROUBLE_LETHAL];
	rig_true(entry->err && entry->flags & FI_SEND);
	rig_check(trouble_is_on(state) || state != traffic.peers[target].answered_in ||
			  is_pull_overdone(),
		  "sends that had completed failed for no reason: %s", text);
	ledger->member[target].tally[TALLY_TOLD]++;
	traffic.peers[target].rest_until = chaos_now() + BACK_OFF;
	traffic.own->last_letter[target] = NO_LETTER;
}

static void end_send(const struct slot *slot, bool failed)
{
	seal(&ledger->letters[slot->tag], failed		  ? FATE_FAILED :
					  slot->kind == KIND_SEND ? FATE_DELIVERED :
								    FATE_BUFFERED);
}

static void end_access(struct slot *slot, bool failed)
{
	struct account *account = slot->account;
	uint64_t mask = slot->kind == KIND_ADD32 ? UINT32_MAX : UINT64_MAX;

	if (failed) {
		slot->accounts[account->window] = NULL;
		return;
	}
	rig_check(
		slot->kind == KIND_WRITE || !((slot->result ^ account->settled) & mask),
		"an operation was lost or doubled in window %d of rank %d: one of kind %d, posted at "
		"%u ms to make %" PRIx64 " into %" PRIx64 ", found %" PRIx64
		" at %u ms; the one before, of kind %d, found %" PRIx64,
		account->window, slot->target, slot->kind, slot->posted, account->settled,
		account->hoped, slot->result, chaos_now(), account->former_kind, account->former);
	account->former = account->settled;
	account->former_kind = slot->kind;
	account->settled = account->hoped;
}

static void sign_receipt(const struct slot *slot, const struct fi_cq_err_entry *entry)
{
	uint64_t tag = entry->tag;

	rig_check(tag < ledger->letter_count && ledger->letters[tag].target == traffic.rank,
		  "message %" PRIu64 " was not sent here", tag);
	rig_equal(entry->len, ledger->letters[tag].size);
	rig_fill(traffic.expected, entry->len, tag);
	rig_same(slot->bytes, traffic.expected, entry->len);
	ledger->letters[tag].received = chaos_now();
	ledger->letters[tag].receive = (uint32_t)slot->tag;
	rig_check(!ledger->letters[tag].receipts++, "message %" PRIu64 " arrived twice", tag);
}

void traffic_end_one(const struct fi_cq_err_entry *entry)
{
	struct slot *slot = entry->op_context;
	bool is_moving = slot->kind == KIND_MOVING_WRITE || slot->kind == KIND_MOVING_READ;
	uint32_t age = chaos_now() - slot->posted;

	rig_check(slot->busy, "an operation of kind %d ended twice", slot->kind);
	slot->busy = false;
	/* A receive that fails leaves no receipt, so its sender must not succeed. */
	if (slot->kind == KIND_RECEIVE) {
		rig_check(!entry->err || !chaos.rails || traffic.cancelling,
			  "a receive failed: %.*s", (int)entry->err_data_size,
			  (const char *)entry->err_data);
		if (!entry->err)
			sign_receipt(slot, entry);
		if (!traffic.cancelling)
			post_receive(slot);
		return;
	}
	if (entry->err == FI_EFAULT && is_moving)
		pages_judge_fault(&slot->moving);
	else if (entry->err && chaos.rails)
		judge_failure_on_rails(slot, entry);
	else if (entry->err)
		judge_failure(slot, entry);
	else
		judge_success(slot);
	if (slot->kind <= KIND_BUFFERED_SEND)
		end_send(slot, entry->err);
	else if (slot->kind < KIND_MOVING_WRITE)
		end_access(slot, entry->err && !chaos.rails);
	else if (slot->kind == KIND_BULK)
		bulk_end(&traffic.peers[slot->target].bulk);
	else if (is_moving && !entry->err)
		pages_judge_success(&slot->moving,
				    slot->kind == KIND_MOVING_WRITE ? slot->operand : slot->result);
	if (age > traffic.own->longest)
		traffic.own->longest = age;
}

/* Plays a target that has seen a flag and resets it. A repeated write would undo that. */
static void answer_write(struct slot *slot, uint32_t now)
{
	struct member *target = &ledger->member[slot->target];
	uint64_t *word;

	if (slot->kind != KIND_WRITE || slot->account->window != WINDOW_SHARED)
		return;
	word = &target->window[slot->account - target->accounts];
	if (slot->account->hoped != slot->operand || rig_watch_word(word) != slot->operand)
		return;
	slot->landed = slot->landed ?: now;
	if (now - slot->landed > SETTLING) {
		slot->account->hoped = ~slot->operand;
		*word = ~slot->operand;
	}
}

size_t traffic_check_pending(void)
{
	uint32_t now = chaos_now(), oldest = now;
	size_t count = 0;

	for (struct peer *peer = traffic.peers; peer < traffic.peers + RANKS; peer++) {
		for (struct slot *slot = peer->slots; slot < peer->slots + SLOTS; slot++) {
			if (!slot->busy)
				continue;
			rig_check(
				now - slot->posted < chaos_patience(),
				"an operation of kind %d to rank %d, posted at %u ms, never ended",
				slot->kind, slot->target, slot->posted);
			if (chaos.rails)
				answer_write(slot, now);
			oldest = MIN(oldest, slot->posted);
			count++;
		}
	}
	traffic.own->settled = oldest;
	return count;
}

void traffic_cancel_receives(void)
{
	traffic.cancelling = true;
	for (size_t i = 0; i < RECEIVES; i++)
		rig_ok(fi_cancel(&traffic.ep->fid, &traffic.receives[i]));
}

size_t traffic_receives_left(void)
{
	size_t count = 0;

	for (size_t i = 0; i < RECEIVES; i++)
		count += traffic.receives[i].busy;
	return count;
}

void traffic_start(int rank, struct fid_ep *ep, uint64_t seed)
{
	traffic.rank = rank;
	traffic.own = &ledger->member[rank];
	traffic.ep = ep;
	traffic.random = seed;
	for (int target = 0; target < RANKS; target++) {
		struct peer *peer = &traffic.peers[target];

		/* A new life has no connection that an earlier trouble could have harmed. */
		for (enum trouble trouble = 0; trouble < TROUBLES; trouble++)
			peer->outlived[trouble] = traffic.own->trouble[target][trouble];
		peer->answered_in = peer->outlived[TROUBLE_LETHAL];
		traffic.own->last_letter[target] = NO_LETTER;
		if (chaos.rails)
			bulk_open(&peer->bulk, rank, target);
		for (size_t i = 0; i < SLOTS; i++) {
			peer->slots[i].target = target;
			peer->slots[i].bytes = rig_alloc(LETTER_MAX);
		}
	}
	for (size_t i = 0; i < RECEIVES; i++) {
		traffic.receives[i].bytes = rig_alloc(LETTER_MAX);
		post_receive(&traffic.receives[i]);
	}
}
