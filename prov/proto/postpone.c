#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include "describe.h"
#include "postpone.h"

/* Past this, what is in the way fails: at once if it has waited longer than a holder lacks a CPU. */
#define BYTES_MAX (64 << 20)
#define PATIENCE WEFT_SECOND

struct letter {
	struct weft_list node;
	size_t length;
	uint64_t message[];
};

struct weft_postponed {
	struct weft_list letters;
	size_t bytes;
	uint64_t since;		  /* the first letter has waited */
	struct letter *replaying; /* the first letter, while it is being handled */
	bool stuck;		  /* and must stay */
	bool forced;		  /* or may not */
	bool spoilt;		  /* one has failed, and its sender cannot be told */
};

static struct letter *keep(struct weft_postponed *postponed, const void *message, size_t length)
{
	struct letter *letter = weft_malloc(sizeof(*letter) + length);

	if (!letter)
		return NULL;
	letter->length = length;
	memcpy(letter->message, message, length);
	weft_list_add_tail(&postponed->letters, &letter->node);
	postponed->bytes += sizeof(*letter) + length;
	return letter;
}

/* Returns whether the first letter has gone. */
static bool replay_first(struct weft_peer *peer, struct weft_postponed *postponed)
{
	struct letter *letter = weft_list_pop(&postponed->letters, struct letter, node);

	if (!letter)
		return false;
	postponed->stuck = false;
	postponed->replaying = letter;
	if (!postponed->spoilt)
		weft_peer_events.receive(&peer->channel, letter->message, letter->length);
	postponed->replaying = NULL;
	if (postponed->stuck) {
		weft_list_add_tail(postponed->letters.next, &letter->node);
		return false;
	}
	postponed->bytes -= sizeof(*letter) + letter->length;
	free(letter);
	return true;
}

static void replay(struct weft_peer *peer, bool forced)
{
	struct weft_postponed *postponed = peer->busy->postponed;
	struct weft_transport *transport = peer->transport;

	postponed->forced = forced;
	while (replay_first(peer, postponed))
		postponed->since = weft_now();
	weft_hub_nudge(&transport->hub);
	if (!weft_list_empty(&postponed->letters))
		return;
	free(postponed);
	peer->busy->postponed = NULL;
	transport->postponing--;
}

static void remind(struct weft_transport *transport)
{
	weft_hub_remind(&transport->hub, weft_now() + WEFT_MILLISECOND);
}

/* What the access asks for beside its update has been seen to. */
static void mark_answered(struct letter *letter)
{
	struct weft_head head;

	memcpy(&head, letter->message, sizeof(head));
	head.flags &= (uint8_t) ~(WEFT_WANT_DESCRIPTION | WEFT_WANT_LOAN);
	memcpy(letter->message, &head, sizeof(head));
}

bool weft_postpone(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_postponed *postponed = peer->busy->postponed;
	struct letter *letter;

	if (postponed) {
		mark_answered(postponed->replaying);
		postponed->stuck = !postponed->forced;
		return postponed->stuck;
	}
	postponed = weft_peer_engage(peer) ? weft_calloc(1, sizeof(*postponed)) : NULL;
	if (!postponed)
		return false;
	weft_list_init(&postponed->letters);
	letter = keep(postponed, message, length);
	if (!letter) {
		free(postponed);
		return false;
	}
	mark_answered(letter);
	postponed->since = weft_now();
	peer->busy->postponed = postponed;
	peer->transport->postponing++;
	remind(peer->transport);
	return true;
}

/* Its sender counts on no later offload completing unannounced. */
static void heed_if_withdrawal(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_note note;

	if (length < sizeof(note))
		return;
	note = weft_note_in(message);
	if (note.head.type == WEFT_TYPE_WITHDRAW)
		weft_withdrawal_heed(peer, note);
}

bool weft_postpone_behind(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_postponed *postponed = peer->busy->postponed;
	unsigned int rounds = 0;

	if (postponed->replaying)
		return false;
	while ((postponed = peer->busy->postponed) && postponed->bytes > BYTES_MAX) {
		replay(peer, weft_now() - postponed->since > PATIENCE);
		weft_back_off(&rounds);
	}
	if (postponed && keep(postponed, message, length)) {
		heed_if_withdrawal(peer, message, length);
		return true;
	}
	weft_postponed_flush(peer);
	return false;
}

void weft_postponed_tick(struct weft_transport *transport)
{
	struct weft_busy *busy;

	if (!transport->postponing)
		return;
	/* A handler may have idle records swept, but not this one. */
	weft_list_for_each(busy, &transport->lent, lent) {
		if (busy->postponed)
			replay(busy->peer, false);
	}
	if (transport->postponing)
		remind(transport);
}

void weft_postponed_flush(struct weft_peer *peer)
{
	if (peer->busy->postponed)
		replay(peer, true);
}

void weft_postponed_fail(struct weft_peer *peer)
{
	char name[WEFT_NAME_TEXT_MAX];

	if (!peer->busy->postponed || !peer->channel.error)
		return;
	peer->busy->postponed->spoilt = true;
	weft_tell(
		"peer %s has gone: an atomic of its has failed, and what it sent later is dropped",
		weft_name_text(&peer->channel.name, name));
}

bool weft_has_postponed(struct weft_channel *channel)
{
	return weft_peer_of(channel)->busy->postponed;
}
