#include <weft/base/limits.h>
#include "connect.h"
#include "lane.h"
#include "qp_budget.h"

static bool can_afford(const struct weft_link_set *set)
{
	return weft_qp_budget_has_spare(set) && weft_memlock_allows_striping();
}

struct weft_channel *weft_cm_connect_lane(struct weft_channel *stream, uint64_t taken)
{
	struct weft_link_set *set = stream->set;
	struct weft_channel *lane;

	if (set->closing || !can_afford(set) || !weft_pairing_has_free_rail(set, taken))
		return NULL;
	lane = weft_channel_create(set, &stream->name, stream->ctx_index);
	if (!lane)
		return NULL;
	weft_connect(lane);
	lane->is_lane = true;
	if (lane->handshake) {
		lane->handshake->stream = stream->remote_id;
		lane->handshake->links = WEFT_LINK_BIT(WEFT_OWN_QP_LINK);
		lane->handshake->pairing.taken = taken;
	}
	return lane;
}

enum weft_cm_msg_kind weft_lane_accept(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;
	struct weft_link_set *set = handshake->set;
	struct weft_channel *stream = weft_map_get(&set->by_id, offer->stream), *lane;

	if (!stream || !stream->opened || stream->is_lane || stream->disconnecting ||
	    stream->remote_incarnation != (uint32_t)offer->incarnation || !can_afford(set))
		return WEFT_CM_GONE;
	lane = weft_channel_create(set, &stream->name, stream->ctx_index);
	if (!lane)
		return WEFT_CM_GONE;
	lane->is_lane = true;
	if (!set->events->lane_offered(lane, stream)) {
		weft_channel_fail(lane, FI_ECANCELED, "it is not wanted");
		return WEFT_CM_GONE;
	}
	weft_handshake_bind(handshake, lane);
	return WEFT_CM_ACCEPT;
}
