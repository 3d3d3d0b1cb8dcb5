/* The rkeys that this side holds of its peers' regions. */
#include <weft/base/alloc.h>
#include "initiator_nic.h"
#include "proto/core/ctrl_queue.h"
#include "proto/worker/schedule.h"

/* From here on, asking for an rkey first costs less than copying the data. */
#define ASK_FIRST_MIN (64 << 10)

static void drop(struct weft_remote_mr *mr)
{
	if (mr)
		weft_peer_map_detach(&mr->map);
	free(mr);
}

static struct weft_remote_mr *entry_for(struct weft_peer *peer, uint64_t key)
{
	struct weft_remote_mr *mr = weft_map_get(&peer->active->rkeys, key);

	if (mr)
		return mr;
	mr = weft_calloc(1, sizeof(*mr));
	if (mr && weft_map_put(&peer->active->rkeys, key, mr)) {
		free(mr);
		return NULL;
	}
	return mr;
}

/* One that does not fit the access may be that of an earlier region with the same key. */
static bool fits(const struct weft_remote_mr *mr, const struct weft_request *request)
{
	return mr->length &&
	       weft_within(request->range->address, request->length, mr->origin, mr->length);
}

/* Whether the loan is all that keeps an atomic from the NIC. */
static bool pleads(const struct weft_remote_mr *mr, const struct weft_op *op)
{
	const struct weft_request *request = &op->request;

	return mr->rights & WEFT_MAY_ASK_LOAN && weft_offload_fits_atomic(op) &&
	       !(weft_iova_of(mr, request->range) % sizeof(uint64_t));
}

unsigned int weft_rkey_wanted(struct weft_op *op, struct weft_remote_mr **found)
{
	const struct weft_request *request = &op->request;
	bool atomic = weft_opcode_is_atomic(request->opcode);
	struct weft_remote_mr *mr;

	if (request->range_count != 1 || !request->length)
		return 0;
	*found = mr = entry_for(op->peer, request->range->key);
	if (!mr)
		return 0;
	if (atomic && !mr->loan_asked && request->op != FI_ATOMIC_READ &&
	    weft_offload_fits_atomic(op))
		return WEFT_WANT_RKEY | WEFT_WANT_LOAN;
	if (!fits(mr, request))
		return mr->asking ? 0 : WEFT_WANT_RKEY;
	return atomic && pleads(mr, op) ? WEFT_WANT_LOAN : 0;
}

void weft_rkey_asked(struct weft_remote_mr *mr, unsigned int wants)
{
	mr->asking |= !!(wants & WEFT_WANT_RKEY);
	mr->loan_asked |= !!(wants & WEFT_WANT_LOAN);
}

bool weft_rkey_await(struct weft_op *op)
{
	uint64_t key = op->request.range->key;
	struct weft_ctrl_msg ctrl = { .hdr.type = WEFT_TYPE_RKEY_REQUEST, .value = key };
	struct weft_remote_mr *mr;

	if (op->request.length < ASK_FIRST_MIN || op->request.range_count != 1)
		return false;
	if (op->is.asked) {
		mr = weft_map_get(&op->peer->active->rkeys, key);
		return mr && mr->asking;
	}
	op->is.asked = true;
	mr = entry_for(op->peer, key);
	if (mr && !mr->asking && !fits(mr, &op->request)) {
		weft_ctrl_send(op->peer, &ctrl, sizeof(ctrl), WEFT_URGENT);
		mr->asking = true;
	}
	return mr && mr->asking;
}

void weft_rkey_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_rkey_info info;
	struct weft_remote_mr *mr;

	weft_read_once(&info, message, sizeof(info));
	mr = weft_map_get(&peer->active->rkeys, info.key);
	if (!mr)
		return;
	if (info.hdr.status) {
		drop(weft_map_remove(&peer->active->rkeys, info.key));
		return;
	}
	weft_peer_map_detach(&mr->map);
	*mr = (struct weft_remote_mr){
		.origin = info.origin,
		.length = info.length,
		.iova = info.iova,
		.uses = mr->uses,
		.rkey = info.rkey,
		.rights = info.rights,
		.loan_asked = mr->loan_asked,
	};
	if (info.file.inode && mr->rights && weft_channel_is_neighbour(&peer->channel) &&
	    weft_peer_map_attach(&mr->map, &info.file, peer->channel.conn->pid, mr->length,
				 mr->rights & (WEFT_MAY_WRITE | WEFT_MAY_ADD | WEFT_MAY_FETCH)))
		weft_count(&peer->worker->stats, windows_mapped);
}

void weft_rkey_cache_clear(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (!peer->active->rkeys.count)
		return;
	weft_map_for_each(slot, &peer->active->rkeys)
		drop(slot->value);
	weft_map_clear(&peer->active->rkeys);
}

/* They may have been posted after the owner had its counter, which has to hear of each. */
static void announce_offloads(struct weft_peer *peer, struct weft_ctrl_msg ctrl)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (op->is.path != WEFT_PATH_NIC || op->is.get ||
		    (!(ctrl.hdr.flags & WEFT_EVERY_KEY) && op->request.range->key != ctrl.value))
			continue;
		op->is.notifies = true;
		op->is.fast = false;
	}
	weft_channel_force_signal(&peer->channel);
}

void weft_rkey_invalidate(struct weft_peer *peer, struct weft_ctrl_msg ctrl)
{
	if (ctrl.hdr.flags & WEFT_NOW_COUNTED)
		announce_offloads(peer, ctrl);
	if (ctrl.hdr.flags & WEFT_EVERY_KEY)
		weft_rkey_cache_clear(peer);
	else
		drop(weft_map_remove(&peer->active->rkeys, ctrl.value));
}

void weft_revoke_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr release = { .type = WEFT_TYPE_REVOKE_ACK };

	weft_rkey_invalidate(peer, weft_ctrl_msg_in(message));
	if (weft_channel_is_neighbour(&peer->channel)) {
		if (!weft_peer_activate(peer)) {
			weft_peer_out_of_memory(peer);
			return;
		}
		peer->active->revokes_heard++;
	}
	/* The fence keeps it behind every offload that used the rkey. */
	weft_ctrl_send(peer, &release, sizeof(release), WEFT_FENCED);
}

void weft_recall_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_ctrl_msg ctrl = weft_ctrl_msg_in(message);
	struct weft_remote_mr *mr = weft_map_get(&peer->active->rkeys, ctrl.value);
	struct weft_loan_return answer = {
		.hdr = { .type = WEFT_TYPE_LOAN_RETURN, .id = ctrl.hdr.id }, .key = ctrl.value
	};
	bool repays = !(ctrl.hdr.flags & WEFT_ONLY_COUNT);

	if (mr) {
		answer.uses = mr->uses;
		mr->uses = 0;
		if (repays && mr->rights & WEFT_MAY_ADD) {
			mr->rights &= ~(uint32_t)(WEFT_MAY_ADD | WEFT_MAY_FETCH);
			mr->rights |= WEFT_MAY_ASK_LOAN;
		}
	}
	/* The fence keeps it behind every atomic that used the loan. */
	weft_ctrl_send(peer, &answer, sizeof(answer), WEFT_URGENT | (repays ? WEFT_FENCED : 0));
}
