#include <stdlib.h>
#include "postpone.h"
#include "protocol.h"
#include "rkey_cache.h"
#include "rkey_export.h"

static void init(struct weft_worker *worker)
{
	weft_pool_init(&worker->rma.export_pool, sizeof(struct weft_export), WEFT_POOL_NO_INDEX);
	weft_pool_set_trimmer(&worker->rma.export_pool, &worker->trimmer);
}

static void fini(struct weft_worker *worker)
{
	weft_pool_fini(&worker->rma.export_pool);
	weft_map_clear(&worker->rma.exports);
	weft_map_clear(&worker->rma.regions);
	free(worker->rma.results);
}

static bool peer_is_expected(const struct weft_peer *peer)
{
	return peer->active->rma.revokes;
}

static bool peer_is_active(const struct weft_peer *peer)
{
	const struct weft_rma_active *rma = &peer->active->rma;

	return rma->rkeys.count || rma->revokes_heard || weft_peer_has_exports(peer) ||
	       rma->postponed || rma->inbound_status;
}

static void peer_deactivate(struct weft_peer *peer)
{
	weft_rkey_cache_clear(peer);
	weft_exports_forget(peer);
}

const struct weft_protocol weft_rma_protocol = {
	.init = init,
	.fini = fini,
	.tick = weft_postponed_tick,
	.peer_is_expected = peer_is_expected,
	.peer_is_active = peer_is_active,
	.peer_deactivate = peer_deactivate,
};
