/*
 * A claim is a futex waiter. That of an ordinary holder is on a word of its own element, which the
 * program cannot be using as a futex. Finding it takes a search of the page, which only an overruler
 * makes. An overruler waits on two fixed words, which every holder looks at. They are two so that a
 * thread of the program that sleeps on one is not taken for an overruler.
 */
#include <rdma/fi_errno.h>
#include <weft/base/lock.h>
#include "claim.h"
#include "waiter.h"
#include "widest.h"

/* About a second. Time would also count a stop of this process. */
#define TRIES_MAX 10000

static const char *page_of(const void *address)
{
	return (const char *)address - (uintptr_t)address % WEFT_CLAIM_BYTES;
}

/* The last of the aligned weft_widest that has the address. */
static const uint32_t *word_of(const char *address)
{
	return (const uint32_t *)(weft_widest_of(address) + 1) - 1;
}

static const uint32_t *fixed_word(const char *page, unsigned int index)
{
	return word_of(page + (index + 1) * WEFT_CLAIM_BYTES / WEFT_WAITERS_MAX - 1);
}

static bool has_overruler(const char *page)
{
	return weft_waiters_count(fixed_word(page, 0)) && weft_waiters_count(fixed_word(page, 1));
}

static bool has_any_claim(const char *page)
{
	for (size_t at = 0; at < WEFT_CLAIM_BYTES; at += sizeof(weft_widest)) {
		if (weft_waiters_count(word_of(page + at)))
			return true;
	}
	return false;
}

/* Each side adds its waiters before it looks for the other's, so one of them must give way. */
static int claim_as_holder(const char *element)
{
	int err = weft_waiter_add(word_of(element));

	return has_overruler(page_of(element)) ? -FI_EAGAIN : err;
}

static int claim_as_overruler(const char *page)
{
	int err;

	/* Trying would make that one give way too. */
	if (has_overruler(page))
		return -FI_EAGAIN;
	err = weft_waiter_add(fixed_word(page, 0)) ?: weft_waiter_add(fixed_word(page, 1));
	return has_any_claim(page) ? -FI_EAGAIN : err;
}

int weft_claim(const void *element, bool overrules)
{
	unsigned int rounds = 0;

	if (weft_waiter_word() && page_of(weft_waiter_word()) == page_of(element))
		return true;
	weft_waiters_remove();
	for (int tries = 0; tries < TRIES_MAX; tries++) {
		int err =
			overrules ? claim_as_overruler(page_of(element)) : claim_as_holder(element);

		if (!err)
			return true;
		weft_waiters_remove();
		if (err != -FI_EAGAIN)
			return false;
		weft_back_off(&rounds);
	}
	return -FI_EIO;
}

bool weft_is_claimed(const struct iovec *ranges, size_t count)
{
	for (const struct iovec *range = ranges; range < ranges + count; range++) {
		const char *end = (const char *)range->iov_base + range->iov_len;

		for (const char *page = page_of(range->iov_base); range->iov_len && page < end;
		     page += WEFT_CLAIM_BYTES) {
			if (has_any_claim(page))
				return true;
		}
	}
	return false;
}
