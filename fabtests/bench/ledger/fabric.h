/* The ledger's calls to libfabric. */
#pragma once

#include "workload.h"

static bool is_weft;

static void library_open(void)
{
	const char *device = me ? "rxe1" : "rxe0";

	setenv("RIG_DOMAINS", device, true);
	setenv("FI_VERBS_DEVICE_NAME", device, false);
	setenv("RIG_UNREGISTERED", "1", true);
	bench_open(bench_hints(FI_TAGGED | FI_RMA | FI_ATOMIC));
	is_weft = !strcmp(info->fabric_attr->prov_name, "weft");
}

static bool library_post(const struct transfer *transfer)
{
	uint64_t *buffer = transfer->buffer, tag = transfer->tag, key = board->rank[0].key;
	uint64_t address = board->rank[0].base + transfer->offset;
	size_t size = transfer->size;
	fi_addr_t to = peer[0];
	struct iovec here = { buffer, size };
	struct fi_rma_iov there = { address, size, key };
	struct fi_msg_rma message = { &here, NULL, 1, to, &there, 1, NULL, 0 };
	ssize_t err;

	switch (transfer->operation) {
	case SEND:
		spent = METER(err = fi_tsend(ep, buffer, size, NULL, to, tag, NULL));
		break;
	case RECEIVE:
		spent = METER(err = fi_trecv(ep, buffer, size, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
		break;
	case DELIVERED:
		if (is_weft) {
			spent = METER(err = fi_writemsg(ep, &message, FI_DELIVERY_COMPLETE));
			break;
		}
		/* fallthrough */
	case WRITE:
		spent = METER(err = fi_write(ep, buffer, size, NULL, to, address, key, NULL));
		break;
	case READ:
		spent = METER(err = fi_read(ep, buffer, size, NULL, to, address, key, NULL));
		break;
	case FETCH_ADD:
		spent = METER(err = fi_fetch_atomic(ep, buffer + 1, 1, NULL, buffer, NULL, to,
						    address, key, FI_UINT64, FI_SUM, NULL));
		break;
	default:
		spent = METER(err = fi_compare_atomic(ep, buffer + 1, 1, NULL, buffer + 2, NULL,
						      buffer, NULL, to, address, key, FI_UINT64,
						      FI_CSWAP, NULL));
	}
	EXPECT(!err || err == -FI_EAGAIN, "a post failed: %s", fi_strerror((int)-err));
	return !err;
}

/* verbs;ofi_rxm accepts FI_DELIVERY_COMPLETE, but completes on the NIC's acknowledgement. */
static int library_finish(enum operation operation)
{
	static uint64_t word;

	spent = 0;
	if (operation != DELIVERED || is_weft)
		return 0;
	while (!library_post(&(struct transfer){ READ, &word, sizeof(word), 0, 0 }))
		progress();
	return 1;
}

static bool library_progress(void)
{
	struct fi_cq_tagged_entry entries[16];
	ssize_t count;

	spent = METER(count = fi_cq_read(cq, entries, 16));
	if (count > 0)
		completions += count;
	else if (count != -FI_EAGAIN)
		progress();
	return count > 0;
}
