#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include "postpone.h"
#include "rkey_cache.h"

/* Past this, what is in the way fails: at once if it has waited longer than a holder lacks a CPU. */
#define BYTES_MAX (64 << 20)
#define PATIENCE WEFT_SECOND

struct parked {
	struct weft_list node;
	size_t length;
	uint64_t message[];
};

struct weft_postponed {
	struct weft_list messages;
	size_t bytes;
	uint64_t since;		  /* the first message has waited */
	struct parked *replaying; /* the first message, while it is being handled */
	bool stuck;		  /* and must stay */
	bool forced;		  /* or may not */
	bool failed;		  /* one has failed, and its sender cannot be told */
};

static struct parked *keep(struct weft_postponed *postponed, const void *message, size_t length)
{
	struct parked *parked = weft_malloc(sizeof(*parked) + length);

	if (!parked)
		return NULL;
	parked->length = length;
	memcpy(parked->message, message, length);
	weft_list_add_tail(&postponed->messages, &parked->node);
	postponed->bytes += sizeof(*parked) + length;
	return parked;
}

/* Returns whether the first message has gone. */
static bool replay_first(struct weft_peer *peer, struct weft_postponed *postponed)
{
	struct parked *parked = weft_list_pop(&postponed->messages, struct parked, node);

	if (!parked)
		return false;
	postponed->stuck = false;
	postponed->replaying = parked;
	if (!postponed->failed)
		peer->channel.set->events->receive(&peer->channel, parked->message, parked->length);
	postponed->replaying = NULL;
	if (postponed->stuck) {
		weft_list_add_tail(postponed->messages.next, &parked->node);
		return false;
	}
	postponed->bytes -= sizeof(*parked) + parked->length;
	free(parked);
	return true;
}

static void replay(struct weft_peer *peer, bool forced)
{
	struct weft_postponed *postponed = peer->active->rma.postponed;
	struct weft_worker *worker = weft_worker_of(peer);

	postponed->forced = forced;
	while (replay_first(peer, postponed))
		postponed->since = weft_now();
	weft_progress_wake(&worker->links);
	if (!weft_list_empty(&postponed->messages))
		return;
	free(postponed);
	peer->active->rma.postponed = NULL;
	worker->rma.postponing--;
}

static void remind(struct weft_worker *worker)
{
	weft_progress_tick_at(&worker->links, weft_now() + WEFT_MILLISECOND);
}

/* What the access asks for beside its update has been seen to. */
static void mark_answered(struct parked *parked)
{
	struct weft_hdr hdr;

	memcpy(&hdr, parked->message, sizeof(hdr));
	hdr.flags &= (uint8_t) ~(WEFT_WANT_RKEY | WEFT_WANT_LOAN);
	memcpy(parked->message, &hdr, sizeof(hdr));
}

bool weft_postpone(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_postponed *postponed = peer->active->rma.postponed;
	struct parked *parked;

	if (postponed) {
		mark_answered(postponed->replaying);
		postponed->stuck = !postponed->forced;
		return postponed->stuck;
	}
	postponed = weft_peer_activate(peer) ? weft_calloc(1, sizeof(*postponed)) : NULL;
	if (!postponed)
		return false;
	weft_list_init(&postponed->messages);
	parked = keep(postponed, message, length);
	if (!parked) {
		free(postponed);
		return false;
	}
	mark_answered(parked);
	postponed->since = weft_now();
	peer->active->rma.postponed = postponed;
	weft_worker_of(peer)->rma.postponing++;
	remind(weft_worker_of(peer));
	return true;
}

/* Its sender counts on no later offload completing without notice. */
static void heed_if_revocation(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_ctrl_msg ctrl;

	if (length < sizeof(ctrl))
		return;
	ctrl = weft_ctrl_msg_in(message);
	if (ctrl.hdr.type == WEFT_TYPE_REVOKE)
		weft_rkey_invalidate(peer, ctrl);
}

bool weft_postpone_behind(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_postponed *postponed = peer->active->rma.postponed;
	unsigned int rounds = 0;

	if (postponed->replaying)
		return false;
	while ((postponed = peer->active->rma.postponed) && postponed->bytes > BYTES_MAX) {
		replay(peer, weft_now() - postponed->since > PATIENCE);
		weft_back_off(&rounds);
	}
	if (postponed && keep(postponed, message, length)) {
		heed_if_revocation(peer, message, length);
		return true;
	}
	weft_postponed_flush(peer);
	return false;
}

void weft_postponed_tick(struct weft_worker *worker)
{
	struct weft_peer_active *active;

	if (!worker->rma.postponing)
		return;
	/* A handler may have unused active states swept, but not this one. */
	weft_list_for_each(active, &worker->active_peers, node) {
		if (active->rma.postponed)
			replay(active->peer, false);
	}
	if (worker->rma.postponing)
		remind(worker);
}

uint64_t weft_postponed_since(const struct weft_peer *peer)
{
	return peer->active->rma.postponed->since;
}

void weft_postponed_flush(struct weft_peer *peer)
{
	if (peer->active->rma.postponed)
		replay(peer, true);
}

void weft_postponed_fail(struct weft_peer *peer)
{
	char name[WEFT_NAME_TEXT_MAX];

	if (!peer->active->rma.postponed || !peer->channel.error)
		return;
	peer->active->rma.postponed->failed = true;
	weft_print_stderr(
		"peer %s has gone: an atomic of its has failed, and what it sent later is dropped",
		weft_name_text(&peer->channel.name, name));
}
