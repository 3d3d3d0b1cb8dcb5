/*
 * An update holds the lock of the page in which its elements start. The loans change only under
 * all of those locks, so any one of them is enough to read the loans, and a word cannot change
 * hands in the middle of an update.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/lock.h>
#include "arbiter.h"
#include "loan.h"
#include "port_flags.h"

enum {
	STRIPES = 256,
	STRIPE_BYTES = 4096,
	WORD = sizeof(uint64_t)
};

_Static_assert(WEFT_LOOPBACK_BATCH <= 32, "each element of a batch has a bit");

static struct {
	_Alignas(WEFT_CACHE_LINE) struct weft_lock lock;
} stripes[STRIPES];

/* Sorted by start. Loans overlap only if they are to the same NIC. */
static struct {
	struct entry {
		struct weft_loan *loan;
		struct weft_loan
			*furthest; /* of this one and those before, the one that ends last */
	} * entries;
	size_t count;
} loans;

/* A child's memory is its own, and none of it is pinned. */
static void forget_in_child(void)
{
	memset(stripes, 0, sizeof(stripes));
	loans.count = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static void lock_all(void)
{
	for (size_t i = 0; i < STRIPES; i++)
		weft_lock(&stripes[i].lock);
}

static void unlock_all(void)
{
	for (size_t i = 0; i < STRIPES; i++)
		weft_unlock(&stripes[i].lock);
}

/* How many loans start at the address or before it. */
static size_t rank(uintptr_t address)
{
	size_t low = 0, high = loans.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (loans.entries[middle].loan->start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The loan that covers a word, or NULL. Lowers count to the words for which the answer holds. */
static const struct weft_loan *loan_at(uintptr_t word, size_t *count)
{
	size_t before = rank(word);
	const struct weft_loan *loan = before ? loans.entries[before - 1].furthest : NULL;

	if (loan && loan->end > word) {
		*count = weft_min(*count, (loan->end - word) / WORD);
		return loan;
	}
	if (before < loans.count)
		*count = weft_min(*count, (loans.entries[before].loan->start - word) / WORD);
	return NULL;
}

/* Tells every loan that covers a word, since the word is held only when all are recalled. */
static void note_loopback(uintptr_t word, size_t count)
{
	for (size_t i = rank(word); i-- && loans.entries[i].furthest->end > word;) {
		if (loans.entries[i].loan->end > word)
			weft_loan_looped(loans.entries[i].loan, count);
	}
}

static void index_loans(void)
{
	struct weft_loan *furthest = NULL;

	for (size_t i = 0; i < loans.count; i++) {
		if (!furthest || loans.entries[i].loan->end > furthest->end)
			furthest = loans.entries[i].loan;
		loans.entries[i].furthest = furthest;
	}
}

static bool add_loan(struct weft_loan *loan)
{
	size_t at = rank(loan->start);
	struct entry *entries;

	for (size_t i = 0; i < loans.count; i++) {
		const struct weft_loan *other = loans.entries[i].loan;

		if (other->nic != loan->nic && other->start < loan->end && loan->start < other->end)
			return false;
	}
	entries = weft_reallocarray(loans.entries, loans.count + 1, sizeof(*entries));
	if (!entries)
		return false;
	memmove(entries + at + 1, entries + at, (loans.count - at) * sizeof(*entries));
	entries[at].loan = loan;
	loans.entries = entries;
	loans.count++;
	index_loans();
	return true;
}

static void keep_first(size_t count)
{
	loans.count = count;
	index_loans();
	if (!count) {
		free(loans.entries);
		loans.entries = NULL;
		weft_port_flags_close();
	}
}

static void remove_loan(struct weft_loan *loan)
{
	size_t kept = 0;

	for (size_t i = 0; i < loans.count; i++) {
		if (loans.entries[i].loan != loan)
			loans.entries[kept++] = loans.entries[i];
	}
	atomic_store(&loan->active, false);
	keep_first(kept);
}

/* Whether it takes the process's flag for its port, while it is active. */
static bool needs_flag(const struct weft_loan *loan, const struct weft_nic *nic)
{
	return loan->nic == nic && loan->fixed && !loan->coherent;
}

/* A NIC's fixed loans are either all active or all suspended. */
static bool has_fixed_loan(const struct weft_nic *nic, bool active)
{
	for (size_t i = 0; i < loans.count; i++) {
		const struct weft_loan *loan = loans.entries[i].loan;

		if (needs_flag(loan, nic) && atomic_load(&loan->active) == active)
			return true;
	}
	return false;
}

/*
 * Ends or suspends the loans to a NIC whose loopback has failed. No worker can be waited for here, so the
 * borrowers' queue pairs are broken. That comes last: whoever has seen a loan active had its queue pair by
 * then. The NIC may have closed if it has no loan.
 */
static WEFT_COLD void take_back(struct weft_nic *nic)
{
	size_t kept = 0;
	bool any = false;

	for (size_t i = 0; i < loans.count; i++) {
		struct weft_loan *loan = loans.entries[i].loan;

		if (loan->nic != nic || loan->fixed)
			loans.entries[kept++] = loans.entries[i];
		if (loan->nic == nic && !(loan->fixed && loan->coherent))
			any |= atomic_exchange(&loan->active, false);
	}
	if (any) {
		weft_nic_stop_peers(nic);
		weft_port_flag_lower(weft_nic_port_id(nic));
	}
	keep_first(kept);
}

/* Makes the NIC's suspended loans active, unless its port is down. The NIC may have closed if it has none. */
static WEFT_COLD int resume(struct weft_nic *nic)
{
	if (!has_fixed_loan(nic, false))
		return 0;
	if (!has_fixed_loan(nic, true)) {
		int err;

		if (weft_loopback_port_is_down(nic))
			return 0;
		err = weft_port_flag_raise(weft_nic_port_id(nic));
		if (err)
			return err;
	}
	for (size_t i = 0; i < loans.count; i++) {
		if (needs_flag(loans.entries[i].loan, nic))
			atomic_store(&loans.entries[i].loan->active, true);
	}
	return 0;
}

void weft_arbiter_follow_port(struct weft_nic *nic)
{
	lock_all();
	if (has_fixed_loan(nic, true) && weft_loopback_port_is_down(nic))
		take_back(nic);
	unlock_all();
}

bool weft_arbiter_lend(struct weft_loan *loan, struct weft_nic *nic, struct weft_pin *pin,
		       bool fixed)
{
	enum weft_nic_atomics atomics;
	bool lent;

	if (atomic_load(&loan->active) || loan->fixed)
		return false;
	lock_all();
	atomics = weft_nic_atomics(nic);
	loan->nic = nic;
	loan->pin = pin;
	loan->coherent = atomics == WEFT_NIC_ATOMICS_GLOB;
	loan->start = weft_align_up((uintptr_t)pin->base, WORD);
	loan->end = ((uintptr_t)pin->base + pin->length) / WORD * WORD;
	if (!fixed)
		resume(nic);
	/* A suspended loan may have the same words, and its CPU would meet this one's borrowers. */
	lent = loan->start < loan->end && (fixed || !has_fixed_loan(nic, false)) && add_loan(loan);
	loan->fixed = lent && fixed;
	atomic_store(&loan->active, lent && !needs_flag(loan, nic));
	if (needs_flag(loan, nic) && atomics != WEFT_NIC_ATOMICS_NONE)
		resume(nic);
	if (lent && !atomic_load(&loan->active))
		take_back(nic);
	unlock_all();
	return lent;
}

bool weft_arbiter_is_held(const struct weft_loan *loan)
{
	size_t words = (loan->end - loan->start) / WORD, count = words;
	bool held;

	weft_lock(&stripes->lock);
	held = !loan_at(loan->start, &count) && count == words;
	weft_unlock(&stripes->lock);
	return held;
}

void weft_arbiter_hold(struct weft_loan *loan)
{
	lock_all();
	remove_loan(loan);
	unlock_all();
}

/*
 * One step: the NIC must be out before the CPU comes in, and the loopback needs the pin until then.
 * A loan that is no longer active may still be in the hands of take_back(), which any lock outwaits.
 */
void weft_arbiter_unpin(struct weft_loan *loan)
{
	if (!loan->nic)
		return;
	if (!loan->fixed && !atomic_load(&loan->active)) {
		weft_lock(&stripes->lock);
		weft_unlock(&stripes->lock);
		return;
	}
	lock_all();
	weft_nic_unpin(loan->pin);
	remove_loan(loan);
	if (loan->fixed && !has_fixed_loan(loan->nic, true))
		weft_port_flag_lower(weft_nic_port_id(loan->nic));
	unlock_all();
}

/* Threads' arrays often lie a power of two apart, so the higher bits count too. */
static struct weft_lock *lock_of(uintptr_t address)
{
	uintptr_t page = address / STRIPE_BYTES;

	return &stripes[(page + page / STRIPES + page / STRIPES / STRIPES) % STRIPES].lock;
}

/* Unlocks the page. -FI_EAGAIN if the elements that are not applied can go again, without this loan. */
static int loop_back(const struct weft_update *update, size_t count, const struct weft_loan *loan,
		     uint32_t *applied)
{
	struct weft_nic *nic = loan->nic;
	bool stays;
	int err;

	note_loopback((uintptr_t)update->target, count);
	err = weft_update_through_nic(update, count, loan, applied);
	/* On a port that is up, the other processes keep their loans. */
	stays = unlikely(err) && loan->fixed && !weft_loopback_port_is_down(nic);
	weft_unlock(lock_of((uintptr_t)update->target));
	if (likely(!err))
		return 0;
	if (stays)
		return -FI_EIO;
	lock_all();
	take_back(nic);
	unlock_all();
	return err;
}

static bool is_back(struct weft_nic *nic)
{
	return !weft_loopback_port_is_down(nic) && weft_nic_atomics(nic) != WEFT_NIC_ATOMICS_NONE;
}

/* As loop_back(), for a loan that is suspended. Another process's flag may mean that the port is back. */
static WEFT_COLD int stand_in(const struct weft_update *update, size_t count, struct weft_nic *nic)
{
	bool resumes = !weft_nic_is_down(nic) && is_back(nic) && weft_nic_loopback_is_sound(nic);
	int err = 0;

	if (!resumes)
		err = weft_update_without_port(update, count, weft_nic_port_id(nic));
	resumes |= err == -FI_EAGAIN && is_back(nic);
	weft_unlock(lock_of((uintptr_t)update->target));
	if (!resumes)
		return err;
	lock_all();
	err = resume(nic);
	unlock_all();
	return err ?: -FI_EAGAIN;
}

/* For elements that start in one page. Lowers *count to those that have one arbiter. */
WEFT_INLINE int apply_run(const struct weft_update *update, size_t *count, uint32_t *applied)
{
	uintptr_t address = (uintptr_t)update->target;
	struct weft_lock *lock = lock_of(address);
	const struct weft_loan *loan = NULL;
	int err = 0;

	weft_lock(lock);
	if (loans.count && update->size == WORD && address % WORD == 0)
		loan = loan_at(address, count);
	if (loan && !loan->coherent) {
		*count = weft_min(*count, WEFT_LOOPBACK_BATCH);
		if (unlikely(!atomic_load(&loan->active)))
			return stand_in(update, *count, loan->nic);
		return loop_back(update, *count, loan, applied);
	}
	if (loan || update->shared)
		err = weft_update_shared(update, *count);
	else
		weft_update_alone(update, *count);
	weft_unlock(lock);
	return err;
}

/* After a loopback has failed, the elements that it left go one by one. */
static WEFT_COLD int apply_rest(struct weft_update *update, size_t count, uint32_t applied)
{
	for (size_t i = 0; i < count; i++, weft_update_advance(update, 1)) {
		uint32_t done = applied >> i & 1;
		unsigned int rounds = 0;
		size_t one = 1;

		while (!done) {
			int err = apply_run(update, &one, &done);

			if (!err)
				break;
			if (err != -FI_EAGAIN)
				return err;
			weft_back_off(&rounds);
		}
	}
	return 0;
}

int weft_arbiter_apply(struct weft_update *update)
{
	int err = 0;

	while (update->count && !err) {
		size_t count = update->count;
		uint32_t applied = 0;

		if (count > 1) {
			size_t room = STRIPE_BYTES - (uintptr_t)update->target % STRIPE_BYTES;

			count = weft_min(count, (room + update->size - 1) / update->size);
		}
		err = apply_run(update, &count, &applied);
		if (unlikely(err == -FI_EAGAIN))
			err = apply_rest(update, count, applied);
		else
			weft_update_advance(update, count);
	}
	return err;
}

WEFT_INLINE struct weft_word_result apply_word(uint64_t *word, bool shared,
					       struct weft_word_update update)
{
	struct weft_lock *lock = lock_of((uintptr_t)word);
	struct weft_word_result result = { 0 };
	size_t count = 1;

	/* The other way waits, and so this one needs no registers saved. */
	if (unlikely(!weft_trylock(lock)))
		return result;
	result.applied = likely(!loans.count) || !loan_at((uintptr_t)word, &count);
	if (result.applied && shared) {
		result.old = weft_word_update_shared(word, update);
	} else if (result.applied) {
		result.old = *word;
		if (!update.swap)
			*word = result.old + update.operand;
		else if (result.old == update.compare)
			*word = update.operand;
	}
	weft_unlock(lock);
	return result;
}

struct weft_word_result weft_arbiter_add(uint64_t *word, bool shared, uint64_t operand)
{
	return apply_word(word, shared, (struct weft_word_update){ false, operand, 0 });
}

struct weft_word_result weft_arbiter_swap(uint64_t *word, bool shared, uint64_t operand,
					  uint64_t compare)
{
	return apply_word(word, shared, (struct weft_word_update){ true, operand, compare });
}
