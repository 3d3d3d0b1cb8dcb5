#include "members.h"

static void list_as_noted(struct weft_membership *membership)
{
	if (!weft_list_linked(&membership->noted))
		weft_list_add_tail(&membership->set->noted_members, &membership->noted);
}

static void note(struct weft_membership *membership)
{
	weft_lock(&membership->set->waiter_lock);
	list_as_noted(membership);
	weft_unlock(&membership->set->waiter_lock);
}

void weft_members_add(struct weft_membership *membership)
{
	struct weft_wait *wait = membership->wait;

	weft_list_init(&membership->noted);
	membership->set->member_count++;
	weft_lock(&wait->waiter_lock);
	weft_list_add_tail(&wait->memberships, &membership->of_wait);
	atomic_fetch_or(&wait->listeners, WEFT_WAIT_IN_SET);
	weft_unlock(&wait->waiter_lock);
	/* A queue's only producer has no barrier between its entry and its look at the listeners. */
	if (wait->source_count)
		weft_fence_all_threads();
	note(membership);
}

void weft_members_remove(struct weft_membership *membership)
{
	struct weft_wait *wait = membership->wait, *set = membership->set;

	weft_lock(&wait->waiter_lock);
	weft_list_remove(&membership->of_wait);
	if (weft_list_empty(&wait->memberships))
		atomic_fetch_and(&wait->listeners, (uint8_t)~WEFT_WAIT_IN_SET);
	weft_unlock(&wait->waiter_lock);

	weft_lock(&set->lock);
	weft_lock(&set->waiter_lock);
	weft_list_remove(&membership->noted);
	weft_unlock(&set->waiter_lock);
	weft_unlock(&set->lock);
	set->member_count--;
}

struct weft_membership *weft_membership_find(struct weft_wait *wait, const struct weft_wait *set)
{
	struct weft_membership *membership;

	weft_list_for_each(membership, &wait->memberships, of_wait) {
		if (membership->set == set)
			break;
	}
	return membership;
}

void weft_members_note(struct weft_wait *wait)
{
	struct weft_membership *membership;

	if (atomic_exchange(&wait->noted, true))
		return;
	weft_lock(&wait->waiter_lock);
	weft_list_for_each(membership, &wait->memberships, of_wait)
		note(membership);
	weft_unlock(&wait->waiter_lock);
}

/* The flag is cleared first, so news that is not seen here is noted again. */
static bool ask(struct weft_membership *membership)
{
	atomic_exchange(&membership->wait->noted, false);
	return membership->wait->has_news(membership->wait, &membership->seen);
}

/* One that has news is asked again, but last, so that a short array starves nobody. */
static size_t collect(struct weft_wait *set, void **contexts, size_t most)
{
	struct weft_list round = WEFT_LIST_INIT(round);
	struct weft_membership *membership;
	size_t found = 0;

	weft_lock(&set->waiter_lock);
	weft_list_splice(&round, &set->noted_members);
	while (found < most &&
	       (membership = weft_list_pop(&round, struct weft_membership, noted))) {
		bool news;

		weft_unlock(&set->waiter_lock);
		news = ask(membership);
		weft_lock(&set->waiter_lock);
		if (news || membership->wait->always_asked)
			list_as_noted(membership);
		if (news && contexts)
			contexts[found] = *membership->context;
		found += news;
	}
	weft_list_splice(set->noted_members.next, &round);
	weft_unlock(&set->waiter_lock);
	return found;
}

bool weft_members_have_news(struct weft_wait *set, uint64_t *unused)
{
	return collect(set, NULL, SIZE_MAX);
}

size_t weft_wait_collect(struct weft_wait *set, void **contexts, size_t most)
{
	size_t found;

	weft_lock(&set->lock);
	found = collect(set, contexts, most);
	weft_unlock(&set->lock);
	return found;
}
