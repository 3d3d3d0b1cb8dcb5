#include "link/core/link_impl.h"
#include "flow_impl.h"
#include "hand_back.h"

static void hand_back_packet(const struct ud_packet *packet, struct weft_channel *channel)
{
	size_t part = weft_min(packet->carried, packet->length);

	if (part)
		weft_channel_hand_back(channel, packet->bytes, part,
				       packet->carried_whole ? packet->carried : 0);
	for (size_t at = weft_align_up(part, 8); at < packet->length;
	     at += weft_align_up(part, 8)) {
		const struct ud_record *record = (const void *)(packet->bytes + at);

		at += sizeof(*record);
		part = weft_min(record->length, packet->length - at);
		if (part)
			weft_channel_hand_back(channel, record + 1, part, record->length);
	}
}

static const struct ud_packet *packet_at(const struct weft_list *node)
{
	return weft_container(node, struct ud_packet, node);
}

void weft_ud_hand_back(const struct ud_flow *flow, struct weft_channel *channel)
{
	const struct weft_list *unacked, *sacked;
	const struct ud_tx *tx;
	const struct ud_rx *rx;

	if (!flow->active)
		return;
	tx = &flow->active->tx;
	rx = &flow->active->rx;
	if (rx->message && rx->filled)
		weft_channel_keep_partial(channel, rx->message, rx->filled,
					  rx->length - rx->filled);

	unacked = tx->packets.next;
	sacked = tx->sacked.next;
	for (uint32_t sequence = tx->acknowledged; sequence != flow->next; sequence++) {
		const struct weft_list **next =
			sacked != &tx->sacked && packet_at(sacked)->sequence == sequence ? &sacked :
											   &unacked;

		hand_back_packet(packet_at(*next), channel);
		*next = (*next)->next;
	}
}
