#include "link/port/gid_select.h"
#include "unit.h"

static struct ibv_gid_entry table[16];
static uint32_t count;

static struct ibv_gid_entry *add_gid(enum ibv_gid_type type, const char *text)
{
	struct ibv_gid_entry *entry = &table[count];

	*entry = (struct ibv_gid_entry){
		.gid_index = count++, .port_num = 1, .gid_type = type, .ndev_ifindex = 2
	};
	cr_assert_eq(inet_pton(AF_INET6, text, entry->gid.raw), 1);
	return entry;
}

static const struct ibv_gid_entry *choose(int index, uint32_t ifindex)
{
	return weft_gid_select(table, count, &(struct weft_gid_hints){ 1, index, ifindex });
}

Test(gid, goes_by_roce_version_and_then_by_reach)
{
	const char *const worst_first[] = { "fe80::1", "fd00::1", "::ffff:10.0.0.1" };

	for (int type = IBV_GID_TYPE_ROCE_V1; type <= IBV_GID_TYPE_ROCE_V2; type++) {
		for (size_t i = 0; i < ARRAY_SIZE(worst_first); i++) {
			const struct ibv_gid_entry *best = add_gid(type, worst_first[i]);

			cr_assert_eq(choose(WEFT_UNSET, 0), best);
		}
	}
}

Test(gid, of_self_assigned_ipv4_counts_as_link_local)
{
	const struct ibv_gid_entry *routable;

	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1");
	routable = add_gid(IBV_GID_TYPE_ROCE_V2, "fd00::1");
	cr_assert_eq(choose(WEFT_UNSET, 0), routable);
}

Test(gid, on_the_named_interface_wins_among_equals)
{
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1");
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.1.1")->ndev_ifindex = 7;
	cr_assert_eq(choose(WEFT_UNSET, 0), &table[0]);
	cr_assert_eq(choose(WEFT_UNSET, 7), &table[1]);
}

Test(gid, on_infiniband_is_the_first)
{
	add_gid(IBV_GID_TYPE_IB, "fe80::1");
	add_gid(IBV_GID_TYPE_IB, "fd00::1");
	cr_assert_eq(choose(WEFT_UNSET, 0), &table[0]);
}

Test(gid, is_never_empty_or_of_another_port_or_out_of_reach)
{
	add_gid(IBV_GID_TYPE_ROCE_V2, "::");
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1")->port_num = 2;
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.2")->gid_index = 256;
	cr_assert_null(choose(WEFT_UNSET, 0));
	cr_assert_null(choose(1, 0));
}

Test(gid, named_by_the_setting_is_the_only_choice)
{
	add_gid(IBV_GID_TYPE_ROCE_V1, "fe80::1");
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1");
	cr_assert_eq(choose(0, 0), &table[0]);
	cr_assert_null(choose(2, 0));
}

Test(gid, of_another_namespace_is_taken_only_by_its_index)
{
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1")->ndev_ifindex = 0;
	cr_assert_null(choose(WEFT_UNSET, 0));
	add_gid(IBV_GID_TYPE_ROCE_V1, "fe80::1");
	cr_assert_eq(choose(WEFT_UNSET, 0), &table[1]);
	cr_assert_eq(choose(0, 0), &table[0]);
}

Test(gid, is_found_again_by_its_value_or_else_on_its_interface)
{
	const struct ibv_gid_entry former = *add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
				   *best;

	/* A container has taken the address over, and the others are of a wrong version or VLAN. */
	table[0].ndev_ifindex = 0;
	add_gid(IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1");
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.1.1")->ndev_ifindex = 7;
	cr_assert_null(weft_gid_find_again(table, count, &former));
	best = add_gid(IBV_GID_TYPE_ROCE_V2, "fe80::1");
	cr_assert_eq(weft_gid_find_again(table, count, &former), best);
	best = add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.2");
	cr_assert_eq(weft_gid_find_again(table, count, &former), best);
	add_gid(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1")->ndev_ifindex = 8;
	cr_assert_eq(weft_gid_find_again(table, count, &former), &table[count - 1]);
}

static const uint16_t pkeys[] = { 0, 0x8000, 0x7fff, 0x0002, 0x8001, 0x8002 };

Test(pkey, is_the_first_full_member_else_the_first_limited_one)
{
	cr_assert_eq(weft_pkey_select(pkeys, 6, WEFT_UNSET), 4);
	cr_assert_eq(weft_pkey_select(pkeys, 4, WEFT_UNSET), 2);
	cr_assert_eq(weft_pkey_select(pkeys, 2, WEFT_UNSET), -1);
}

Test(pkey, named_by_the_setting_matches_either_membership)
{
	cr_assert_eq(weft_pkey_select(pkeys, 6, 0x0002), 5);
	cr_assert_eq(weft_pkey_select(pkeys, 6, 0xffff), 2);
	cr_assert_eq(weft_pkey_select(pkeys, 6, 0x8003), -1);
}
