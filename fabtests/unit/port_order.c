/* The choice among a host's ports, and what libfabric is told of one. */
#include <weft/base/tclass.h>
#include "api/info/nic_attr.h"
#include "link/port/order.h"
#include "link/verbs/path.h"
#include "unit.h"

#define GIGABIT UINT64_C(1000000000)

static struct weft_resource ports[8];
static size_t count;
static char refusal[WEFT_REFUSAL_MAX];

static struct weft_resource *add(const char *name, unsigned int gigabits, long distance)
{
	struct weft_resource *port = &ports[count++];
	const char *colon = strchr(name, ':');

	*port = (struct weft_resource){ .port = colon ? colon[1] - '0' : 1,
					.info.speed = gigabits * GIGABIT,
					.numa_distance = distance };
	snprintf(port->name, sizeof(port->name), "%s", name);
	snprintf(port->device, sizeof(port->device), "%.*s", (int)strcspn(name, ":"), name);
	return port;
}

static bool share_a_manager(const struct weft_resource *a, const struct weft_resource *b,
			    const void *unused)
{
	return a->info.sm_lid == b->info.sm_lid;
}

/* A port that is offered only on request is in brackets. */
static const char *order(const char *devices)
{
	static char text[256];
	struct weft_settings settings;
	int used = 0;

	setenv("FI_WEFT_DEVICES", devices, 1);
	weft_settings_define();
	cr_assert_eq(weft_settings_read(&settings), 0);
	if (!weft_ports_select(settings.devices, ports, count, refusal))
		return refusal;
	weft_ports_order(ports, count, share_a_manager, NULL);
	for (size_t i = 0; i < count && !ports[i].obstacle.reason; i++)
		used += snprintf(text + used, sizeof(text) - (size_t)used,
				 ports[i].on_request ? "%s[%s]" : "%s%s", i ? " " : "",
				 ports[i].name);
	return text;
}

Test(port_order, goes_by_speed_then_distance_then_name)
{
	add("mlx5_0", 25, 10);
	add("mlx5_10", 200, 20);
	add("mlx5_2", 200, 20);
	add("mlx5_3", 200, -1);
	add("mlx5_4", 200, 10);
	add("mlx5_5", 400, 10)->obstacle.reason = "it is down";
	cr_assert_str_eq(order(""), "mlx5_4 mlx5_2 mlx5_10 mlx5_3 [mlx5_0]");
}

Test(port_order, keeps_to_one_kind_and_has_link_local_last)
{
	add("a", 400, 10)->info.link_local = true;
	add("b", 100, 10)->info.network = WEFT_IWARP;
	add("c", 100, 10)->info.network = WEFT_ROCE;
	add("d", 100, 20);
	ports[0].info.network = WEFT_ROCE;
	cr_assert_str_eq(order(""), "d [c] [b] [a]");
}

Test(port_order, prefers_the_port_of_the_named_interface)
{
	add("a", 200, 10);
	add("b", 25, 20)->info.on_named_iface = true;
	cr_assert_str_eq(order(""), "b [a]");
}

Test(port_order, keeps_to_the_largest_fabric_however_near_another_is)
{
	add("a", 200, 10)->info.sm_lid = 7;
	add("b", 200, 20);
	add("c", 200, 10)->info.sm_lid = 8;
	add("d", 200, 20);
	add("e", 200, 10)->info.sm_lid = 8;
	add("f", 100, 10)->info.sm_lid = 8;
	cr_assert_str_eq(order(""), "b d [a] [c] [e] [f]");
}

Test(port_order, is_that_of_the_setting_as_people_type_it)
{
	add("mlx4_0:1", 40, 10);
	add("mlx4_0:2", 56, 10);
	add("mlx5_1", 200, 10);
	add("mlx5_10", 25, 20);
	add("mlx5_2", 100, 10);
	cr_assert_str_eq(order(" ,MLX5_10:1 ,, mlx4_0:1\tmlx5_2;mlx5_10,mlx4_0, mlx5_2,"),
			 "mlx5_10 mlx4_0:1 mlx5_2 mlx4_0:2");
}

Test(port_order, refuses_a_name_that_matches_none_and_lists_the_ports)
{
	static const char *const wrong[] = { "mlx5",	"mlx5_00",   "mlx5_0:2", "mlx5_0:0",
					     "mlx5_0:", "mlx5_0:1x", ":1",	 "^mlx5_0" };
	char devices[32], expected[128];

	cr_assert_not_null(strstr(order("mlx5_0"), "it has none"));
	add("mlx5_0", 100, 10);
	add("mlx4_0:2", 40, 10)->obstacle.reason = "it is down";
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		snprintf(devices, sizeof(devices), "mlx5_0,%s", wrong[i]);
		snprintf(
			expected, sizeof(expected),
			"FI_WEFT_DEVICES names '%s', which is no port of this host; it has mlx4_0:2, mlx5_0",
			wrong[i]);
		cr_assert_str_eq(order(devices), expected);
	}
}

Test(port_path, is_refused_to_another_subnet_or_kind_and_from_a_lost_port)
{
	struct weft_qp_address to = { .mtu = IBV_MTU_1024, .gid[15] = 1 };
	struct weft_nic_port port = { 0 };
	struct ibv_ah_attr path;

	cr_assert_eq(weft_path_ah_attr(&port, &to, &path), 0);
	to.gid[7] = 1;
	cr_assert_eq(weft_path_ah_attr(&port, &to, &path), -FI_ENETUNREACH);
	port.ethernet = true;
	to.network = WEFT_IWARP;
	cr_assert_eq(weft_path_ah_attr(&port, &to, &path), -FI_ENETUNREACH);
	to.network = WEFT_ROCE;
	cr_assert_eq(weft_path_ah_attr(&port, &to, &path), 0);
	port.lost = true;
	cr_assert_eq(weft_path_ah_attr(&port, &to, &path), -FI_ENETDOWN);
}

Test(port_class, that_is_configured_yields_to_a_dscp_but_not_to_a_label)
{
	struct weft_nic_port port = { .traffic_class = 106 };

	cr_assert_eq(weft_port_traffic_class(&port, FI_TC_BEST_EFFORT), 106);
	cr_assert_eq(weft_port_traffic_class(&port, FI_TC_SCAVENGER), 8 << 2 | 2);
	port.class_is_configured = true;
	cr_assert_eq(weft_port_traffic_class(&port, FI_TC_SCAVENGER), 106);
	cr_assert_eq(weft_port_traffic_class(&port, fi_tc_dscp_set(0)), 2);
	cr_assert(weft_tclass_is_valid(fi_tc_dscp_set(63)));
	cr_assert_not(weft_tclass_is_valid(fi_tc_dscp_set(64)) || weft_tclass_is_valid(26) ||
		      weft_tclass_is_valid(FI_TC_NETWORK_CTRL + 1));
}

Test(port_nic, outlives_the_info_that_it_was_copied_from_and_prints)
{
	struct weft_resource *port = add("mlx5_0:2", 200, 10);
	struct fi_info *info = fi_allocinfo(), *copy;
	char whole[8192], *cut;
	size_t room;

	port->info.vendor_id = 0x2c9;
	port->info.bus = (struct fi_bus_attr){ FI_BUS_PCI, { { 1, 0x3b, 2, 3 } } };
	snprintf(port->info.driver, sizeof(port->info.driver), "mlx5_core");
	/* The second takes the place of the first. */
	cr_assert(weft_info_set_nic(info, port) && weft_info_set_nic(info, port));
	copy = fi_dupinfo(info);
	cr_assert_neq(copy->nic, info->nic);
	fi_freeinfo(info);

	cr_assert_str_eq(copy->nic->device_attr->name, "mlx5_0");
	cr_assert_str_eq(copy->nic->device_attr->vendor_id, "0x02c9");
	cr_assert_null(copy->nic->device_attr->firmware);
	cr_assert_eq(copy->nic->link_attr->state, FI_LINK_UP);
	fi_tostr_r(whole, sizeof(whole), copy, FI_TYPE_INFO);
	cr_assert(strstr(whole, "fi_fabric_attr") && strstr(whole, "driver: mlx5_core\n") &&
		  strstr(whole, "bus_id: 59\n") && strstr(whole, "speed: 200000000000\n") &&
		  strstr(whole, "network_type: InfiniBand\n"));

	room = strlen(whole) - 100;
	cut = malloc(room);
	cr_assert_lt(strlen(fi_tostr_r(cut, room, copy, FI_TYPE_INFO)), room);
	free(cut);
	fi_freeinfo(copy);
}
