/* The descriptions that this side holds of its peers' regions. */
#include <weft/base/alloc.h>
#include "offload.h"
#include "reply.h"
#include "schedule.h"

/* From here on, asking for a description first costs less than copying the data. */
#define ASK_FIRST_MIN (64 << 10)

static void drop(struct weft_known_region *known)
{
	if (known)
		weft_window_unmap(&known->window);
	free(known);
}

static struct weft_known_region *entry_for(struct weft_peer *peer, uint64_t key)
{
	struct weft_known_region *known = weft_map_get(&peer->busy->descriptions, key);

	if (known)
		return known;
	known = weft_calloc(1, sizeof(*known));
	if (known && weft_map_put(&peer->busy->descriptions, key, known)) {
		free(known);
		return NULL;
	}
	return known;
}

/* One that does not fit the access may be that of an earlier region with the same key. */
static bool fits(const struct weft_known_region *known, const struct weft_request *request)
{
	return known->length &&
	       weft_within(request->range->address, request->length, known->origin, known->length);
}

/* Whether the loan is all that keeps an atomic from the NIC. */
static bool pleads(const struct weft_known_region *known, const struct weft_op *op)
{
	const struct weft_request *request = &op->request;

	return known->rights & WEFT_MAY_PLEAD && weft_offload_fits_atomic(op) &&
	       !(weft_iova_of(known, request->range) % sizeof(uint64_t));
}

unsigned int weft_description_wanted(struct weft_op *op, struct weft_known_region **found)
{
	const struct weft_request *request = &op->request;
	bool atomic = weft_verb_is_atomic(request->verb);
	struct weft_known_region *known;

	if (request->range_count != 1 || !request->length)
		return 0;
	*found = known = entry_for(op->peer, request->range->key);
	if (!known)
		return 0;
	if (atomic && !known->loan_asked && request->op != FI_ATOMIC_READ &&
	    weft_offload_fits_atomic(op))
		return WEFT_WANT_DESCRIPTION | WEFT_WANT_LOAN;
	if (!fits(known, request))
		return known->asking ? 0 : WEFT_WANT_DESCRIPTION;
	return atomic && pleads(known, op) ? WEFT_WANT_LOAN : 0;
}

void weft_description_asked(struct weft_known_region *known, unsigned int wants)
{
	known->asking |= !!(wants & WEFT_WANT_DESCRIPTION);
	known->loan_asked |= !!(wants & WEFT_WANT_LOAN);
}

bool weft_description_await(struct weft_op *op)
{
	uint64_t key = op->request.range->key;
	struct weft_note note = { .head.type = WEFT_TYPE_DESCRIBE, .value = key };
	struct weft_known_region *known;

	if (op->request.length < ASK_FIRST_MIN || op->request.range_count != 1)
		return false;
	if (op->is.asked) {
		known = weft_map_get(&op->peer->busy->descriptions, key);
		return known && known->asking;
	}
	op->is.asked = true;
	known = entry_for(op->peer, key);
	if (known && !known->asking && !fits(known, &op->request)) {
		weft_reply_head(op->peer, &note, sizeof(note), WEFT_URGENT);
		known->asking = true;
	}
	return known && known->asking;
}

void weft_description_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_description description;
	struct weft_known_region *known;

	weft_read_once(&description, message, sizeof(description));
	known = weft_map_get(&peer->busy->descriptions, description.key);
	if (!known)
		return;
	if (description.head.status) {
		drop(weft_map_remove(&peer->busy->descriptions, description.key));
		return;
	}
	weft_window_unmap(&known->window);
	*known = (struct weft_known_region){
		.origin = description.origin,
		.length = description.length,
		.iova = description.iova,
		.uses = known->uses,
		.rkey = description.rkey,
		.rights = description.rights,
		.loan_asked = known->loan_asked,
	};
	if (description.file.inode && known->rights && weft_channel_is_neighbour(&peer->channel) &&
	    weft_window_map(&known->window, &description.file, peer->channel.conn->pid,
			    known->length,
			    known->rights & (WEFT_MAY_WRITE | WEFT_MAY_ADD | WEFT_MAY_FETCH)))
		weft_count(&peer->transport->stats, windows_mapped);
}

void weft_descriptions_forget(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (!peer->busy->descriptions.count)
		return;
	weft_map_for_each(slot, &peer->busy->descriptions)
		drop(slot->value);
	weft_map_clear(&peer->busy->descriptions);
}

/* They may have been posted after the owner had its counter, which has to hear of each. */
static void announce_offloads(struct weft_peer *peer, struct weft_note note)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->busy->awaiting, node) {
		if (op->is.path != WEFT_PATH_NIC || op->is.pull ||
		    (!(note.head.flags & WEFT_EVERY_KEY) && op->request.range->key != note.value))
			continue;
		op->is.announces = true;
		op->is.express = false;
	}
	weft_channel_settle(&peer->channel);
}

void weft_withdrawal_heed(struct weft_peer *peer, struct weft_note note)
{
	if (note.head.flags & WEFT_NOW_COUNTED)
		announce_offloads(peer, note);
	if (note.head.flags & WEFT_EVERY_KEY)
		weft_descriptions_forget(peer);
	else
		drop(weft_map_remove(&peer->busy->descriptions, note.value));
}

void weft_withdraw_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_head release = { .type = WEFT_TYPE_RELEASE };

	weft_withdrawal_heed(peer, weft_note_in(message));
	if (weft_channel_is_neighbour(&peer->channel)) {
		if (!weft_peer_engage(peer)) {
			weft_peer_out_of_memory(peer);
			return;
		}
		peer->busy->withdrawals_heard++;
	}
	/* The fence keeps it behind every offload that used the description. */
	weft_reply_head(peer, &release, sizeof(release), WEFT_FENCED);
}

void weft_recall_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_note note = weft_note_in(message);
	struct weft_known_region *known = weft_map_get(&peer->busy->descriptions, note.value);
	struct weft_repayment answer = { .head = { .type = WEFT_TYPE_REPAY, .id = note.head.id },
					 .key = note.value };
	bool repays = !(note.head.flags & WEFT_ONLY_COUNT);

	if (known) {
		answer.uses = known->uses;
		known->uses = 0;
		if (repays && known->rights & WEFT_MAY_ADD) {
			known->rights &= ~(uint32_t)(WEFT_MAY_ADD | WEFT_MAY_FETCH);
			known->rights |= WEFT_MAY_PLEAD;
		}
	}
	/* The fence keeps it behind every atomic that used the loan. */
	weft_reply_head(peer, &answer, sizeof(answer), WEFT_URGENT | (repays ? WEFT_FENCED : 0));
}
