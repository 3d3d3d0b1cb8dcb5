/* weft_getinfo on the loopback interface, called as libfabric's core calls it. */
#include <weft/link/listener.h>
#include <weft/proto/limits.h>
#include "api/core/address.h"
#include "api/info/check.h"
#include "api/info/getinfo.h"
#include "unit.h"

#include <criterion/redirect.h>

/* FI_ORDER_DATA, whose name draws a warning from libfabric 2.x. */
#define ORDER_DATA (1ULL << 16)

#define API_VERSION FI_VERSION(1, 17)
#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)

static struct fi_info *hints, *info;

static void set_up(void)
{
	start_without_settings();
	setenv("FI_WEFT_IFACE", "lo", 1);
	setenv("FI_WEFT_LINKS", "self,tcp", 1);
	hints = fi_allocinfo();
	cr_assert_not_null(hints);
}

static void tear_down(void)
{
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

TestSuite(getinfo, .init = set_up, .fini = tear_down);

static int ask_for(const char *node, const char *service, uint64_t flags)
{
	fi_freeinfo(info);
	info = NULL;
	return weft_getinfo(API_VERSION, node, service, flags, hints, &info);
}

static int ask(void)
{
	return ask_for(NULL, NULL, 0);
}

static void assert_address_is(const void *address, size_t length, const char *expected)
{
	struct weft_name name;

	cr_assert_eq(weft_address_import(info->addr_format, address, length, &name), (int)length);
	assert_name_is(&name, expected);
}

Test(getinfo, answer_to_no_hints_is_itself_a_valid_request)
{
	fi_freeinfo(hints);
	hints = NULL;
	cr_assert_eq(weft_getinfo(API_VERSION, NULL, NULL, 0, NULL, &hints), 0);
	cr_assert_eq(hints->caps, WEFT_DEFAULT_CAPS);
	cr_assert_eq(hints->tx_attr->msg_order, WEFT_MSG_ORDER);
	cr_assert_eq(hints->domain_attr->threading, FI_THREAD_SAFE);
	cr_assert_eq(hints->domain_attr->data_progress, FI_PROGRESS_AUTO);

	cr_assert_eq(ask(), 0);
	cr_assert_null(info->next);
	cr_assert_str_eq(info->domain_attr->name, "lo");
	cr_assert_eq(info->caps, hints->caps);
	cr_assert_eq(info->addr_format, FI_FORMAT_UNSPEC);
	assert_address_is(info->src_addr, info->src_addrlen, "127.0.0.1:0");
}

Test(getinfo, takes_hints_with_no_attributes)
{
	struct fi_info bare = { .caps = FI_TAGGED };

	cr_assert_eq(weft_getinfo(API_VERSION, NULL, NULL, 0, &bare, &info), 0);
	cr_assert_eq(info->caps, FI_TAGGED | FI_SEND | FI_RECV | COMM_CAPS);
}

Test(getinfo, refuses_an_api_before_1_5_and_says_so, .init = cr_redirect_stderr)
{
	cr_assert_eq(weft_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, NULL, &info), -FI_ENODATA);
	cr_assert_eq(weft_info_check(FI_VERSION(1, 4), hints), -FI_EINVAL);
	cr_assert_stderr_eq_str(
		"weft: the program asks for libfabric API 1.4, and weft needs 1.5 or later\n");
	cr_assert_eq(weft_info_check(0, hints), 0);
	cr_assert_eq(weft_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, hints, &info), 0);
}

Test(getinfo, has_nothing_for_another_providers_open_domain)
{
	struct fi_ops ops = { .size = sizeof(ops) };
	struct fid_domain other = { .fid = { .fclass = FI_CLASS_DOMAIN, .ops = &ops } };

	hints->domain_attr->domain = &other;
	cr_assert_eq(ask(), -FI_ENODATA);
}

Test(getinfo, has_nothing_for_a_utility_provider)
{
	cr_assert_eq(ask_for(NULL, NULL, 1ULL << 59), -FI_ENODATA);
}

Test(getinfo, gives_each_context_the_caps_of_its_direction)
{
	hints->caps = FI_MSG | FI_RMA | FI_WRITE | FI_DIRECTED_RECV | FI_FENCE;
	cr_assert_eq(ask(), 0);
	cr_assert_eq(info->caps, hints->caps | FI_SEND | FI_RECV | COMM_CAPS);
	cr_assert_eq(info->tx_attr->caps, FI_MSG | FI_RMA | FI_SEND | FI_WRITE | FI_FENCE);
	cr_assert_eq(info->rx_attr->caps, FI_MSG | FI_RMA | FI_RECV | FI_DIRECTED_RECV);
}

Test(getinfo, echoes_models_and_gives_only_the_order_asked_for)
{
	hints->mode = ~0ULL;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->tx_attr->msg_order = FI_ORDER_ATOMIC_RAW;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->av_type = FI_AV_MAP;
	cr_assert_eq(ask(), 0);
	cr_assert_eq(info->mode, 0);
	cr_assert_eq(info->tx_attr->op_flags, FI_DELIVERY_COMPLETE);
	cr_assert_eq(info->tx_attr->msg_order, FI_ORDER_ATOMIC_RAW | FI_ORDER_SAS);
	cr_assert_eq(info->domain_attr->threading, FI_THREAD_DOMAIN);
	cr_assert_eq(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	cr_assert_eq(info->domain_attr->av_type, FI_AV_MAP);
}

Test(getinfo, takes_only_the_mr_modes_that_help)
{
	const int cases[][2] = { { 0, 0 },
				 { FI_MR_LOCAL | FI_MR_VIRT_ADDR, 0 },
				 { ~0, FI_MR_PROV_KEY | FI_MR_ALLOCATED },
				 { WEFT_MR_BASIC, WEFT_MR_BASIC },
				 { WEFT_MR_SCALABLE, WEFT_MR_SCALABLE } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		hints->domain_attr->mr_mode = cases[i][0];
		cr_assert_eq(ask(), 0);
		cr_assert_eq(info->domain_attr->mr_mode, cases[i][1], "case %zu", i);
	}
}

Test(getinfo, meets_each_limit_and_refuses_one_more)
{
	const struct {
		size_t *field, most;
	} limits[] = {
		{ &hints->tx_attr->inject_size, WEFT_INJECT_MAX },
		{ &hints->tx_attr->size, WEFT_TX_SIZE_MAX },
		{ &hints->tx_attr->rma_iov_limit, WEFT_IOV_MAX },
		{ &hints->rx_attr->size, WEFT_RX_SIZE_MAX },
		{ &hints->ep_attr->max_msg_size, WEFT_TRANSFER_MAX },
		{ &hints->ep_attr->rx_ctx_cnt, WEFT_CONTEXTS_MAX },
		{ &hints->domain_attr->cq_data_size, 8 },
		{ &hints->domain_attr->mr_iov_limit, 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		*limits[i].field = limits[i].most + 1;
		cr_assert_eq(ask(), -FI_ENODATA, "limit %zu", i);
		cr_assert_eq(weft_info_check(API_VERSION, hints), -FI_EINVAL, "limit %zu", i);
		*limits[i].field = limits[i].most;
		cr_assert_eq(ask(), 0, "limit %zu", i);
	}
}

Test(getinfo, refuses_what_weft_lacks)
{
	struct fi_info lacking[] = {
		{ .caps = FI_MSG | FI_HMEM },
		{ .addr_format = FI_SOCKADDR_IB },
		{ .ep_attr = &(struct fi_ep_attr){ .type = FI_EP_DGRAM } },
		{ .tx_attr = &(struct fi_tx_attr){ .op_flags = FI_COMMIT_COMPLETE } },
		{ .rx_attr = &(struct fi_rx_attr){ .comp_order = ORDER_DATA } },
		{ .fabric_attr = &(struct fi_fabric_attr){ .name = "other" } },
		{ .domain_attr = &(struct fi_domain_attr){ .name = "other" } },
		{ .src_addr = "junk", .src_addrlen = 4 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(lacking); i++)
		cr_assert_eq(weft_getinfo(API_VERSION, NULL, NULL, 0, &lacking[i], &info),
			     -FI_ENODATA, "case %zu", i);
}

Test(getinfo, passes_the_auth_key_through)
{
	hints->ep_attr->auth_key = (uint8_t *)strdup("secret");
	hints->ep_attr->auth_key_size = 6;
	cr_assert_eq(ask(), 0);
	cr_assert_eq(info->ep_attr->auth_key_size, 6);
	cr_assert_arr_eq(info->ep_attr->auth_key, "secret", 6);
}

Test(getinfo, gives_socket_addresses_only_for_a_port_of_its_own)
{
	cr_assert_eq(ask_for("127.0.0.2", "9228", 0), 0);
	cr_assert_eq(info->addr_format, FI_FORMAT_UNSPEC);
	assert_address_is(info->src_addr, info->src_addrlen, "127.0.0.1:0");
	assert_address_is(info->dest_addr, info->dest_addrlen, "127.0.0.2:9228");

	cr_assert_eq(ask_for("::1", "9228", FI_SOURCE), 0);
	cr_assert_eq(info->addr_format, FI_SOCKADDR_IN6);
	assert_address_is(info->src_addr, info->src_addrlen, "[::1]:9228");
	cr_assert_null(info->dest_addr);
}

Test(getinfo, gives_a_lone_service_all_addresses_unless_an_interface_is_set)
{
	cr_assert_eq(ask_for(NULL, "9228", FI_SOURCE), 0);
	assert_address_is(info->src_addr, info->src_addrlen, "127.0.0.1:9228");
	unsetenv("FI_WEFT_IFACE");
	cr_assert_eq(ask_for(NULL, "9228", FI_SOURCE), 0);
	assert_address_is(info->src_addr, info->src_addrlen, "0.0.0.0:9228");
}

Test(getinfo, takes_the_source_from_the_route_to_an_opaque_destination)
{
	struct weft_name name = make_opaque_name("127.0.0.1", 9228);
	struct fi_info bare = { .dest_addr = &name, .dest_addrlen = sizeof(name) };

	unsetenv("FI_WEFT_IFACE");
	cr_assert_eq(weft_getinfo(API_VERSION, NULL, NULL, 0, &bare, &info), 0);
	cr_assert_eq(info->addr_format, FI_FORMAT_UNSPEC);
	cr_assert_arr_eq(info->dest_addr, &name, sizeof(name));
	assert_address_is(info->src_addr, info->src_addrlen, "127.0.0.1:0");
}

Test(getinfo, has_nothing_on_a_missing_interface)
{
	setenv("FI_WEFT_IFACE", "no-such-iface", 1);
	cr_assert_eq(ask(), -FI_ENODATA);
}
