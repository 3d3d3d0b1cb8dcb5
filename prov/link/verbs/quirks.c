#include <weft/base/compiler.h>
#include "quirks.h"

struct family {
	const char *name;
	uint32_t vendor;
	unsigned int quirks;
};

/*
 * Only what no query gives, and no harmless trial shows. The functions named are in rdma-core's
 * providers/, or after "Linux" in its drivers/infiniband/.
 */
static const struct family families[] = {
	/* mlx5_parse_cqe() and mlx4_parse_cqe() take the failed request from the completion. */
	{ "mlx5 or mlx4", 0x02c9, 0 },
	/*
	 * Before v64, bnxt_re_poll_flush_lists() follows a null pointer for a queue pair with a shared
	 * receive queue, and bnxt_re_poll_err_rcqe() still drops its flushed receives. Before v47,
	 * bnxt_re_modify_qp() keeps the ring's indices over a reset. bnxt_re_poll_err_scqe() blames
	 * the oldest request. No call tells the library's version.
	 */
	{ "bnxt_re", 0x14e4, WEFT_QUIRK_NO_SRQ | WEFT_QUIRK_NO_RESET | WEFT_QUIRK_BLAMES_EARLIER },
	/*
	 * Linux irdma_modify_qp_roce() takes a reset for the error state. irdma_uk_cq_poll_cmpl()
	 * gives the cause of a flush to the oldest request.
	 */
	{ "irdma", 0x8086, WEFT_QUIRK_NO_RESET | WEFT_QUIRK_BLAMES_EARLIER },
	/* Linux qedr_affiliated_event() has no last-WQE event. qelr_poll_cq_req() is exact. */
	{ "qedr", 0x1077, WEFT_QUIRK_NO_SRQ },
	/* parse_cqe_for_req() takes the failed request from the completion. */
	{ "hns", 0x19e5, 0 },
	/* Linux rvt_send_complete() completes each request by itself. */
	{ "hfi1", 0x1175, 0 },
	{ "cxgb4", 0x1425, WEFT_QUIRK_BLAMES_EARLIER },
	{ "erdma", 0x1ded, WEFT_QUIRK_BLAMES_EARLIER },
	{ "efa", 0x1d0f, 0 },
	/* Seen on Linux 6.12 with rdma-core 44. */
	{ "rxe", 0xffffff,
	  WEFT_QUIRK_LOOSE_ACKS | WEFT_QUIRK_NO_CQ_EX | WEFT_QUIRK_KERNEL_WC_FLAGS },
	{ "siw", 0x626d74, 0 },
};

static const struct family *find_family(const struct ibv_device_attr *attr)
{
	static const struct family unknown = { "unknown", .quirks = WEFT_QUIRK_BLAMES_EARLIER };

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		if (families[i].vendor == attr->vendor_id)
			return &families[i];
	}
	return &unknown;
}

unsigned int weft_quirks_of(const struct ibv_device *device, const struct ibv_device_attr *attr,
			    const char **family)
{
	const struct family *found = find_family(attr);
	unsigned int quirks = found->quirks;

	/* RFC 5040 acknowledges no request, so an error from the peer cannot say what was done. */
	if (device->transport_type == IBV_TRANSPORT_IWARP)
		quirks |= WEFT_QUIRK_IWARP | WEFT_QUIRK_NO_SRQ | WEFT_QUIRK_NO_RESET |
			  WEFT_QUIRK_BLAMES_EARLIER;
	if (!attr->max_qp_rd_atom)
		quirks |= WEFT_QUIRK_NO_RC;
	if (!attr->max_srq)
		quirks |= WEFT_QUIRK_NO_SRQ;
	*family = found->name;
	return quirks;
}

void weft_quirks_describe(unsigned int quirks, const char **texts, size_t most)
{
	static const struct {
		enum weft_quirk quirk;
		const char *text;
	} known[] = {
		{ WEFT_QUIRK_IWARP, "iWARP: it connects through rdma_cm, and has no datagrams" },
		{ WEFT_QUIRK_NO_RC, "it has no reliable connections" },
		{ WEFT_QUIRK_NO_SRQ, "it has no shared receive queue that can be trusted" },
		{ WEFT_QUIRK_NO_RESET, "its queue pairs are replaced, and never reset" },
		{ WEFT_QUIRK_BLAMES_EARLIER, "it may report a failure for the wrong request" },
		{ WEFT_QUIRK_LOOSE_ACKS,
		  "it can lose an answer, so reads and atomics are checked" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(known) && most; i++) {
		if (quirks & known[i].quirk) {
			*texts++ = known[i].text;
			most--;
		}
	}
	*texts = NULL;
}
