#include <string.h>
#include "bulk.h"
#include "traffic.h"

static char *far_side(const struct bulk *bulk)
{
	return ledger->member[bulk->target].bulk[bulk->initiator];
}

static void expect_filler(const struct bulk *bulk, const char *bytes)
{
	rig_check((uint8_t)bytes[0] == bulk->filler && !memcmp(bytes, bytes + 1, BULK_MAX - 1),
		  "a piece of a transfer with rank %d landed after its completion", bulk->target);
}

void bulk_open(struct bulk *bulk, int initiator, int target)
{
	*bulk = (struct bulk){ initiator, target, .bytes = rig_alloc(BULK_MAX) };
}

void bulk_post(struct bulk *bulk, struct fid_ep *ep, void *context, uint64_t *random)
{
	size_t size = BULK_MAX - rig_random(random) % (BULK_MAX * 3 / 4);
	struct fi_rma_iov range = { bulk->initiator * BULK_MAX, size, TRAFFIC_BULK_KEY };
	struct iovec iov = { bulk->bytes, size };
	struct fi_msg_rma msg = { &iov, NULL, 1, (fi_addr_t)bulk->target, &range, 1, context, 0 };

	expect_filler(bulk, far_side(bulk));
	expect_filler(bulk, bulk->bytes);
	bulk->busy = true;
	bulk->writes = rig_random(random) % 2;
	bulk->size = size;
	rig_fill(bulk->writes ? bulk->bytes : far_side(bulk), size, rig_random(random));
	rig_ok(bulk->writes ? fi_writemsg(ep, &msg, FI_DELIVERY_COMPLETE) :
			      fi_readmsg(ep, &msg, 0));
}

void bulk_end(struct bulk *bulk)
{
	rig_check(!memcmp(bulk->bytes, far_side(bulk), BULK_MAX),
		  "a %s of %zu bytes at rank %d completed with wrong data",
		  bulk->writes ? "write" : "read", bulk->size, bulk->target);
	bulk->busy = false;
	bulk->filler++;
	memset(bulk->bytes, bulk->filler, BULK_MAX);
	memset(far_side(bulk), bulk->filler, BULK_MAX);
}
