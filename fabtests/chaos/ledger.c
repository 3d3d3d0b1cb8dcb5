#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include "chaos.h"

struct ledger *ledger;

void ledger_open(uint64_t letters_max)
{
	ledger = mmap(NULL, sizeof(*ledger) + letters_max * sizeof(ledger->letters[0]),
		      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	rig_check(ledger != MAP_FAILED, "no memory for the ledger");
	ledger->letters_max = letters_max;
}

void ledger_mark(int one, int other, enum trouble trouble, bool begins)
{
	uint32_t change = begins ? TROUBLE_STEP + 1 : TROUBLE_STEP - 1;

	ledger->member[one].trouble[other][trouble] += change;
	ledger->member[other].trouble[one][trouble] += change;
}

void ledger_mark_all(int rank, enum trouble trouble, bool begins)
{
	for (int other = 0; other < RANKS; other++) {
		if (other != rank)
			ledger_mark(rank, other, trouble, begins);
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
		[COUNTER_RECONNECTS] = "reconnects",
		[COUNTER_RETRANSMITS] = "retransmits",
		[COUNTER_SEND_EAGER] = "send_eager",
		[COUNTER_SEND_RENDEZVOUS] = "send_rendezvous",
		[COUNTER_ATOMIC_MESSAGE] = "atomic_message",
		[COUNTER_ATOMIC_DIRECT] = "atomic_direct",
		[COUNTER_ATOMIC_NIC] = "atomic_nic",
		[COUNTER_ATOMIC_LOOPBACK] = "atomic_loopback",
	};
	static char peers[32];

	/* Datagrams need no new connection after an error. */
	if (counter == COUNTER_RECONNECTS && chaos.in_vm && !chaos.is_rc)
		return "qp_resets";
	if (counter != COUNTER_PEERS)
		return names[counter];
	snprintf(peers, sizeof(peers), "peers_%s", chaos.link);
	return peers;
}

/* Whether it may have arrived between the receiver's last look at its queue and its end. */
static bool died_with_its_receiver(const struct letter *letter)
{
	const struct member *target = &ledger->member[letter->target];

	for (uint32_t life = 0; life < target->life; life++) {
		if (target->lives[life].drained <= letter->ended &&
		    letter->posted <= target->lives[life].ended)
			return true;
	}
	return false;
}

static void audit_letters(void)
{
	uint64_t received = 0, unread = 0;

	for (uint64_t tag = 0; tag < ledger->letter_count; tag++) {
		const struct letter *letter = &ledger->letters[tag];

		received += letter->receipts;
		if (letter->fate != FATE_DELIVERED || letter->receipts)
			continue;
		rig_check(died_with_its_receiver(letter),
			  "message %" PRIu64 " to rank %d succeeded at %u ms, and was lost", tag,
			  letter->target, letter->ended);
		unread++;
	}
	printf("messages: %" PRIu64 " posted, %" PRIu64 " received once, %" PRIu64
	       " delivered to a rank that ended before it looked\n",
	       (uint64_t)ledger->letter_count, received, unread);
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
	audit_accounts();
}
