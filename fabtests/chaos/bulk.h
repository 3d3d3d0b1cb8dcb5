/*
 * Writes and reads that are large enough to be striped, one at a time for each pair of ranks. The
 * target's memory is in the ledger, so the initiator sees it without weft.
 */
#pragma once

#include "chaos.h"

struct bulk {
	int initiator, target;
	bool busy, writes;
	size_t size;
	char *bytes;
	uint8_t filler; /* all that the target's memory holds between transfers */
};

void bulk_open(struct bulk *bulk, int initiator, int target);
void bulk_post(struct bulk *bulk, struct fid_ep *ep, void *context, uint64_t *random);
/* After its success. */
void bulk_end(struct bulk *bulk);
