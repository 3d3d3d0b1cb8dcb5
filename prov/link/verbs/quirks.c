#include <weft/base/compiler.h>
#include "quirks.h"

struct family {
	const char *name;
	uint32_t vendor;
	unsigned int quirks;
	uint32_t first_part, last_part; /* a last of 0 is any */
};

/*
 * Only what no query gives, and no harmless trial shows. The functions named are in rdma-core's
 * providers/, or after "Linux" in its drivers/infiniband/. The first match counts.
 */
static const struct family families[] = {
	/* Linux mlx4_ib_reg_user_mr() gives the address to mlx4_ib_umem_calc_optimal_mtt_size(). */
	{ "mlx4", 0x02c9, WEFT_QUIRK_PAGES_BY_ADDRESS, 0x1002, 0x1010 },
	{ "mlx4", 0x02c9, WEFT_QUIRK_PAGES_BY_ADDRESS, 0x6340, 0x676e },
	/* mlx5_parse_cqe() takes the failed request from the completion, and so does mlx4. */
	{ "mlx5", 0x02c9, .quirks = 0 },
	/*
	 * Before v64, bnxt_re_poll_flush_lists() follows a null pointer for a queue pair with a shared
	 * receive queue, and bnxt_re_poll_err_rcqe() still drops its flushed receives. Before v47,
	 * bnxt_re_modify_qp() keeps the ring's indices over a reset. bnxt_re_poll_err_scqe() blames
	 * the oldest request. No call tells the library's version.
	 */
	{ "bnxt_re", 0x14e4,
	  .quirks = WEFT_QUIRK_NO_SRQ | WEFT_QUIRK_NO_RESET | WEFT_QUIRK_BLAMES_EARLIER },
	/*
	 * Linux irdma_modify_qp_roce() takes a reset for the error state, and irdma_ib_qp_event() has
	 * no last-WQE event. irdma_uk_cq_poll_cmpl() gives the cause of a flush to the oldest request.
	 * irdma_wc_read_imm_data() gives 0 for an invalidated rkey.
	 */
	{ "irdma", 0x8086,
	  .quirks = WEFT_QUIRK_NO_SRQ | WEFT_QUIRK_NO_RESET | WEFT_QUIRK_BLAMES_EARLIER |
		    WEFT_QUIRK_NO_CQ_EX },
	/* Linux qedr_affiliated_event() has no last-WQE event. qelr_poll_cq_req() is exact. */
	{ "qedr", 0x1077, .quirks = WEFT_QUIRK_NO_SRQ },
	/* parse_cqe_for_req() takes the failed request from the completion. */
	{ "hns", 0x19e5, .quirks = 0 },
	/* Linux rvt_send_complete() completes each request by itself. */
	{ "hfi1", 0x1175, .quirks = 0 },
	{ "cxgb4", 0x1425, .quirks = WEFT_QUIRK_BLAMES_EARLIER },
	{ "erdma", 0x1ded, .quirks = WEFT_QUIRK_BLAMES_EARLIER },
	{ "efa", 0x1d0f, .quirks = 0 },
	/*
	 * Seen on Linux 6.12 with rdma-core 44, whose extended poll unlocks twice and skips a
	 * completion at the end of the queue.
	 */
	{ "rxe", 0xffffff,
	  .quirks = WEFT_QUIRK_LOOSE_ACKS | WEFT_QUIRK_NO_CQ_EX | WEFT_QUIRK_KERNEL_WC_FLAGS |
		    WEFT_QUIRK_WINDOWS_MAY_LEAK },
	/* Linux siw_reg_user_mr(), siw_rqe_complete() and siw_prepare_fpdu(). */
	{ "siw", 0x626d74,
	  .quirks = WEFT_QUIRK_IGNORES_IOVA | WEFT_QUIRK_NO_SOLICITED |
		    WEFT_QUIRK_SENDS_BY_REFERENCE },
};

static const struct family *find_family(const struct ibv_device_attr *attr)
{
	/* A trial that blames the right request once says nothing of the next. */
	static const struct family unknown = { "unknown", .quirks = WEFT_QUIRK_BLAMES_EARLIER };

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		const struct family *family = &families[i];

		if (family->vendor == attr->vendor_id &&
		    family->first_part <= attr->vendor_part_id &&
		    (!family->last_part || attr->vendor_part_id <= family->last_part))
			return family;
	}
	return &unknown;
}

static unsigned int transport_quirks(enum ibv_transport_type transport)
{
	if (transport == IBV_TRANSPORT_IB)
		return 0;
	/* EFA and usNIC have addresses of their own. */
	if (transport != IBV_TRANSPORT_IWARP)
		return WEFT_QUIRK_NO_RC | WEFT_QUIRK_NO_UD;
	/* A send or write completes before the peer has seen it, and may be refused afterwards. */
	return WEFT_QUIRK_IWARP | WEFT_QUIRK_NO_UD | WEFT_QUIRK_NO_SRQ | WEFT_QUIRK_NO_RESET |
	       WEFT_QUIRK_BLAMES_EARLIER;
}

unsigned int weft_quirks_of(const struct ibv_device *device, struct ibv_device_attr *attr,
			    const char **family)
{
	const struct family *found = find_family(attr);
	unsigned int quirks = found->quirks | transport_quirks(device->transport_type);

	if (!attr->max_qp_rd_atom)
		quirks |= WEFT_QUIRK_NO_RC;
	if (!attr->max_srq)
		quirks |= WEFT_QUIRK_NO_SRQ;
	/* Both need the loopback. */
	if (quirks & (WEFT_QUIRK_IWARP | WEFT_QUIRK_NO_RC)) {
		attr->atomic_cap = IBV_ATOMIC_NONE;
		attr->device_cap_flags &= ~IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	}
	*family = found->name;
	return quirks;
}

void weft_quirks_describe(unsigned int quirks, const char **texts, size_t most)
{
	static const struct {
		enum weft_quirk quirk;
		const char *text;
	} known[] = {
		{ WEFT_QUIRK_IWARP, "it is iWARP, so atomics go as messages" },
		{ WEFT_QUIRK_NO_UD, "it has no datagrams that weft can use" },
		{ WEFT_QUIRK_NO_RC, "it has no reliable connections" },
		{ WEFT_QUIRK_NO_SRQ, "it has no shared receive queue that can be trusted" },
		{ WEFT_QUIRK_NO_RESET, "its queue pairs are replaced, and never reset" },
		{ WEFT_QUIRK_BLAMES_EARLIER,
		  "it may blame the wrong request, so closing a region waits for its users" },
		{ WEFT_QUIRK_RELAXED_ONLY,
		  "it does not keep writes in order, so regions that peers write work by messages" },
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
