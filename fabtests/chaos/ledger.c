#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include "chaos.h"

struct ledger *ledger;

void ledger_open(uint64_t letters_max)
{
	ledger = mmap(NULL, sizeof(*ledger) + letters_max * sizeof(ledger->letters[0]),
		      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	rig_check(ledger != MAP_FAILED, "no memory for the ledger");
	ledger->letters_max = letters_max;
}

static void mark(int rank, int other, enum trouble trouble, bool begins)
{
	ledger->member[rank].trouble[other][trouble] +=
		begins ? TROUBLE_STEP + 1 : TROUBLE_STEP - 1;
}

void ledger_mark(int one, int other, enum trouble trouble, bool begins)
{
	mark(one, other, trouble, begins);
	mark(other, one, trouble, begins);
}

void ledger_mark_absence(int rank, bool begins)
{
	for (int other = 0; other < RANKS; other++) {
		if (other != rank)
			mark(other, rank, TROUBLE_LETHAL, begins);
	}
}

/* A jolt counts, since a reset throws away what has arrived, and nobody is left to repeat it. */
static bool is_owed(int sender, const struct letter *letter)
{
	const _Atomic uint32_t *trouble = ledger->member[sender].trouble[letter->target];

	return letter->fate == FATE_BUFFERED && letter->calm && letter->target != sender &&
	       letter->trouble[TROUBLE_LETHAL] == trouble[TROUBLE_LETHAL] &&
	       letter->trouble[TROUBLE_JOLT] == trouble[TROUBLE_JOLT] &&
	       !trouble_is_on(trouble[TROUBLE_JOLT]);
}

static void await_letter(int rank, const struct letter *letter)
{
	const struct member *target = &ledger->member[letter->target];
	uint32_t due = chaos_now() + chaos.timeout / 2;

	chaos_await(letter->receipts || !is_owed(rank, letter) ||
			    target->lives[target->life].drained > due,
		    "rank %d does not poll", (int)letter->target);
}

size_t ledger_await_last_letters(int rank)
{
	size_t count = 0;

	for (int to = 0; to < RANKS; to++) {
		for (uint64_t tag = ledger->member[rank].last_letter[to]; tag != NO_LETTER;
		     tag = ledger->letters[tag].previous) {
			const struct letter *letter = &ledger->letters[tag];

			/*
			 * The target may have been stopped all through the first wait, and its first
			 * poll afterwards may come before its service thread has seen to the caller.
			 */
			await_letter(rank, letter);
			await_letter(rank, letter);
			if (!is_owed(rank, letter))
				continue;
			rig_check(letter->receipts,
				  "message %" PRIu64
				  " to rank %d had completed, and was lost as rank %d ended",
				  tag, to, rank);
			count++;
		}
	}
	return count;
}

void ledger_await_letters(void)
{
	for (uint64_t tag = 0; tag < ledger->letter_count; tag++) {
		const struct letter *letter = &ledger->letters[tag];

		chaos_await(letter->receipts || letter->fate == FATE_FAILED,
			    "message %" PRIu64 " to rank %d, posted at %u ms, never arrived", tag,
			    letter->target, letter->posted);
	}
}

uint64_t ledger_tally(enum tally tally)
{
	uint64_t sum = 0;

	for (int rank = 0; rank < RANKS; rank++)
		sum += ledger->member[rank].tally[tally];
	return sum;
}

uint64_t ledger_counter(enum counter counter)
{
	uint64_t sum = 0;

	for (int rank = 0; rank < RANKS; rank++)
		sum += ledger->member[rank].counters[counter];
	return sum;
}

const char *ledger_counter_name(enum counter counter)
{
	static const char *const names[COUNTERS] = {
		[COUNTER_PEERS_LOST] = "peers_lost",
		[COUNTER_PEERS_FAILED] = "peers_failed",
		[COUNTER_RECONNECTS] = "reconnects",
		[COUNTER_RETRANSMITS] = "retransmits",
		[COUNTER_SEND_EAGER] = "send_eager",
		[COUNTER_SEND_RENDEZVOUS] = "send_rendezvous",
		[COUNTER_ATOMIC_MESSAGE] = "atomic_message",
		[COUNTER_ATOMIC_DIRECT] = "atomic_direct",
		[COUNTER_ATOMIC_NIC] = "atomic_nic",
		[COUNTER_ATOMIC_LOOPBACK] = "atomic_loopback",
		[COUNTER_LOANS] = "loans",
		[COUNTER_FAILOVERS] = "failovers",
		[COUNTER_RAILS_RESTORED] = "rails_restored",
		[COUNTER_PEERS_TCP] = "peers_tcp",
	};
	static char peers[32];

	if (counter == COUNTER_STRIPED)
		return chaos.is_rc ? "pieces" : "bytes_striped";
	/* Datagrams need no new connection after an error. */
	if (counter == COUNTER_RECONNECTS && chaos.in_vm && !chaos.is_rc)
		return "qp_resets";
	if (counter != COUNTER_PEERS)
		return names[counter];
	snprintf(peers, sizeof(peers), "peers_%s", chaos.link);
	return peers;
}

/* Whether it may have arrived by then, between the receiver's last look at its queue and its end. */
static bool died_with_its_receiver(const struct letter *letter, uint32_t time)
{
	const struct member *target = &ledger->member[letter->target];

	for (uint32_t life = 0; life < target->life; life++) {
		if (target->lives[life].drained <= time &&
		    letter->posted <= target->lives[life].ended)
			return true;
	}
	return false;
}

/* The earliest time at which this letter or a later one is known to have arrived, or 0. */
static uint32_t reached(const struct letter *letter)
{
	uint32_t time = letter->passed ?: UINT32_MAX;

	if (letter->receipts)
		time = MIN(time, letter->received);
	if (letter->fate == FATE_DELIVERED)
		time = MIN(time, letter->ended);
	return time == UINT32_MAX ? 0 : time;
}

/* From the last to the first, so that each letter knows whether another has passed it. */
static void audit_letters(void)
{
	uint64_t received = 0, unread = 0, lost = 0;

	for (uint64_t tag = ledger->letter_count; tag--;) {
		const struct letter *letter = &ledger->letters[tag];
		uint32_t time = reached(letter);

		if (time && letter->previous != NO_LETTER)
			ledger->letters[letter->previous].passed = time;
		received += letter->receipts;
		if (letter->fate < FATE_BUFFERED || letter->receipts)
			continue;
		if (!time) {
			lost++;
			continue;
		}
		rig_check(died_with_its_receiver(letter, MAX(time, letter->ended)),
			  "message %" PRIu64 " to rank %d succeeded at %u ms, and was lost%s", tag,
			  letter->target, letter->ended,
			  letter->passed ? "; a later one arrived, with no error in between" : "");
		unread++;
	}
	printf("messages: %" PRIu64 " posted, %" PRIu64 " received once, %" PRIu64
	       " delivered to a rank that ended before it looked, %" PRIu64
	       " buffered and lost before an error or their sender's end\n",
	       (uint64_t)ledger->letter_count, received, unread, lost);
}

static void audit_order(void)
{
	for (uint64_t tag = 0; tag < ledger->letter_count; tag++) {
		const struct letter *letter = &ledger->letters[tag];
		uint64_t before = letter->previous;

		while (before != NO_LETTER && !ledger->letters[before].receipts)
			before = ledger->letters[before].previous;
		rig_check(!letter->receipts || before == NO_LETTER ||
				  ledger->letters[before].receive < letter->receive,
			  "message %" PRIu64 " passed message %" PRIu64, tag, before);
	}
}

static void audit_accounts(void)
{
	size_t audited = 0, in_doubt = 0, applied = 0;

	for (int rank = 0; rank < RANKS; rank++) {
		const struct member *owner = &ledger->member[rank];

		for (uint32_t i = 0; i < owner->account_count; i++) {
			const struct account *account = &owner->accounts[i];
			uint64_t value = owner->window[i];

			if (account->window == WINDOW_PRIVATE && !account->copied)
				continue;
			rig_check(value == account->settled || value == account->hoped,
				  "word %u of rank %d shows a lost or doubled operation", i, rank);
			audited++;
			in_doubt += account->settled != account->hoped;
			applied += value != account->settled;
		}
	}
	printf("words: %zu right at the end; the last operation was in doubt on %zu, and applied on %zu\n",
	       audited, in_doubt, applied);
}

void ledger_audit(void)
{
	audit_letters();
	if (chaos.rails)
		audit_order();
	audit_accounts();
}
