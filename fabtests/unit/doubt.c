/* What a peer's PSN says of the offloads that were in flight. */
#include "proto/rma/doubt.h"
#include "unit.h"

/* A write of two packets and a byte, behind five packets and before four. */
static struct weft_doubt write_from(uint32_t psn, uint32_t mtu)
{
	return (struct weft_doubt){ .awaits_stop = true,
				    .status = WEFT_OFFLOAD_DONE,
				    .length = 2 * mtu + 1,
				    .mtu = mtu,
				    .psn = psn,
				    .packets = 12,
				    .preceding = 5 };
}

static void expect(struct weft_doubt doubt, uint32_t executed, enum weft_offload_status status,
		   size_t missing)
{
	struct weft_stop stop = { .psn = (doubt.psn + executed) & WEFT_PSN_MASK,
				  .knows_psn = true };
	size_t found;

	cr_assert_eq(weft_doubt_resolve(&doubt, &stop, &found), status, "%x + %u", doubt.psn,
		     executed);
	cr_assert(status != WEFT_OFFLOAD_NOT_DONE || found == missing, "%zu are missing", found);
}

Test(doubt, the_rest_of_a_write_is_found_for_each_mtu_and_across_the_wrap)
{
	for (uint32_t mtu = 256; mtu <= 4096; mtu *= 2) {
		for (uint32_t psn = WEFT_PSN_MASK - 13; psn <= WEFT_PSN_MASK + 2; psn++) {
			struct weft_doubt doubt = write_from(psn, mtu);

			expect(doubt, 0, WEFT_OFFLOAD_NOT_DONE, 2 * mtu + 1);
			expect(doubt, 5, WEFT_OFFLOAD_NOT_DONE, 2 * mtu + 1);
			expect(doubt, 6, WEFT_OFFLOAD_NOT_DONE, mtu + 1);
			expect(doubt, 7, WEFT_OFFLOAD_NOT_DONE, 1);
			expect(doubt, 8, WEFT_OFFLOAD_DONE, 0);
			expect(doubt, 12, WEFT_OFFLOAD_DONE, 0);
		}
	}
}

Test(doubt, a_psn_outside_what_was_in_flight_decides_nothing)
{
	expect(write_from(7, 1024), 13, WEFT_OFFLOAD_UNKNOWN, 0);
	expect(write_from(7, 1024), UINT32_MAX, WEFT_OFFLOAD_UNKNOWN, 0);
}

Test(doubt, more_than_four_gibibytes_may_follow_a_write)
{
	struct weft_doubt doubt = write_from(0, 4096);

	doubt.packets = 5 + (1 << 20);
	expect(doubt, doubt.packets, WEFT_OFFLOAD_DONE, 0);
}
