#include "proto/core/ctrl_queue.h"
#include "ack.h"
#include "disconnect.h"

void weft_ack_send(struct weft_peer *peer, unsigned int flags)
{
	struct weft_hdr hdr = { .type = WEFT_TYPE_ACK,
				.flags = (uint8_t)flags,
				.id = peer->msg.received };

	peer->msg.acked = peer->msg.received;
	weft_count(weft_peer_stats(peer), receipts);
	weft_ctrl_send(peer, &hdr, sizeof(hdr), 0);
}

void weft_ack_close(struct weft_peer *peer)
{
	if (peer->msg.said_closing || !peer->channel.opened || peer->channel.error ||
	    peer->channel.fin_sent)
		return;
	peer->msg.said_closing = true;
	weft_ack_send(peer, WEFT_CLOSING);
}

/* It shares the FIN's system call. */
void weft_ack_last(struct weft_peer *peer)
{
	if (peer->msg.acked == peer->msg.received)
		return;
	weft_batch_cork(peer->channel.set, true);
	weft_ack_close(peer);
	weft_batch_cork(peer->channel.set, false);
}

void weft_ack_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr hdr;

	weft_read_once(&hdr, message, sizeof(hdr));
	weft_ack_confirm(peer, hdr.id);
	if (hdr.flags & WEFT_DISCONNECT)
		weft_disconnect_heard(peer);
	if (!(hdr.flags & WEFT_CLOSING) || peer->msg.closing)
		return;
	/* It waits for this side to read, which under manual progress nobody else might do. */
	peer->msg.closing = true;
	weft_worker_of(peer)->msg.closing_peers++;
	weft_progress_poll_later(peer->channel.set);
	if (peer->ep->closing)
		weft_ack_close(peer);
}

void weft_msg_tick_later(struct weft_peer *peer)
{
	if (weft_map_put_dense(&weft_worker_of(peer)->msg.wants_tick, peer->channel.id, peer)) {
		weft_peer_out_of_memory(peer);
		return;
	}
	peer->msg.wants_tick = true;
	weft_progress_slow_tick_later(peer->channel.set);
}
