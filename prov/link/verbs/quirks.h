/* How a device departs from a plain RoCE or InfiniBand NIC. Nothing else asks who made it. */
#pragma once

#include <infiniband/verbs.h>

enum weft_quirk {
	/*
	 * It connects only through rdma_cm, so it has no loopback. A send that finds no receive ends
	 * the connection, and a read's sink needs remote write rights.
	 */
	WEFT_QUIRK_IWARP = 1 << 0,
	WEFT_QUIRK_NO_RC = 1 << 1,
	/* It has no shared receive queue, or none that survives the end of a queue pair. */
	WEFT_QUIRK_NO_SRQ = 1 << 2,
	/* A queue pair that was reset may not work again. */
	WEFT_QUIRK_NO_RESET = 1 << 3,
	/* A failure may be reported for an earlier request, which was executed. */
	WEFT_QUIRK_BLAMES_EARLIER = 1 << 4,
	/* One acknowledgement may be taken for another; see rc/soft_roce.h. */
	WEFT_QUIRK_LOOSE_ACKS = 1 << 5,
	/* Its extended poll is faulty. */
	WEFT_QUIRK_NO_CQ_EX = 1 << 6,
	/* A receive reports an invalidation by the kernel's flag, which is IBV_WC_IP_CSUM_OK. */
	WEFT_QUIRK_KERNEL_WC_FLAGS = 1 << 7,
	WEFT_QUIRK_NO_UD = 1 << 8,
	/* A registration's iova is its address, whatever was asked for. */
	WEFT_QUIRK_IGNORES_IOVA = 1 << 9,
	/* It chooses a registration's page size, of up to 2 GiB, without regard to the iova. */
	WEFT_QUIRK_PAGES_BY_ADDRESS = 1 << 10,
	/* A solicited receive wakes only those who wait for any completion. */
	WEFT_QUIRK_NO_SOLICITED = 1 << 11,
	/* It may read a large unsignalled request's buffer after a later request has completed. */
	WEFT_QUIRK_SENDS_BY_REFERENCE = 1 << 12,
	/* It registers memory only with relaxed ordering. The first registration shows that. */
	WEFT_QUIRK_RELAXED_ONLY = 1 << 13,
	/* A read may pass the end of a memory window, which is worth a trial. */
	WEFT_QUIRK_WINDOWS_MAY_LEAK = 1 << 14,
};

/*
 * Gives the device's quirks, and the name of its family, which is a constant. Clears in attr what
 * weft cannot use on it.
 */
unsigned int weft_quirks_of(const struct ibv_device *device, struct ibv_device_attr *attr,
			    const char **family);
/* For people: a constant sentence for each of at most that many quirks, and then NULL. */
void weft_quirks_describe(unsigned int quirks, const char **texts, size_t most);
