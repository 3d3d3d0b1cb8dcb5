#include <weft/base/alloc.h>
#include "proto/core/ctrl_queue.h"
#include "doubt.h"
#include "initiator_nic.h"

struct entry {
	struct weft_list node;
	struct weft_op *op;
	struct weft_doubt doubt;
};

enum weft_offload_status weft_doubt_resolve(const struct weft_doubt *doubt,
					    const struct weft_stop *stop, size_t *missing)
{
	uint32_t executed = (stop->psn - doubt->psn) & WEFT_PSN_MASK;
	uint64_t arrived = (uint64_t)(executed - weft_min(executed, doubt->preceding)) * doubt->mtu;

	*missing = doubt->length;
	if (!doubt->awaits_stop || !doubt->length)
		return doubt->status;
	if (!stop->knows_psn || executed > doubt->packets)
		return WEFT_OFFLOAD_UNKNOWN;
	*missing -= weft_min(arrived, doubt->length);
	return *missing ? WEFT_OFFLOAD_NOT_DONE : doubt->status;
}

static void settle(struct weft_op *op, const struct weft_doubt *doubt, const struct weft_stop *stop)
{
	size_t missing;
	enum weft_offload_status status = weft_doubt_resolve(doubt, stop, &missing);

	if (status == WEFT_OFFLOAD_NOT_DONE)
		weft_count(weft_peer_stats(op->peer), nic_resent);
	else if (status != WEFT_OFFLOAD_UNKNOWN)
		weft_count(weft_peer_stats(op->peer), nic_confirmed);
	weft_offload_settled(op, status, missing);
}

/* Its channel is ending, so nothing is sent again. A write that misses no byte may still not be visible. */
static void abandon(struct weft_op *op)
{
	op->is.not_done = true;
	weft_offload_settled(op, WEFT_OFFLOAD_NOT_DONE, 0);
}

void weft_doubt_add(struct weft_op *op, const struct weft_doubt *doubt)
{
	struct weft_list *doubts = &op->peer->active->doubts;
	struct entry *entry;

	if (!doubt->awaits_stop && weft_list_empty(doubts)) {
		settle(op, doubt, &(struct weft_stop){ 0 });
		return;
	}
	entry = weft_malloc(sizeof(*entry));
	if (!entry) {
		weft_channel_fail(&op->peer->channel, FI_ENOMEM, "no memory for a reconnect");
		abandon(op);
		return;
	}
	*entry = (struct entry){ .op = op, .doubt = *doubt };
	weft_list_add_tail(doubts, &entry->node);
}

void weft_stop_send(struct weft_peer *peer, const struct weft_stop *stop)
{
	struct weft_hdr stopped = { .type = WEFT_TYPE_STOPPED,
				    .flags = stop->knows_psn ? WEFT_HAS_PSN : 0,
				    .id = stop->psn };
	const struct weft_channel *channel = &peer->channel;

	/* Before it has opened, the peer has no rkey. */
	if (channel->opened && !channel->error && !channel->set->closing)
		weft_ctrl_send(peer, &stopped, sizeof(stopped), WEFT_URGENT);
}

void weft_stopped_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr stopped;
	struct weft_stop stop;
	struct entry *entry;

	weft_read_once(&stopped, message, sizeof(stopped));
	stop = (struct weft_stop){ stopped.id, stopped.flags & WEFT_HAS_PSN };
	while ((entry = weft_list_pop(&peer->active->doubts, struct entry, node))) {
		settle(entry->op, &entry->doubt, &stop);
		free(entry);
	}
}

void weft_doubts_abandon(struct weft_peer *peer)
{
	struct entry *entry;

	while ((entry = weft_list_pop(&peer->active->doubts, struct entry, node))) {
		abandon(entry->op);
		free(entry);
	}
}
