#include <weft/base/alloc.h>
#include "proto/core/ctrl_queue.h"
#include "rkey_cache.h"

/* From here on, asking for an rkey first costs less than copying the data. */
#define ASK_FIRST_MIN (64 << 10)

static void drop(struct weft_remote_mr *mr)
{
	if (mr)
		weft_peer_map_detach(&mr->map);
	free(mr);
}

struct weft_remote_mr *weft_rkey_cache_add(struct weft_peer *peer, uint64_t key)
{
	struct weft_remote_mr *mr = weft_map_get(&peer->active->rma.rkeys, key);

	if (mr)
		return mr;
	mr = weft_calloc(1, sizeof(*mr));
	if (mr && weft_map_put(&peer->active->rma.rkeys, key, mr)) {
		free(mr);
		return NULL;
	}
	return mr;
}

bool weft_rkey_ask(struct weft_peer *peer, struct weft_range range)
{
	struct weft_ctrl_msg ctrl = { .hdr.type = WEFT_TYPE_RKEY_REQUEST, .value = range.key };
	struct weft_remote_mr *mr = weft_rkey_cache_add(peer, range.key);

	if (mr && !mr->asking && !weft_rkey_covers(mr, range)) {
		weft_ctrl_send(peer, &ctrl, sizeof(ctrl), WEFT_URGENT);
		mr->asking = true;
	}
	return mr && mr->asking;
}

bool weft_rkey_await(struct weft_op *op)
{
	struct weft_remote_mr *mr;

	if (op->request.length < ASK_FIRST_MIN)
		return false;
	if (op->is.rma.asked) {
		mr = weft_map_get(&op->peer->active->rma.rkeys, op->request.range->key);
		return mr && mr->asking;
	}
	op->is.rma.asked = true;
	return weft_rkey_ask(op->peer, *op->request.range);
}

/* It may have waited in a queue, or been sent again, since the connection that it was made for. */
static bool is_current(const struct weft_peer *peer, const struct weft_rkey_info *info)
{
	return info->hdr.id == peer->channel.epoch && weft_peer_takes_rkeys(peer);
}

void weft_rkey_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_rkey_info info;
	struct weft_remote_mr *mr;

	weft_read_once(&info, message, sizeof(info));
	mr = weft_map_get(&peer->active->rma.rkeys, info.key);
	if (!mr)
		return;
	if (info.hdr.status || !is_current(peer, &info)) {
		drop(weft_map_remove(&peer->active->rma.rkeys, info.key));
		return;
	}
	weft_peer_map_detach(&mr->map);
	*mr = (struct weft_remote_mr){
		.origin = info.origin,
		.length = info.length,
		.start = { info.iova, info.rkey },
		.uses = mr->uses,
		.rights = info.rights,
		.loan_asked = mr->loan_asked,
	};
	if (info.file.inode && mr->rights && weft_channel_is_neighbour(&peer->channel) &&
	    weft_peer_map_attach(&mr->map, &info.file, peer->channel.conn->pid, mr->length,
				 mr->rights & (WEFT_MAY_WRITE | WEFT_MAY_ADD | WEFT_MAY_FETCH)))
		weft_count(weft_peer_stats(peer), windows_mapped);
}

void weft_rkey_cache_clear(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (peer->active == &weft_peer_idle)
		return;
	weft_map_for_each(slot, &peer->active->rma.rkeys)
		drop(slot->value);
	weft_map_clear(&peer->active->rma.rkeys);
}

/* They may have been posted after the owner had its counter, which has to hear of each. */
static void notify_of_offloads(struct weft_peer *peer, struct weft_ctrl_msg ctrl)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (op->is.path != WEFT_PATH_NIC || op->is.get ||
		    (!(ctrl.hdr.flags & WEFT_EVERY_KEY) && op->request.range->key != ctrl.value))
			continue;
		op->is.rma.notifies = true;
	}
	weft_channel_force_signal(&peer->channel);
}

void weft_rkey_invalidate(struct weft_peer *peer, struct weft_ctrl_msg ctrl)
{
	if (ctrl.hdr.flags & WEFT_NOW_COUNTED)
		notify_of_offloads(peer, ctrl);
	if (ctrl.hdr.flags & WEFT_EVERY_KEY)
		weft_rkey_cache_clear(peer);
	else
		drop(weft_map_remove(&peer->active->rma.rkeys, ctrl.value));
}

bool weft_revoke_heard(struct weft_peer *peer)
{
	if (!weft_channel_is_neighbour(&peer->channel))
		return true;
	if (!weft_peer_activate(peer)) {
		weft_peer_out_of_memory(peer);
		return false;
	}
	peer->active->rma.revokes_heard++;
	return true;
}

void weft_revoke_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr ack = { .type = WEFT_TYPE_REVOKE_ACK };

	weft_rkey_invalidate(peer, weft_ctrl_msg_in(message));
	/* The fence keeps it behind every offload that used the rkey. */
	if (weft_revoke_heard(peer))
		weft_ctrl_send(peer, &ack, sizeof(ack), WEFT_FENCED);
}

void weft_recall_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_ctrl_msg ctrl = weft_ctrl_msg_in(message);
	struct weft_remote_mr *mr = weft_map_get(&peer->active->rma.rkeys, ctrl.value);
	struct weft_loan_return answer = {
		.hdr = { .type = WEFT_TYPE_LOAN_RETURN, .id = ctrl.hdr.id }, .key = ctrl.value
	};
	bool returns = !(ctrl.hdr.flags & WEFT_ONLY_COUNT);

	if (mr) {
		answer.uses = mr->uses;
		mr->uses = 0;
		if (returns && mr->rights & WEFT_MAY_ADD) {
			mr->rights &= ~(uint32_t)(WEFT_MAY_ADD | WEFT_MAY_FETCH);
			mr->rights |= WEFT_MAY_ASK_LOAN;
		}
	}
	/* The fence keeps it behind every atomic that used the loan. */
	weft_ctrl_send(peer, &answer, sizeof(answer), WEFT_URGENT | (returns ? WEFT_FENCED : 0));
}
