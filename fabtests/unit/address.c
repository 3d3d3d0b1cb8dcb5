#include "api/core/address.h"
#include "api/core/compat.h"
#include "unit.h"

Test(address, is_imported_as_it_was_exported)
{
	const struct {
		uint32_t format;
		struct weft_name name;
		size_t size;
	} cases[] = {
		{ FI_FORMAT_UNSPEC, make_opaque_name("::1", 5), sizeof(struct weft_name) },
		{ FI_SOCKADDR_IN, make_opaque_name("::1", 5), sizeof(struct weft_name) },
		{ FI_SOCKADDR_IN, make_name("127.0.0.1", 5), sizeof(struct sockaddr_in) },
		{ FI_SOCKADDR_IN6, make_name("::1", 5), sizeof(struct sockaddr_in6) },
		{ FI_SOCKADDR_IN6, make_name("127.0.0.1", 5), sizeof(struct sockaddr_in6) },
		{ FI_SOCKADDR, make_name("127.0.0.1", 5), sizeof(struct sockaddr_in) },
		{ FI_SOCKADDR_IP, make_name("::1", 5), sizeof(struct sockaddr_in6) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char buffer[65], *unaligned = buffer + 1;
		uint32_t format = cases[i].format;
		size_t size = weft_address_export(format, &cases[i].name, unaligned, 64);
		struct weft_name name;

		cr_assert_eq(size, cases[i].size);
		cr_assert_eq(weft_address_import(format, unaligned, size - 1, &name), -FI_EINVAL);
		cr_assert_eq(weft_address_import(format, unaligned, 0, &name), (int)size);
		cr_assert_arr_eq(&name, &cases[i].name, sizeof(name));
	}
}

Test(address, of_the_wrong_kind_is_refused)
{
	struct weft_name name;
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6 };
	char zeroes[64] = { 0 };

	cr_assert_eq(weft_address_import(FI_SOCKADDR_IN, &ipv6, 0, &name), -FI_EINVAL);
	cr_assert_eq(weft_address_import(FI_SOCKADDR_IB, &ipv6, 0, &name), -FI_EINVAL);
	cr_assert_eq(weft_address_import(FI_FORMAT_UNSPEC, zeroes, 0, &name), -FI_EINVAL);
}

Test(address, export_stops_at_the_end_of_a_short_buffer)
{
	struct weft_name name = make_opaque_name("127.0.0.1", 5);
	char buffer[] = "........";

	cr_assert_eq(weft_address_export(FI_FORMAT_UNSPEC, &name, buffer, 4), sizeof(name));
	cr_assert_arr_eq(buffer, &name, 4);
	cr_assert_str_eq(buffer + 4, "....");
}

Test(address, without_a_node_is_the_wildcard_for_a_source_and_else_loopback)
{
	struct weft_name name;

	cr_assert_eq(weft_address_resolve(FI_SOCKADDR, NULL, "9228", FI_SOURCE, &name), 0);
	assert_name_is(&name, "0.0.0.0:9228");
	cr_assert_eq(weft_address_resolve(FI_SOCKADDR_IN6, NULL, "9228", 0, &name), 0);
	assert_name_is(&name, "[::1]:9228");
}

Test(address, malformed_nodes_and_services_are_refused)
{
	const char *const cases[][2] = {
		{ "127.0.0.1", "65536" },
		{ "127.0.0.1", "-1" },
		{ "localhost", "1" },
		{ "fe80::1", "1" },
		{ "fi_sockaddr_in6://[::1", NULL },
		{ "fi_sockaddr_in://127.0.0.1:1", "2" },
		{ "fi_sockaddr_in6://[::1]1?qos=3", NULL },
		{ "other://127.0.0.1:1", NULL },
	};
	struct weft_name name;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		cr_assert_eq(weft_address_resolve(FI_SOCKADDR, cases[i][0], cases[i][1],
						  FI_NUMERICHOST, &name),
			     -FI_ENODATA, "case %zu", i);
}

Test(address, text_resolves_to_the_same_address)
{
	const struct weft_name names[] = { make_name("127.0.0.1", 80), make_name("::1", 81) };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		char text[WEFT_NAME_TEXT_MAX];
		size_t size = weft_address_text(FI_SOCKADDR, &names[i], text, sizeof(text));
		struct weft_name name;

		cr_assert_eq(size, strlen(text) + 1);
		cr_assert_eq(weft_address_resolve(FI_SOCKADDR, text, NULL, FI_NUMERICHOST, &name),
			     0);
		cr_assert_arr_eq(&name, &names[i], sizeof(name));
	}
}

Test(address, text_of_an_opaque_name_leaves_out_the_token)
{
	struct weft_name name = make_opaque_name("127.0.0.1", 5);
	char text[WEFT_NAME_TEXT_MAX];

	weft_address_text(FI_FORMAT_UNSPEC, &name, text, sizeof(text));
	cr_assert_str_eq(text, "fi_weft://127.0.0.1:5/0000000000001234");
}
